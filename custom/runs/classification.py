"""A classifier's results: predictions, embeddings and scores."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from custom.data.classes import Classes
from custom.data.subject import Subject
from custom.metrics.scores import classification_intervals, classification_scores
from custom.runs.files import read_csv, read_npz, write_csv, write_npz
from custom.runs.results import Results, fold_number, pool_table


class ClassifierResults(Results):
    """Writes `predictions.csv` from the output `logits`, and `embeddings.npz` from the outputs named in `arrays`.

    Args:
        classes: the network's outputs.
        arrays: outputs to save, a row a subject. `disease` and `view` are NaN where `present` is false.
        analyses: functions of the results' folder, whose returned dictionaries join the scores.
        extras: further results, such as explanations, which see the same samples.
    """

    def __init__(
        self,
        classes: Classes,
        arrays: Sequence[str] = ("disease",),
        analyses: Sequence[Callable[[Path], dict[str, Any]]] = (),
        extras: Sequence[Results] = (),
    ) -> None:
        self.classes, self.analyses, self.extras = classes, analyses, extras
        self.rows: list[dict[str, Any]] = []
        self.arrays: dict[str, list[np.ndarray]] = {name: [] for name in arrays}

    def add(self, subject: Subject, sample: dict[str, Any], folder: Path) -> None:
        outputs, names = sample["pred"], self.classes["names"]
        probabilities = outputs["logits"].double().softmax(-1).tolist()
        self.rows.append(
            {"subject": subject["subject"], "prediction": names[int(np.argmax(probabilities))]}
            | {f"p_{name}": probability for name, probability in zip(names, probabilities, strict=True)}
            | {key: subject.get(key) for key in ("label", "fold") if key in subject}
        )
        for name, values in self.arrays.items():
            value = torch.as_tensor(outputs[name]).cpu().clone()
            if "present" in outputs and name in ("disease", "view"):
                value[~outputs["present"].cpu().bool()] = torch.nan
            values.append(value.numpy())
        for extra in self.extras:
            extra.add(subject, sample, folder)

    def save(self, folder: Path) -> None:
        table = pd.DataFrame(self.rows)
        write_csv(folder / "predictions.csv", table)
        arrays = {name: np.stack(values) for name, values in self.arrays.items()}
        write_npz(folder / "embeddings.npz", subject=np.array(table["subject"], dtype=str), **arrays)
        for extra in self.extras:
            extra.save(folder)

    def pool(self, fold_folders: list[Path], folder: Path) -> None:
        pool_table("predictions.csv", fold_folders, folder)
        parts = [read_npz(fold / "embeddings.npz") for fold in fold_folders]
        # Each fold has a space of its own, so `fold` says which rows may be compared.
        numbers = np.repeat([fold_number(fold) for fold in fold_folders], [len(part["subject"]) for part in parts])
        pooled = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        write_npz(folder / "embeddings.npz", **pooled, fold=numbers)
        for extra in self.extras:
            extra.pool(fold_folders, folder)

    def score(self, folder: Path) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        table, labels, probabilities, called = read_labelled(folder)
        if len(table):
            metrics |= classification_scores(labels, probabilities, called)
            metrics["intervals"] = classification_intervals(labels, probabilities, table["patient"].tolist(), called)
        if len(table) and "fold" in table:
            metrics["folds"] = {
                str(fold): classification_scores(labels[rows], probabilities[rows], called[rows])
                for fold, rows in table.groupby("fold").indices.items()
            }
        metrics["classes"] = self.classes
        for analysis in [*(extra.score for extra in self.extras), *self.analyses]:
            metrics |= analysis(folder)
        return metrics


class Labelled(NamedTuple):
    """The predictions that have a label."""

    table: pd.DataFrame  # with each subject's patient and covariates; `row` is its place in the result files
    labels: np.ndarray  # (N,) class indices
    probabilities: np.ndarray  # (N, classes)
    called: np.ndarray  # (N,) the predicted class indices


def read_predictions(folder: Path) -> tuple[pd.DataFrame, list[str]]:
    """`predictions.csv` joined with `cohort.csv`, and the class names."""
    table, cohort = read_csv(folder / "predictions.csv"), read_csv(folder / "cohort.csv")
    names = [column.removeprefix("p_") for column in table if column.startswith("p_")]
    table["row"] = range(len(table))
    table = table.merge(cohort[["subject", *cohort.columns.difference(table.columns)]], on="subject", how="left")
    return table, names


def read_labelled(folder: Path) -> Labelled:
    table, names = read_predictions(folder)
    index = {name.casefold(): number for number, name in enumerate(names)}
    table = table[table["label"].fillna("").astype(str).str.casefold().isin(index)].reset_index(drop=True)
    labels, called = (np.array([index[name.casefold()] for name in table[key]], int) for key in ("label", "prediction"))
    return Labelled(table, labels, table[[f"p_{name}" for name in names]].to_numpy(float), called)
