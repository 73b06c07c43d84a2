"""Cross-validation of any bundle."""

from pathlib import Path

import pandas as pd
from monai.bundle import ConfigWorkflow

from custom.data.datasets import check_cohort
from custom.data.splits import held_out_folds
from custom.errors import InputError
from custom.files import write_csv
from custom.results.base import pool_table
from custom.runs.steps import plain_errors
from custom.runs.tracking import Tracker
from custom.runs.wiring import Wiring, read_wiring
from custom.studies.study import Folds, Study


class CrossValidation(ConfigWorkflow):
    """Trains a bundle on each fold into `output_dir/foldK`, and pools the out-of-fold results in `output_dir`.

    It takes the arguments of `python -m monai.bundle run`. Finished folds are kept, so a stopped study goes on.
    With `fold` it trains that one only, and pools if all the others are finished. If `pretrained` is another
    cross-validation's folder, each fold starts from the fold of the same number.
    """

    def run(self) -> None:
        with plain_errors():
            cross_validate(read_wiring(self))


def cross_validate(wiring: Wiring, parent: Tracker | None = None) -> None:
    """`parent` is the tracker of an ablation that this is a row of."""
    only, pretrained = wiring.get("fold"), wiring.get("pretrained")
    starts = sorted(models.parent for models in Path(pretrained).glob("fold*/models")) if pretrained else []
    # Settings that follow the pretrained weights read those of the first fold.
    whole = wiring.having(fold=None, **({"pretrained": str(starts[0])} if starts else {}))
    study = Study(whole, parent, reuse=parent is not None or only is not None)
    tests = plan_folds(whole)
    folders = {number: study.folder / f"fold{number}" for number in tests}

    def train(number: int) -> None:
        start = {"pretrained": str(Path(pretrained) / f"fold{number}")} if starts else {}
        study.part(output_dir=str(folders[number]), fold=number, **start).run()

    if only is not None:
        if only not in tests:
            raise InputError(f"fold is {only}, but the folds are {', '.join(map(str, tests))}.")
        train(only)
        if waiting := [str(number) for number, folder in folders.items() if not (folder / "metrics.json").exists()]:
            print(f"Results are pooled when these folds are finished too: {', '.join(waiting)}.")
            return
    with study.holding_folder():
        study.begin(tests)
        if study.finished:
            return
        # Begun folds come first: if their settings differ, that shows before any other has trained.
        for place, number in enumerate(sorted(tests, key=lambda k: not folders[k].exists()), 1):
            print(f"Fold {number} ({place} of {len(tests)})", flush=True)
            train(number)
        if study.writes:
            _pool(study, tests, list(folders.values()))


def plan_folds(wiring: Wiring) -> Folds:
    """Each fold's test subjects. The cohort's own problems come before those of the folds."""
    check_cohort(wiring.get("scans"))
    target = wiring.get("outcome") if "outcome" in wiring.config else None
    cohort, seed, folds, repeats, group = map(wiring.get, ("cohort", "seed", "folds", "repeats", "group"))
    return held_out_folds(cohort, seed, folds, repeats, group, target)


def _pool(study: Study, tests: Folds, folds: list[Path]) -> None:
    rows = [(subject["subject"], subject["patient"], number) for number, test in tests.items() for subject in test]
    write_csv(study.folder / "splits.csv", pd.DataFrame(rows, columns=["subject", "patient", "fold"]))
    pool_table("history.csv", folds, study.folder)
    study.get("results").pool(folds, study.folder)
    study.include(folds, {})
    if left_out := len(study.get("cohort")) - study.about.subjects:
        study.warn([f"{left_out} subjects whose split is “test” took no part."])
    study.take("steps", ["score", "audit", "report"])
