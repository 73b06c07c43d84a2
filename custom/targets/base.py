"""The questions that the rest of the library asks of a target."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from monai.transforms import Transform
from torch import Tensor

from custom.data.subject import Subject
from custom.targets.calibrating import HeldOut
from custom.targets.scored import Scored


class Target(ABC):
    """What a model predicts."""

    names: list[str]  # of the network's outputs
    key: str  # the column of predictions.csv that holds the truth
    score: str  # the main one in metrics.json, by which a verdict judges
    sides: list[str]  # what an explanation may speak for: each class, or a number's lower and higher side
    control: str | None = None  # the side with which findings compare the others: the healthy class
    compared_with: str  # the same in a report's words

    @abstractmethod
    def truth(self, subject: Mapping[str, Any]) -> Any:
        """The subject's true value, or None."""

    @abstractmethod
    def strata(self, subjects: Sequence[Subject]) -> list[str]:
        """Each subject's group. Every fold gets its share of each group."""

    @abstractmethod
    def check(self, subjects: Sequence[Subject], folds: int | None = None) -> None:
        """Refuse subjects that are too few to train on, or to deal into `folds`."""

    @abstractmethod
    def match(self, cohort: Sequence[Subject]) -> list[Subject]:
        """The subjects of a new cohort on whom a trained model can be scored."""

    def data_format(self) -> dict[str, Any]:
        """What a bundle's metadata.json says of the network's output."""
        return {"num_channels": len(self.names), "channel_def": dict(enumerate(self.names))}

    def fitted(self, training: Sequence[Subject]) -> Self:
        """The target with whatever its encoding learns from the `training` subjects."""
        return self

    @abstractmethod
    def encode(self, subjects: Sequence[Any]) -> Tensor:
        """(N,): what the network is trained to give for the subjects."""

    @staticmethod
    @abstractmethod
    def loss(logits: Tensor, targets: Tensor, reduction: str = "mean", label_smoothing: float = 0.0) -> Tensor:
        """The loss's last term, for `logits` (B, outputs, ...) and encoded `targets` (B, ...)."""

    @abstractmethod
    def calibrate(self, calibration: Any, held: HeldOut) -> None:
        """Fit a network's `calibration`."""

    @abstractmethod
    def answer(self, outputs: Mapping[str, Tensor]) -> dict[str, Any]:
        """One subject's cells in predictions.csv, from the network's outputs."""

    def beside(self, subject: Mapping[str, Any], row: Mapping[str, Any], outputs: Mapping[str, Tensor]) -> dict:
        """Further cells of the subject's `row`, which depend on the truth."""
        return {}

    @abstractmethod
    def standing(self, subject: Mapping[str, Any], calibration: Any) -> dict[str, Any] | None:
        """For findings: the index of the subject's `label`, and for a number its `level`. None if it is unknown."""

    @abstractmethod
    def explained(self, subject: Mapping[str, Any], outputs: Mapping[str, Tensor], calibration: Any) -> int:
        """Which of the `sides` the subject's explanation speaks for."""

    @abstractmethod
    def read(self, folder: Path) -> Scored:
        """The subjects in a folder of results that have both an answer and a true value."""

    def subgroups(self, table: pd.DataFrame) -> dict[str, pd.Series]:
        """Columns by which the scores of a `Scored.table` are broken down, beside the confounders."""
        return {}

    @abstractmethod
    def known(self, table: pd.DataFrame) -> pd.DataFrame:
        """The rows of predictions.csv whose truth is known, declined or not."""

    @abstractmethod
    def scores_of_all(self, table: pd.DataFrame, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Each score (R,) of N `known` rows, for each row of `weights` (R, N). Declined subjects count as errors."""

    def scores(self, table: pd.DataFrame, weights: np.ndarray) -> dict[str, np.ndarray]:
        """The same for the subjects that got an answer, and the share that was `declined`."""
        answered = table["prediction"].notna().to_numpy()
        with np.errstate(invalid="ignore"):
            declined = {"declined": weights @ ~answered / weights.sum(1)}
        return (self.scores_of_all(table[answered], weights[:, answered]) if answered.any() else {}) | declined

    @abstractmethod
    def describe(self, table: pd.DataFrame) -> dict[str, Any]:
        """What metrics.json says of the target, and of the `known` rows beside their scores."""


class EncodeTargetd(Transform):
    """Adds the encoded `target` to a subject, for a network that trains on `training`."""

    def __init__(self, target: Target, training: Sequence[Subject] = ()) -> None:
        self.target = target.fitted(training)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {**data, "target": self.target.encode([data])[0]}
