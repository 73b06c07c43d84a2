"""Cross-validation of any bundle."""

import copy
from pathlib import Path
from typing import Any

import pandas as pd
from monai.bundle import ConfigWorkflow

from custom.data.classes import Classes
from custom.data.splits import held_out_folds
from custom.data.subject import Subject
from custom.errors import InputError
from custom.files import read_json, write_csv
from custom.results.base import pool_table
from custom.runs.config import literal
from custom.runs.folder import RunFolder
from custom.runs.settings import check_settings
from custom.runs.steps import NothingLeftToDo, plain_errors


class CrossValidation(ConfigWorkflow):
    """Trains a bundle on each fold into `output_dir/foldK`, and pools the out-of-fold results in `output_dir`.

    It takes the arguments of `python -m monai.bundle run`. Finished folds are kept, so a stopped study goes on.
    With `fold` it trains that one only, and pools if all the others are finished. If `pretrained` is another
    cross-validation's folder, each fold starts from the fold of the same number.

    Args:
        reuse: accept a finished study with the same settings and data, as an ablation does for its rows.
    """

    def __init__(self, config_file: Any, reuse: bool = False, **settings: Any) -> None:
        super().__init__(config_file, **settings)
        self._config_file, self._reuse = config_file, reuse

    def run(self) -> None:
        with plain_errors():
            check_settings(self)
            self._starts = self._pretrained_folds()
            # A bundle's first step lists the cohort's problems, which should come before those of the folds.
            self._get("steps#0")
            classes: Classes | None = self._get("classes") if "classes" in self.parser else None
            plan = [self._get(name) for name in ("cohort", "seed", "folds", "repeats", "group")]
            tests = held_out_folds(*plan, classes)  # type: ignore[call-arg]
            root, only = Path(self._get("output_dir")), self._get("fold")
            if only is not None:
                if only not in tests:
                    raise InputError(f"fold is {only}, but the folds are {', '.join(map(str, tests))}.")
                self._train(root, only)
                if waiting := [k for k in tests if not (root / f"fold{k}" / "metrics.json").exists()]:
                    print(f"Results are pooled when these folds are finished too: {', '.join(map(str, waiting))}.")
                    return
                self.parser.get()["fold"] = None
            self._study(root, tests, reuse=self._reuse or only is not None)

    def _study(self, root: Path, tests: dict[int, list[Subject]], reuse: bool) -> None:
        subjects = list({subject["subject"]: subject for test in tests.values() for subject in test}.values())
        folds = [root / f"fold{number}" for number in tests]
        with RunFolder(root, reuse, workflow=self) as folder:
            try:
                folder.start_scoring(subjects, "out-of-fold", self._get("tracking_uri"))
            except NothingLeftToDo:
                return
            # Begun folds come first: if their settings differ, that shows before any other has trained.
            for place, number in enumerate(sorted(tests, key=lambda k: not (root / f"fold{k}").exists()), 1):
                print(f"Fold {number} ({place} of {len(folds)})", flush=True)
                self._train(root, number)
            if not folder.writes:
                return
            rows = [(s["subject"], s["patient"], number) for number, test in tests.items() for s in test]
            write_csv(root / "splits.csv", pd.DataFrame(rows, columns=["subject", "patient", "fold"]))
            pool_table("history.csv", folds, root)
            self._get("results").pool(folds, root)
            seen = [name for fold in folds for name in read_json(fold / "metrics.json")["about"]["seen_in_training"]]
            folder.flag_seen(list(dict.fromkeys(seen)))
            if left_out := len(self._get("cohort")) - len(subjects):
                folder.about["warnings"].append(f"{left_out} subjects whose split is “test” took no part.")
            folder.finish(self._get("results"), self._get("report"))

    def _pretrained_folds(self) -> Path | None:
        """`pretrained`, if a cross-validation. Settings that follow the weights then read its first fold."""
        pretrained = self._get("pretrained")
        folds = sorted(Path(pretrained).glob("fold*/models")) if pretrained else []
        if not folds:
            return None
        self.parser["pretrained"] = literal(str(folds[0].parent))
        return Path(pretrained)

    def _train(self, root: Path, fold: int) -> None:
        config = copy.deepcopy(self.parser.get())
        config |= {"output_dir": literal(str(root / f"fold{fold}")), "fold": fold, "initialize": [], "finalize": []}
        config["folder"]["reuse"] = True
        if self._starts:
            config["pretrained"] = literal(str(self._starts / f"fold{fold}"))
        workflow = ConfigWorkflow(self._config_file, logging_file=None)
        workflow.parser.set(config)
        workflow.initialize()
        workflow.run()

    def _get(self, name: str) -> Any:
        return self.parser.get_parsed_content(name)
