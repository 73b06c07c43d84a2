"""How the saved embeddings follow the subjects' covariates."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from custom.data.variables import is_categorical
from custom.files import read_npz, write_csv

_MOST = 200  # subjects of a fold; the cost is cubic


def mean_kendall(embedding: np.ndarray, values: np.ndarray, categorical: bool) -> float:
    """The mean over subjects of Kendall's τ between their similarities to the others in `embedding` and in `values`."""
    from sklearn.metrics.pairwise import cosine_similarity

    rows = np.arange(0, len(values), len(values) // _MOST + 1)
    if len(rows) < 3:
        return np.nan
    numbers = np.unique(values[rows], return_inverse=True)[1] if categorical else values[rows].astype(float)
    distances = np.abs(numbers[:, None] - numbers)
    others = ~np.eye(len(rows), dtype=bool)
    signs = []
    for similarities in (cosine_similarity(embedding[rows]), -distances.clip(max=1 if categorical else None)):
        near = similarities[others].reshape(len(rows), -1, 1)
        signs.append(((near > near.mT).view(np.int8) - (near < near.mT).view(np.int8)).reshape(len(rows), -1))
    untied = np.count_nonzero(signs[0], axis=1) * np.count_nonzero(signs[1], axis=1)
    taus = (signs[0] * signs[1]).sum(1)[untied > 0] / np.sqrt(untied[untied > 0])  # τ-b
    return float(taus.mean()) if len(taus) else np.nan


def kendall_table(folder: Path, variables: pd.DataFrame, covariates: Sequence[str]) -> list[dict[str, Any]]:
    """How each embedding's similarities follow each covariate's, fold by fold. It should be high on φk alone."""
    arrays = read_npz(folder / "embeddings.npz")
    table, folds = variables.reindex(arrays["subject"]), arrays.get("fold", np.zeros(len(arrays["subject"])))
    embeddings: dict[str, np.ndarray] = {name: arrays[name] for name in ("disease", "individual") if name in arrays}
    for k, name in enumerate(covariates if "projections" in arrays else ()):
        embeddings[f"projection for {name}"] = arrays["projections"][:, k]
    rows = []
    for (name, embedding), covariate in product(embeddings.items(), [name for name in covariates if name in table]):
        column = table[covariate]
        known = column.notna().to_numpy() & np.isfinite(embedding).all(1)  # a declined subject has no embedding
        groups = [(folds == fold) & known for fold in np.unique(folds)]
        taus = pd.Series([mean_kendall(embedding[g], column.to_numpy()[g], is_categorical(column)) for g in groups])
        if taus.notna().any():
            rows.append({"embedding": name, "covariate": covariate, "tau": float(taus.mean())})
    if rows:
        write_csv(folder / "kendall.csv", pd.DataFrame(rows))
    return rows
