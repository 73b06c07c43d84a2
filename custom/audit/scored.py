"""A model's saved predictions, read back."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from custom.files import read_csv


class Labelled(NamedTuple):
    """The subjects that have a prediction and a label."""

    table: pd.DataFrame  # with each subject's patient and covariates; `row` is its place in the result files
    labels: np.ndarray  # (N,) class indices
    probabilities: np.ndarray  # (N, classes)
    called: np.ndarray  # (N,) the predicted class indices

    def once_each(self) -> "Labelled":
        """Only each subject's first prediction. Repeated cross-validation adds no subjects to test on."""
        return Labelled(*_first_rows(*self))


class Measured(NamedTuple):
    """The subjects that have a prediction and a numeric target."""

    table: pd.DataFrame  # as in `Labelled`
    target: np.ndarray  # (N,)
    predicted: np.ndarray  # (N,)

    def once_each(self) -> "Measured":
        return Measured(*_first_rows(*self))


def read_predictions(folder: Path) -> tuple[pd.DataFrame, list[str]]:
    """`predictions.csv` joined with `cohort.csv`, and the class names."""
    table, cohort = read_csv(folder / "predictions.csv"), read_csv(folder / "cohort.csv")
    names = [column.removeprefix("p_") for column in table if column.startswith("p_")]
    table["row"] = range(len(table))
    table = table.merge(cohort[["subject", *cohort.columns.difference(table.columns)]], on="subject", how="left")
    return table, names


def read_labelled(folder: Path) -> Labelled:
    table, names = read_predictions(folder)
    table = table[table["prediction"].notna()]
    index = {name.casefold(): number for number, name in enumerate(names)}
    table = table[table["label"].astype(object).fillna("").astype(str).str.casefold().isin(index)].reset_index(
        drop=True
    )
    labels, called = (np.array([index[name.casefold()] for name in table[key]], int) for key in ("label", "prediction"))
    return Labelled(table, labels, table[[f"p_{name}" for name in names]].to_numpy(float), called)


def read_measured(folder: Path) -> Measured:
    table = read_predictions(folder)[0]
    values = table.reindex(columns=["target", "prediction"]).to_numpy(float)
    known = np.isfinite(values).all(1)
    return Measured(table[known].reset_index(drop=True), *values[known].T)


def _first_rows(table: pd.DataFrame, *arrays: np.ndarray) -> list[Any]:
    first = ~table["subject"].duplicated().to_numpy()
    return [table[first].reset_index(drop=True), *(array[first] for array in arrays)]
