"""Scores of a predicted number, and the comparison of age gaps between classes."""

import math
from typing import Any

import numpy as np
import pandas as pd
import scipy  # loads `stats` on first use

from custom.data.classes import CONTROL_WORDS, Classes
from custom.data.meanings import meaning_of
from custom.metrics.calibration import COVERAGE
from custom.metrics.contrasts import Sums, contrast

_HELD_EQUAL = ("sex", "site", "scanner", "vendor")


def number_scores(
    truth: np.ndarray,
    predicted: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    weights: np.ndarray,
    sites: pd.Series | None = None,
) -> dict[str, np.ndarray]:
    """Each score (R,) of N subjects, for each row of `weights` (R, N). `low` and `high` are their intervals' ends."""
    with np.errstate(invalid="ignore", divide="ignore"):
        shares, errors = weights / weights.sum(1, keepdims=True), predicted - truth
        variance = _covariance(shares, truth, truth)
        scores = {
            "mae": shares @ abs(errors),
            "r2": 1 - shares @ errors**2 / np.where(variance > 0, variance, np.nan),
            "correlation": correlation(shares, truth, predicted),
        }
        if sites is not None and sites.nunique() > 1:
            pairs = pd.DataFrame({"truth": truth, "predicted": predicted})
            within = pairs - pairs.groupby(sites.astype(str).to_numpy(), dropna=False).transform("mean")
            scores["correlation_within_sites"] = correlation(shares, *within.to_numpy().T)
    return scores | {"coverage": shares @ ((low <= truth) & (truth <= high))}


def _covariance(shares: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = a - a.mean(), b - b.mean()
    return shares @ (a * b) - (shares @ a) * (shares @ b)


def correlation(shares: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(R,): Pearson's, of `a` and `b` (N,), for each row of `shares` (R, N). NaN where either is constant."""
    product = _covariance(shares, a, a) * _covariance(shares, b, b)
    return (_covariance(shares, a, b) / np.sqrt(np.where(product > 0, product, np.nan))).clip(-1, 1)


def interval_margin(errors: np.ndarray) -> float:
    """The size that a new subject's error stays within at the rate `COVERAGE`, from held-out `errors` (N,).

    This is conformal prediction. With too few errors for that, they are taken to be normal.
    """
    rank = math.ceil(COVERAGE * (len(errors) + 1) - 1e-9)
    if rank <= len(errors):
        return float(np.sort(abs(errors))[rank - 1])
    return float(scipy.stats.t.ppf((1 + COVERAGE) / 2, len(errors)) * np.sqrt(np.mean(errors**2)))


def compare_gaps(table: pd.DataFrame, classes: Classes | None = None) -> list[dict[str, Any]]:
    """Each `label`'s mean `gap`, and its difference from the first row's at equal age, sex and site.

    The first row is the control class, as `classes` or the usual words have it, or else the largest.
    A patient's rows are averaged.
    """
    sizes = table.groupby("label")["patient"].nunique().sort_values(ascending=False, kind="stable")
    control, positive = (classes["control"], classes["positive"]) if classes else (None, None)
    labels = sorted(sizes.index, key=lambda n: (n != control, n == positive, n.casefold() not in CONTROL_WORDS))
    if len(labels) < 2:
        return []
    age = table["target"] - table["target"].mean()
    others = table[[name for name in table if meaning_of(name) in _HELD_EQUAL]].astype(str)
    columns = [table["gap"], *(table["label"] == label for label in labels), age, age**2]
    columns += [pd.get_dummies(values) for _, values in others.items()]
    people = (
        pd.concat(columns, axis=1, ignore_index=True).astype(float).groupby([table["label"], table["patient"]]).mean()
    )
    sums, rows = Sums.of(people.to_numpy()[:, 1:], people.to_numpy()[:, :1]), []
    for label, weights in zip(labels, np.eye(len(labels)) - np.eye(len(labels))[0], strict=True):
        gaps = people.loc[label][0]
        row = {"label": label, "patients": len(gaps), "gap": gaps.mean()}
        row["interval"] = _ends(gaps.mean(), gaps.sem(), len(gaps) - 1)
        if weights.any():
            tested = contrast(sums, weights)
            difference, t, p, _ = tested.table().iloc[0]
            row |= {
                "difference": difference,
                "difference_interval": _ends(difference, difference / t, tested.freedom),
                "p": p,
            }
        rows.append(row)
    return rows


def _ends(value: float, error: float, freedom: float) -> list[float]:
    margin = scipy.stats.t.ppf(0.975, freedom) * error
    return [value - margin, value + margin]
