"""Cross-validation of any bundle."""

from pathlib import Path
from typing import Any

import pandas as pd
from monai.bundle import ConfigWorkflow

from custom.data.datasets import check_cohort
from custom.data.splits import held_out_folds
from custom.data.subject import Subject
from custom.errors import InputError
from custom.files import read_json, write_csv
from custom.results.base import pool_table
from custom.runs.config import literal
from custom.runs.job import Job
from custom.runs.steps import plain_errors

Folds = dict[int, list[Subject]]


class CrossValidation(ConfigWorkflow):
    """Trains a bundle on each fold into `output_dir/foldK`, and pools the out-of-fold results in `output_dir`.

    It takes the arguments of `python -m monai.bundle run`. Finished folds are kept, so a stopped study goes on.
    With `fold` it trains that one only, and pools if all the others are finished. If `pretrained` is another
    cross-validation's folder, each fold starts from the fold of the same number.
    """

    def run(self) -> None:
        with plain_errors():
            cross_validate(Job.of(self))


def cross_validate(job: Job) -> None:
    starts, tests, only = _pretrained_folds(job), plan_folds(job), job.get("fold")
    folders = {number: job.folder / f"fold{number}" for number in tests}

    def train(number: int) -> None:
        own: dict[str, Any] = {"output_dir": str(folders[number]), "fold": number}
        job.part(**literal(own | ({"pretrained": str(starts / f"fold{number}")} if starts else {}))).run()

    if only is not None:
        if only not in tests:
            raise InputError(f"fold is {only}, but the folds are {', '.join(map(str, tests))}.")
        train(only)
        if waiting := [str(number) for number, folder in folders.items() if not (folder / "metrics.json").exists()]:
            print(f"Results are pooled when these folds are finished too: {', '.join(waiting)}.")
            return
        job.config["fold"], job.reuse = None, True
    with job.holding_folder():
        job.begin(subjects_of(tests), "out-of-fold")
        if job.done:
            return
        # Begun folds come first: if their settings differ, that shows before any other has trained.
        for place, number in enumerate(sorted(tests, key=lambda k: not folders[k].exists()), 1):
            print(f"Fold {number} ({place} of {len(tests)})", flush=True)
            train(number)
        if job.writes:
            _pool(job, tests, list(folders.values()))


def plan_folds(job: Job) -> Folds:
    """Each fold's test subjects. The cohort's own problems come before those of the folds."""
    check_cohort(job.get("scans"))
    target = job.get("outcome") if "outcome" in job.config else None
    cohort, seed, folds, repeats, group = map(job.get, ("cohort", "seed", "folds", "repeats", "group"))
    return held_out_folds(cohort, seed, folds, repeats, group, target)


def subjects_of(tests: Folds) -> list[Subject]:
    return list({subject["subject"]: subject for test in tests.values() for subject in test}.values())


def seen_in(runs: list[Path]) -> list[str]:
    """The subjects that any of these finished runs scored after training on them."""
    lists = (read_json(run / "metrics.json")["about"]["seen_in_training"] for run in runs)
    return list(dict.fromkeys(name for names in lists for name in names))


def _pool(job: Job, tests: Folds, folds: list[Path]) -> None:
    rows = [(subject["subject"], subject["patient"], number) for number, test in tests.items() for subject in test]
    write_csv(job.folder / "splits.csv", pd.DataFrame(rows, columns=["subject", "patient", "fold"]))
    pool_table("history.csv", folds, job.folder)
    job.get("results").pool(folds, job.folder)
    job.about.seen_in_training = seen_in(folds)
    if left_out := len(job.get("cohort")) - job.about.subjects:
        job.warn([f"{left_out} subjects whose split is “test” took no part."])
    job.take("steps", ["score", "audit", "report"])


def _pretrained_folds(job: Job) -> Path | None:
    """`pretrained`, if a cross-validation. Settings that follow the weights then read its first fold."""
    pretrained = job.get("pretrained")
    folds = sorted(Path(pretrained).glob("fold*/models")) if pretrained else []
    if not folds:
        return None
    job.parser["pretrained"] = literal(str(folds[0].parent))
    return Path(pretrained)
