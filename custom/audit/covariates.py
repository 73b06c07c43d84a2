"""Analyses of a classifier's saved results against the subjects' covariates."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics.pairwise import cosine_similarity

from custom.audit.embeddings import is_categorical
from custom.audit.scored import read_labelled, read_predictions
from custom.data.tables.text import column_name
from custom.files import read_npz, write_csv
from custom.metrics.subgroups import auroc_within, bands

_MOST = 200  # subjects of a fold; the cost is cubic


def mean_kendall(embedding: np.ndarray, values: np.ndarray, categorical: bool) -> float:
    """The mean over subjects of Kendall's τ between their similarities to the others in `embedding` and in `values`."""
    rows = np.arange(0, len(values), len(values) // _MOST + 1)
    if len(rows) < 3:
        return np.nan
    numbers = np.unique(values[rows], return_inverse=True)[1] if categorical else values[rows].astype(float)
    distances = np.abs(numbers[:, None] - numbers)
    others = ~np.eye(len(rows), dtype=bool)
    signs = []
    for similarities in (cosine_similarity(embedding[rows]), -distances.clip(max=1 if categorical else None)):
        own = similarities[others].reshape(len(rows), -1, 1)
        signs.append(((own > own.mT).view(np.int8) - (own < own.mT).view(np.int8)).reshape(len(rows), -1))
    untied = np.count_nonzero(signs[0], axis=1) * np.count_nonzero(signs[1], axis=1)
    taus = (signs[0] * signs[1]).sum(1)[untied > 0] / np.sqrt(untied[untied > 0])  # τ-b
    return float(taus.mean()) if len(taus) else np.nan


class KendallTable:
    """How each embedding's similarities follow each covariate's, fold by fold. It should be high on φk alone."""

    def __init__(self, covariates: Sequence[dict[str, Any]]) -> None:
        self.covariates = covariates

    def __call__(self, folder: Path) -> dict[str, Any]:
        table, arrays = read_predictions(folder)[0], read_npz(folder / "embeddings.npz")
        folds = arrays.get("fold", np.zeros(len(table)))
        rows = []
        for name, embedding in self._embeddings(arrays):
            for covariate in (covariate for covariate in self.covariates if covariate["name"] in table):
                categorical, column = "levels" in covariate, table[covariate["name"]]
                column = column if categorical else pd.to_numeric(column, errors="coerce")
                groups = [(folds == fold) & column.notna().to_numpy() for fold in np.unique(folds)]
                taus = pd.Series([mean_kendall(embedding[g], column.to_numpy()[g], categorical) for g in groups])
                if taus.notna().any():
                    rows.append({"embedding": name, "covariate": covariate["name"], "tau": float(taus.mean())})
        if rows:
            write_csv(folder / "kendall.csv", pd.DataFrame(rows))
        return {"kendall": rows}

    def _embeddings(self, arrays: dict[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
        yield from ((name, arrays[name]) for name in ("disease", "individual") if name in arrays)
        for k, covariate in enumerate(self.covariates if "projections" in arrays else ()):
            yield f"projection for {covariate['name']}", arrays["projections"][:, k]


class ScoresWithinStrata:
    """The AUROC over pairs that share a stratum of each column, and of all at once. Numbers form three bands."""

    def __init__(self, columns: Sequence[str] | str) -> None:
        names = columns.split(",") if isinstance(columns, str) else columns
        self.columns = list(dict.fromkeys(column_name(str(name)) for name in names))

    def __call__(self, folder: Path) -> dict[str, Any]:
        table, labels, probabilities, _ = read_labelled(folder).once_each()
        names = [name for name in self.columns if name in table and table[name].nunique() > 1]
        strata = pd.DataFrame({n: table[n] if is_categorical(table[n]) else bands(table[n]) for n in names})
        rows = []
        for chosen in [[name] for name in names] + [names] * (len(names) > 1):
            groups = [g for g in strata.groupby(chosen, observed=True).indices.values() if len(set(labels[g])) > 1]
            if groups:
                auroc, ends = auroc_within(labels, probabilities, groups, table["patient"].tolist())
                counts = {"strata": len(groups), "subjects": sum(map(len, groups))}
                rows.append({"within": ", ".join(chosen), **counts, "auroc": auroc, "interval": ends})
        return {"within_strata": rows}
