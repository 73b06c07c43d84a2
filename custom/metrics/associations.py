"""Whether variables go with the label or with a model's outputs, tested for hundreds of them at once.

A test's score is the share of variance that a variable explains. All variables share the same shuffles, which
therefore cost one matrix product, and keep the variables' correlations when their number is allowed for.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import orth

from custom.metrics.probes import Probe

_SHUFFLES, _AT_ONCE = 1000, 100
_MOST_LEVELS, _BINS, _FOLDS = 100, 5, 5


def designs(values: pd.Series) -> list[np.ndarray]:
    """The ways (N, size) to read a variable: as groups, and a number also as a trend in its ranks or values.

    A gap is a value of its own. Numbers that recur may be codes, so each is a group. Others are cut into bins,
    which finds a U shape.
    """
    groups, trends = values, []
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > 2:
        ranks = values.rank(pct=True)
        for scale in (ranks, values.clip(*values.quantile([0.01, 0.99]))):
            standard = ((scale - scale.mean()) / scale.std()).fillna(0)
            trends.append(np.stack([standard, values.isna()], axis=1).astype(float))
        if values.nunique() > min(_MOST_LEVELS, values.count() / 4):
            groups = np.ceil(ranks * _BINS)
    codes = pd.factorize(groups, use_na_sentinel=False)[0]
    commonest = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_LEVELS]
    return [*trends, (codes[:, None] == commonest).astype(float)]


def associations(
    variables: Mapping[str, Sequence[np.ndarray]],
    outputs: np.ndarray,
    patients: Sequence[Any],
    labels: np.ndarray,
    within_class: bool,
) -> dict[str, tuple[Probe, np.ndarray]]:
    """For each variable, a test of how its `designs` explain `outputs` (N, size), and the design that does it best.

    `labels` (N,) are class indices. With `within_class` their means are removed, and shuffles stay inside them.
    """
    strata = np.unique(labels, return_inverse=True)[1] if within_class else np.zeros(len(labels), int)
    members = np.eye(strata.max() + 1)[strata]

    def centred(values: np.ndarray) -> np.ndarray:
        return values - (members.T @ values / members.sum(0)[:, None])[strata]

    bases = [orth(centred(design).round(9), rcond=1e-6) for own in variables.values() for design in own]
    if not bases:
        return {}
    basis, outputs = np.hstack(bases).astype(np.float32), centred(outputs)
    units = pd.factorize(pd.MultiIndex.from_arrays([np.asarray(patients), labels]))[0]
    rng = np.random.default_rng(0)
    explained = [np.square(outputs.T.astype(np.float32) @ basis).sum(0, keepdims=True)]
    for _ in range(_SHUFFLES // _AT_ONCE):
        shuffled = _shuffled(outputs, units, strata, rng).astype(np.float32)
        explained.append(np.square(np.tensordot(shuffled, basis, (1, 0))).sum(1))
    parts = np.split(np.vstack(explained), np.cumsum([own.shape[1] for own in bases])[:-1], axis=1)
    # A sum of squares' cube root is close to normal, so designs of any size compare in units of their spread.
    roots = np.cbrt([part.sum(1, dtype=float) / max(np.square(outputs).sum(), 1e-12) for part in parts]).round(5)
    z = (roots - roots.mean(1, keepdims=True)) / (roots.std(1, keepdims=True) + 1e-9)
    found, start = {}, 0
    for name, own in variables.items():
        scores, start = z[start : start + len(own)], start + len(own)
        found[name] = Probe(float(scores[:, 0].max()), 0.0, scores[:, 1:].max(0)), own[scores[:, 0].argmax()]
    return found


def share_within_classes(design: np.ndarray, outputs: np.ndarray, labels: np.ndarray) -> float:
    """The share of the variance of `outputs` (N, size) within classes that a `design` explains: an adjusted R²."""
    classes = orth(np.eye(labels.max() + 1)[labels])
    basis = orth((design - classes @ (classes.T @ design)).round(9), rcond=1e-6)
    outputs, freedom = outputs - classes @ (classes.T @ outputs), len(labels) - classes.shape[1]
    if freedom <= basis.shape[1] or not (total := np.square(outputs).sum()):
        return np.nan
    return float(max(1 - (1 - np.square(basis.T @ outputs).sum() / total) * freedom / (freedom - basis.shape[1]), 0))


def _shuffled(outputs: np.ndarray, units: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(shuffles, N, size). A unit's rows get another unit's mean, and keep or mirror their distances from their own."""
    means, own = pd.DataFrame(outputs).groupby(units).mean().to_numpy(), strata[np.unique(units, return_index=True)[1]]
    orders = np.tile(np.arange(len(means)), (_AT_ONCE, 1))
    for stratum in np.unique(own):
        orders[:, own == stratum] = rng.permuted(orders[:, own == stratum], axis=1)
    signs = rng.choice([-1, 1], orders.shape)
    return means[orders[:, units]] + signs[:, units, None] * (outputs - means[units])


def auroc_alone(design: np.ndarray, labels: np.ndarray, patients: Sequence[Any]) -> float:
    """The AUROC with which a ridge regression on `design` (N, size) predicts held-out patients' `labels` (N,).

    Only pairs from one fold are compared: across folds, the fits' own differences would pull it below the truth.
    """
    from scipy.stats import rankdata

    owners = pd.factorize(np.asarray(patients))[0]
    order = np.lexsort((np.random.default_rng(0).random(owners.max() + 1), labels[np.unique(owners, True)[1]]))
    folds = (np.argsort(order) % _FOLDS)[owners]
    classes = np.unique(labels)
    truth = (labels[:, None] == classes[int(len(classes) == 2) :]).astype(float)
    won, pairs = np.zeros((2, truth.shape[1]))
    for held in (folds == fold for fold in np.unique(folds) if folds.any()):
        inputs = design[~held] - design[~held].mean(0)
        weights = np.linalg.solve(inputs.T @ inputs + np.eye(design.shape[1]), inputs.T @ truth[~held])
        ranks, cases = rankdata((design[held] @ weights).round(9), axis=0), truth[held].sum(0)
        won += (ranks * truth[held]).sum(0) - cases * (cases + 1) / 2
        pairs += cases * (held.sum() - cases)
    return float(np.mean(won[pairs > 0] / pairs[pairs > 0])) if pairs.any() else np.nan
