"""A target that is a number, such as age or an ejection fraction."""

import copy
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from custom.data.classes import Classes
from custom.data.meanings import meaning_of
from custom.data.subject import Subject
from custom.data.tables.text import column_name
from custom.data.variables import as_number
from custom.errors import InputError
from custom.metrics.numbers import compare_gaps, number_scores
from custom.networks.numbers import Warp
from custom.targets.base import Target
from custom.targets.calibrating import HeldOut, fit_number
from custom.targets.scored import Measured, read_measured

_FEWEST = 8  # patients
_BANDS = 10  # at most, each of ten subjects or more


class NumberTarget(Target):
    """The cohort's `column`. The network has one output, and is trained on the value after a `Warp`.

    `classes` are those of a label beside an age. They say from which class the others' gaps are measured.
    """

    key, score = "target", "mae"

    def __init__(self, column: str, classes: Classes | None = None) -> None:
        self.column, self.classes = column_name(str(column)), classes
        if classes and meaning_of(self.column) != "age":
            raise InputError(
                "Beside a target, positive_class and control_class only choose the class with which age gaps are "
                f"compared, and {self.column} is no age. Leave them out."
            )
        self.names, self.sides = [self.column], [f"lower {self.column}", f"higher {self.column}"]
        self.control, self.warp = self.sides[0], Warp()
        self.compared_with = f"{self.control}, one standard deviation apart"

    def truth(self, subject: Mapping[str, Any]) -> float | None:
        value = as_number(subject.get("covariates", {}).get(self.column))
        return None if math.isnan(value) else value

    def values(self, subjects: Sequence[Any]) -> Tensor:
        """(N,): the subjects' true values."""
        return torch.tensor([self.truth(subject) for subject in subjects], dtype=torch.float64)

    def strata(self, subjects: Sequence[Subject]) -> list[str]:
        ranks = pd.Series(map(self.truth, subjects), dtype=float).rank(na_option="top")
        bands = min(max(len(subjects) // 10, 1), _BANDS)
        return [str(int(bands * (rank - 0.5) / len(subjects))) for rank in ranks]

    def check(self, subjects: Sequence[Subject], folds: int | None = None) -> None:
        if (patients := len({subject["patient"] for subject in subjects})) < _FEWEST:
            raise InputError(f"Only {patients} training patients have a {self.column}, and {_FEWEST} are needed.")
        if len(set(map(self.truth, subjects))) < 2:
            raise InputError(f"All training patients have the same {self.column}. Change the split, or --target.")

    def match(self, cohort: Sequence[Subject]) -> list[Subject]:
        return list(cohort)

    def data_format(self) -> dict[str, Any]:
        return super().data_format() | {"type": "tuples", "format": "regression"}

    def fitted(self, training: Sequence[Subject]) -> Self:
        fitted = copy.copy(self)
        fitted.warp = Warp().fit(self.values(training))
        return fitted

    def encode(self, subjects: Sequence[Any]) -> Tensor:
        return self.warp.encode(self.values(subjects)).float()

    @staticmethod
    def loss(logits: Tensor, targets: Tensor, reduction: str = "mean", label_smoothing: float = 0.0) -> Tensor:
        return functional.huber_loss(logits[:, 0], targets.to(logits), reduction=reduction)

    def calibrate(self, calibration: Any, held: HeldOut) -> None:
        training, truth = (self.values(held.parts[part]) for part in ("train", held.part))
        fit_number(calibration, training, truth, torch.from_numpy(held.logits[:, 0]), held.part == "train")

    def answer(self, outputs: Mapping[str, Tensor]) -> dict[str, Any]:
        values = [*outputs["logits"].tolist(), *outputs["interval"].tolist()]
        return {name: float(f"{value:.7g}") for name, value in zip(("prediction", "low", "high"), values, strict=True)}

    def beside(self, subject: Mapping[str, Any], row: Mapping[str, Any], outputs: Mapping[str, Tensor]) -> dict:
        """The true value. For an age also the `gap`: the prediction minus what is usually predicted at that age."""
        if (truth := self.truth(subject)) is None:
            return {}
        if meaning_of(self.column) != "age" or row["prediction"] is None:
            return {"target": truth}
        intercept, slope = outputs["usual"].tolist()
        return {"target": truth, "gap": round(row["prediction"] - intercept - slope * truth, 4)}

    def standing(self, subject: Mapping[str, Any], calibration: Any) -> dict[str, Any] | None:
        if (truth := self.truth(subject)) is None:
            return None
        return {"label": 0, "level": float(calibration.warp.encode(calibration.margin.new_tensor(truth)))}

    def explained(self, subject: Mapping[str, Any], outputs: Mapping[str, Tensor], calibration: Any) -> int:
        """The side of the training median on which the prediction lies."""
        return int(calibration.side(outputs["logits"][None].to(calibration.margin)))

    def read(self, folder: Path) -> Measured:
        return read_measured(folder)

    def subgroups(self, table: pd.DataFrame) -> dict[str, pd.Series]:
        """A label beside the target may be what the user studies, so it is reported and never held equal."""
        return {"label": table["label"], self.column: table["target"]}

    def known(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[table["target"].notna()] if "target" in table else table[:0]

    def scores_of_all(self, table: pd.DataFrame, weights: np.ndarray) -> dict[str, np.ndarray]:
        """A declined subject counts as given the median, without an interval."""
        truth, predicted, low, high = table[["target", "prediction", "low", "high"]].to_numpy(float).T
        sites = next((table[name] for name in table if meaning_of(name) == "site"), None)
        return number_scores(
            truth, np.where(np.isnan(predicted), np.median(truth), predicted), low, high, weights, sites
        )

    def describe(self, table: pd.DataFrame) -> dict[str, Any]:
        described: dict[str, Any] = {"target": {"name": self.column}}
        if "gap" in table and (gaps := compare_gaps(table.dropna(subset=["gap", "label"]), self.classes)):
            described["gaps"] = gaps
        return described
