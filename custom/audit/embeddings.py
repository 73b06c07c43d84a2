"""Probes of the saved embeddings, fold by fold."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from custom.audit.scored import read_labelled
from custom.files import read_npz, write_csv
from custom.metrics.probes import Probe, adjusted_p, probe

USUAL = ("site", "vendor", "sex", "age", "view")
_CODED = ("site", "vendor", "sex")  # categories, also when written as numbers


class EmbeddingProbes:
    """An analysis: how well probes read the view and the covariates from each embedding, against permutations.

    Embeddings of different folds do not mix, so each fold's held-out subjects are probed alone and the folds averaged.
    """

    def __init__(self, covariates: Sequence[str] | None = None) -> None:
        self.covariates = list(dict.fromkeys([*USUAL, *(covariates or ())]))

    def __call__(self, folder: Path) -> dict[str, Any]:
        table, labels, _, _ = read_labelled(folder).once_each()
        arrays = read_npz(folder / "embeddings.npz")
        table = table.assign(_class=labels, _fold=arrays["fold"][table["row"]] if "fold" in arrays else 0)
        found = [
            ({"embedding": name, "target": target} | row, result)
            for name in ("disease", "view", "covariate", "individual")
            if name in arrays and len(table)
            for target, items, features in self._tasks(table, arrays[name][table["row"]])
            for row, result in _probe_folds(items, features, target)
        ]
        rows = [row for row, _ in found]
        for key in {(row["embedding"], row["within_class"]) for row in rows}:
            family = [(row, result) for row, result in found if (row["embedding"], row["within_class"]) == key]
            for (row, _), p in zip(family, adjusted_p([result for _, result in family]), strict=True):
                row["p_adjusted"] = p
        if rows:
            write_csv(folder / "probes.csv", pd.DataFrame(rows))
        return {"probes": rows}

    def _tasks(self, table: pd.DataFrame, embedding: np.ndarray) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
        if embedding.ndim == 3:
            subjects, views = np.nonzero(~np.isnan(embedding[..., 0]))
            yield "view", table.iloc[subjects].assign(view=views.astype(str)), embedding[subjects, views]
        for name in self.covariates:
            if name in table and (name != "view" or embedding.ndim == 2):
                known = table[name].notna().to_numpy()
                yield name, table[known], (np.nanmean(embedding, 1) if embedding.ndim == 3 else embedding)[known]


def is_categorical(column: pd.Series) -> bool:
    return column.name in _CODED or not pd.api.types.is_numeric_dtype(column) or column.nunique() <= 2


def _probe_folds(items: pd.DataFrame, features: np.ndarray, target: str) -> Iterator[tuple[dict[str, Any], Probe]]:
    categorical = is_categorical(items[target])
    values = items[target].to_numpy(str if categorical else float)
    classes, patients = items["_class"].to_numpy(), items["patient"].to_numpy(str)
    for linear, within in product((True, False), (False, True)):
        folds = [
            probe(
                features[rows],
                values[rows],
                patients[rows].tolist(),
                categorical=categorical,
                linear=linear,
                within=classes[rows] if within else None,
            )
            for rows in items.groupby("_fold").indices.values()
        ]
        if found := [fold for fold in folds if fold is not None]:
            score, chance, permuted = (np.mean(field, axis=0) for field in zip(*found, strict=True))
            result = Probe(score, chance, permuted)
            row = {
                "probe": "linear" if linear else "non-linear",
                "within_class": within,
                "measure": "balanced accuracy" if categorical else "R²",
                "score": float(score),
                "chance": float(chance),
                "permuted_mean": float(permuted.mean()),
                "permuted_95": float(np.quantile(permuted, 0.95)),
                "p": result.p,
            }
            yield row, result
