"""A target that is one of several classes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from custom.data.classes import Classes
from custom.data.subject import Subject
from custom.errors import InputError
from custom.metrics.scores import weighted_scores
from custom.targets.base import Target


class ClassTarget(Target):
    """The subject's `label`. The network gives a logit for each of the `classes`, which come from `infer_classes`."""

    key = "label"

    def __init__(self, classes: Classes) -> None:
        self.classes, self.names, self.control = classes, classes["names"], classes["control"]
        self._indices = {name.casefold(): index for index, name in enumerate(self.names)}

    def truth(self, subject: Mapping[str, Any]) -> str | None:
        return subject.get("label")

    def strata(self, subjects: Sequence[Subject]) -> list[str]:
        return [subject["label"] for subject in subjects]

    def check(self, subjects: Sequence[Subject], folds: int | None = None) -> None:
        sizes = Counter(label for label, _ in {(subject["label"], subject["patient"]) for subject in subjects})
        problems = [
            f"The class {name!r} has {sizes[name]} patients, too few for {folds} folds. "
            "Lower --folds, or leave it out with --keep_classes."
            if folds
            else f"No training patient has the class {name!r}. Change the split, or use --keep_classes."
            for name in self.names
            if sizes[name] < (folds or 1)
        ]
        if problems:
            raise InputError.listing(problems)

    def match(self, cohort: Sequence[Subject]) -> list[Subject]:
        """Labels are spelt as the model spells them. A class that it never saw is an error."""
        labels = {subject["label"]: subject["subject"] for subject in cohort if "label" in subject}
        problems = [
            f"Subject {subject} has the label {label!r}, but the model knows only {', '.join(self.names)}. "
            "Correct it, or leave the class out with --keep_classes."
            for label, subject in labels.items()
            if label.casefold() not in self._indices
        ]
        if problems:
            raise InputError.listing(problems)
        return [{**s, "label": self.names[self._indices[s["label"].casefold()]]} if "label" in s else s for s in cohort]

    def encode(self, subjects: Sequence[Any]) -> Tensor:
        return torch.tensor([self.names.index(subject["label"]) for subject in subjects], dtype=torch.long)

    @staticmethod
    def loss(logits: Tensor, targets: Tensor, reduction: str = "mean", label_smoothing: float = 0.0) -> Tensor:
        return functional.cross_entropy(logits, targets, reduction=reduction, label_smoothing=label_smoothing)

    def answer(self, outputs: Mapping[str, Tensor]) -> dict[str, Any]:
        probabilities = outputs["logits"].double().softmax(-1)
        called = self.names[int((probabilities / outputs.get("operating_point", 1)).argmax())]
        return {"prediction": called} | {f"p_{n}": p for n, p in zip(self.names, probabilities.tolist(), strict=True)}

    def known(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[(self._index(table["label"]) >= 0) & table["prediction"].notna()]

    def scores(self, table: pd.DataFrame, weights: np.ndarray) -> dict[str, np.ndarray]:
        probabilities = table[[f"p_{name}" for name in self.names]].to_numpy(float)
        return weighted_scores(self._index(table["label"]), probabilities, weights, self._index(table["prediction"]))

    def describe(self) -> dict[str, Any]:
        return {"classes": self.classes}

    def _index(self, names: pd.Series) -> np.ndarray:
        """Each name's place among the classes, or -1."""
        return np.array([self._indices.get(n.casefold(), -1) if isinstance(n, str) else -1 for n in names], int)
