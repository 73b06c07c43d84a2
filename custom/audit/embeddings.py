"""Probes of the saved embeddings, fold by fold."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from custom.data.variables import is_categorical
from custom.files import read_npz, write_csv
from custom.metrics.probes import Probe, adjusted_p, probe


def probe_embeddings(
    folder: Path, scored: pd.DataFrame, classes: np.ndarray, covariates: pd.DataFrame
) -> list[dict[str, Any]]:
    """How well probes read the view and the `covariates` of the `scored` from each embedding, against permutations.

    `classes` (N,) are their labels, or bands of a numeric target. Embeddings of different folds do not mix, so each
    fold's held-out subjects are probed alone and the folds averaged.
    """
    arrays, places = read_npz(folder / "embeddings.npz"), scored["row"].to_numpy()
    items = scored[["patient"]].assign(label=classes, fold=arrays["fold"][places] if "fold" in arrays else 0)
    found = [
        ({"embedding": name, "target": target} | row, result)
        for name in ("disease", "view", "covariate", "individual")
        if name in arrays
        for target, values, features in _tasks(covariates.reset_index(drop=True), arrays[name][places])
        for row, result in _probe_folds(items.loc[values.index], features, values)
    ]
    rows = [row for row, _ in found]
    for key in {(row["embedding"], row["within_class"]) for row in rows}:
        family = [(row, result) for row, result in found if (row["embedding"], row["within_class"]) == key]
        for (row, _), p in zip(family, adjusted_p([result for _, result in family]), strict=True):
            row["p_adjusted"] = p
    if rows:
        write_csv(folder / "probes.csv", pd.DataFrame(rows))
    return rows


def _tasks(covariates: pd.DataFrame, embedding: np.ndarray) -> Iterator[tuple[str, pd.Series, np.ndarray]]:
    """Each target's name, its values indexed by their subjects' rows, and the features to read them from."""
    if embedding.ndim == 3:
        present = np.isfinite(embedding).all(2)
        subjects, views = np.nonzero(present)
        yield "view", pd.Series(views.astype(str), subjects), embedding[subjects, views]
        covariates = covariates.drop(columns="view", errors="ignore")
        embedding = np.ma.masked_invalid(embedding).mean(1).filled(np.nan)
    for name, values in covariates.items():
        known = values.notna().to_numpy() & np.isfinite(embedding).all(1)
        yield name, values[known], embedding[known]


def _probe_folds(
    items: pd.DataFrame, features: np.ndarray, target: pd.Series
) -> Iterator[tuple[dict[str, Any], Probe]]:
    categorical = is_categorical(target)
    values = target.to_numpy(str if categorical else float)
    classes, patients = items["label"].to_numpy(), items["patient"].to_numpy(str)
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
            for rows in items.groupby("fold").indices.values()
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
