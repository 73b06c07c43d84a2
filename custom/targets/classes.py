"""A target that is one of several classes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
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
from custom.targets.calibrating import HeldOut, fit_classes
from custom.targets.scored import Labelled, read_labelled

_BETWEEN = "; "


class ClassTarget(Target):
    """The subject's `label`. The network gives a logit for each of the `classes`, which come from `infer_classes`."""

    key, score = "label", "auroc"

    def __init__(self, classes: Classes) -> None:
        self.classes, self.names, self.control = classes, classes["names"], classes["control"]
        self.sides, self.compared_with = self.names, self.control or "the other classes"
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
            raise InputError(*problems)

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
            raise InputError(*problems)
        return [{**s, "label": self.names[self._indices[s["label"].casefold()]]} if "label" in s else s for s in cohort]

    def encode(self, subjects: Sequence[Any]) -> Tensor:
        return torch.tensor([self.names.index(subject["label"]) for subject in subjects], dtype=torch.long)

    @staticmethod
    def loss(logits: Tensor, targets: Tensor, reduction: str = "mean", label_smoothing: float = 0.0) -> Tensor:
        return functional.cross_entropy(logits, targets, reduction=reduction, label_smoothing=label_smoothing)

    def calibrate(self, calibration: Any, held: HeldOut) -> None:
        labels = {part: self.encode(held.parts[part]).numpy() for part in ("train", "validation")}
        fit_classes(calibration, held, labels)

    def answer(self, outputs: Mapping[str, Tensor]) -> dict[str, Any]:
        """The `candidates` are the class that is called, and then the others that can't be excluded."""
        probabilities = outputs["logits"].double().softmax(-1)
        called, *others = (probabilities / outputs.get("operating_point", 1)).argsort(descending=True, stable=True)
        possible = probabilities >= outputs.get("floors", 0)
        return (
            {"prediction": self.names[called]}
            | {f"p_{name}": value for name, value in zip(self.names, probabilities.tolist(), strict=True)}
            | {"candidates": _BETWEEN.join(self.names[k] for k in [called, *others] if k == called or possible[k])}
        )

    def standing(self, subject: Mapping[str, Any], calibration: Any) -> dict[str, Any] | None:
        return {"label": self.names.index(subject["label"])} if subject.get("label") in self.names else None

    def explained(self, subject: Mapping[str, Any], outputs: Mapping[str, Tensor], calibration: Any) -> int:
        """The subject's class; without one, the likeliest that is not the control class."""
        if subject.get("label") in self.names:
            return self.names.index(subject["label"])
        diseases = (k for k, name in enumerate(self.names) if name != self.control)
        return max(diseases, key=lambda k: float(outputs["logits"][k]))

    def read(self, folder: Path) -> Labelled:
        return read_labelled(folder)

    def known(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[self._index(table["label"]) >= 0]

    def scores_of_all(self, table: pd.DataFrame, weights: np.ndarray) -> dict[str, np.ndarray]:
        labels, called = self._index(table["label"]), self._index(table["prediction"])
        worst = 2 - 3 * np.eye(len(self.names))[labels]  # ranked below everyone for the true class, above for others
        probabilities = np.where(called[:, None] < 0, worst, table[[f"p_{n}" for n in self.names]].to_numpy(float))
        scores = weighted_scores(labels, probabilities, weights, called)
        if "candidates" in table:  # an earlier release's results have none
            rows = zip(labels, table["candidates"], strict=True)
            held = np.array([_fenced(self.names[k]) in _fenced(listed) for k, listed in rows]) & (called >= 0)
            with np.errstate(invalid="ignore"):
                scores["coverage"] = weights @ held / weights.sum(1)
        return scores

    def describe(self, table: pd.DataFrame) -> dict[str, Any]:
        return {"classes": self.classes}

    def _index(self, names: pd.Series) -> np.ndarray:
        """Each name's place among the classes, or -1."""
        return np.array([self._indices.get(n.casefold(), -1) if isinstance(n, str) else -1 for n in names], int)


def _fenced(text: object) -> str:
    return f"{_BETWEEN}{text}{_BETWEEN}"
