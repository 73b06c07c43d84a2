"""Scores inside groups of subjects, and what a call is worth."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from custom.metrics.scores import interval, patient_weights, weighted_scores


def bands(values: pd.Series) -> pd.Series:
    """Numbers as up to three ordered bands of about equal size, with rounded edges."""
    edges = sorted({float(f"{edge:.2g}") for edge in values.quantile([1 / 3, 2 / 3])})
    names = [f"{low:g} to under {high:g}" for low, high in pairwise(edges)]
    names = [f"under {edges[0]:g}", *names, f"{edges[-1]:g} and over"]
    return pd.cut(values, [-np.inf, *edges, np.inf], right=False, labels=names)


def auroc_within(
    labels: np.ndarray, probabilities: np.ndarray, groups: Sequence[np.ndarray], patients: Sequence[Any]
) -> tuple[float, list[float]]:
    """The AUROC over pairs from the same group, with its interval. What the groups differ in cannot raise it.

    `groups` hold row numbers. It is NaN if no group has two classes.
    """
    weights = np.vstack([np.ones(len(labels)), patient_weights(patients)])
    each = []
    for k in [1] if probabilities.shape[1] == 2 else np.unique(labels).tolist():
        won, pairs = np.zeros((2, len(weights)))
        for rows in groups:
            truth, counted = labels[rows] == k, weights[:, rows]
            count = (counted @ truth) * (counted @ ~truth)
            won += count * np.nan_to_num(weighted_scores(truth, probabilities[rows][:, [k, k]], counted)["auroc"])
            pairs += count
        each.append(won / np.where(pairs > 0, pairs, np.nan))
    values = pd.DataFrame(each).mean().to_numpy()
    return float(values[0]), interval(values[1:])


def predictive_values(truth: np.ndarray, called: np.ndarray) -> dict[str, Any]:
    """The shares of right positive and right negative calls, with Wilson's 95% intervals."""
    values: dict[str, Any] = {"cases": int(truth.sum()), "prevalence": float(truth.mean())}
    for name, right in {"ppv": truth[called], "npv": ~truth[~called]}.items():
        values[name] = float(right.mean()) if len(right) else np.nan
        values[f"{name}_interval"] = wilson(right)
    return values


def wilson(right: np.ndarray) -> list[float]:
    """Wilson's 95% interval of the share that is true."""
    from scipy.stats import binomtest

    if not len(right):
        return [np.nan, np.nan]
    return list(binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson"))
