"""Differences between classes in thousands of measures, adjusted for covariates, from sums that add up over folds."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # loads `stats` on first use, which segmenting never makes


class Sums(NamedTuple):
    """All that a linear model needs of a design (N, K), which starts with the classes, and measures (N, M)."""

    design: np.ndarray  # (K, K)
    products: np.ndarray  # (K, M)
    squares: np.ndarray  # (M,)

    @classmethod
    def of(cls, design: np.ndarray, measures: np.ndarray) -> "Sums":
        design, measures = design.astype(float), measures.astype(float)
        return cls(design.T @ design, design.T @ measures, np.square(measures).sum(0))

    @classmethod
    def total(cls, parts: Iterable["Sums"], weight: float = 1.0) -> "Sums":
        total: list = [0.0] * 3
        for part in parts:
            total = [before + weight * added for before, added in zip(total, part, strict=True)]
        return cls(*total)


class Contrast(NamedTuple):
    """Each (M,). NaN where the covariates cannot be told from the classes, or too few subjects remain."""

    difference: np.ndarray
    t: np.ndarray
    freedom: float

    def part(self, measures: slice) -> "Contrast":
        return Contrast(self.difference[measures], self.t[measures], self.freedom)

    def table(self, one_sided: bool = False) -> pd.DataFrame:
        """With `q`, the false discovery rate of Benjamini and Hochberg among these measures."""
        p = scipy.stats.t.sf(self.t, self.freedom) if one_sided else 2 * scipy.stats.t.sf(np.abs(self.t), self.freedom)
        q, tested = np.full_like(p, np.nan), ~np.isnan(p)
        if tested.any():
            q[tested] = scipy.stats.false_discovery_control(p[tested])
        return pd.DataFrame({"difference": self.difference, "t": self.t, "p": p, "q": q})


def contrast(sums: Sums, weights: np.ndarray) -> Contrast:
    """Tests the sum of the classes' means with `weights` (classes,), at equal covariates.

    The classes' columns add up to 1 for each subject. For a number x they are 1 − x and x, and (−1, 1) tests the slope.
    """
    scale = np.sqrt(sums.design.diagonal()).clip(1e-12)
    design, products = sums.design / scale / scale[:, None], sums.products / scale[:, None]
    inverse, count = np.linalg.pinv(design, 1e-9, hermitian=True), sums.design[: len(weights), : len(weights)].sum()
    wanted, freedom = np.pad(weights, (0, len(scale) - len(weights))) / scale, count - round(np.trace(inverse @ design))
    missing = np.full(len(sums.squares), np.nan)
    if not np.allclose(wanted @ inverse @ design, wanted, atol=1e-6):
        return Contrast(missing, missing, 1)
    effects = inverse @ products
    rest = sums.squares - (effects * products).sum(0)
    varies = (rest > 1e-10 * sums.squares) & (freedom >= 1)
    errors = np.sqrt(np.where(varies, rest, np.nan) / max(freedom, 1) * (wanted @ inverse @ wanted))
    return Contrast(wanted @ effects, wanted @ effects / errors, max(freedom, 1))
