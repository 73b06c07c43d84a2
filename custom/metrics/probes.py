"""How well an embedding gives a variable away.

Both probes are kernel ridge regressions, cross-validated by patient. Their predictions are linear in the target, so
hundreds of permutations cost one matrix product. The better of a weak and a strong penalty counts, for the
permutations too.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import StandardScaler

MIN_PATIENTS = 6
_MAX_ROWS = 1000
_PENALTIES = (0.02, 1.0)


class Probe(NamedTuple):
    """Balanced accuracy for categories, R² for numbers."""

    score: float
    chance: float
    permuted: np.ndarray  # (permutations,) the score on shuffled targets


def probe(
    features: np.ndarray,
    target: np.ndarray,
    patients: Sequence[Any],
    *,
    categorical: bool,
    linear: bool = True,
    within: np.ndarray | None = None,
    permutations: int = 200,
    seed: int = 0,
) -> Probe | None:
    """Read `target` (N,) from `features` (N, size); None if there are too few patients or nothing to tell apart.

    With `within` (N,), the classes' means are removed first and targets are shuffled inside each class, so that
    what the disease itself says of the target does not count.
    """
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(target))[:_MAX_ROWS]
    features, target, groups = features[rows].astype(float), np.asarray(target)[rows], np.asarray(patients)[rows]
    values, codes = np.unique(target, return_inverse=True)
    if len(set(groups)) < MIN_PATIENTS or len(values) < 2:
        return None
    truth = np.eye(len(values))[codes] if categorical else target.astype(float)[:, None]
    strata = np.zeros(len(rows)) if within is None else np.asarray(within)[rows]
    orders = np.tile(np.arange(len(rows)), (permutations + 1, 1))
    for stratum in np.unique(strata):
        members = strata == stratum
        features[members] -= features[members].mean(0)
        truth[members] -= 0 if categorical else truth[members].mean()
        orders[1:, members] = rng.permuted(orders[1:, members], axis=1)
    scaled = StandardScaler().fit_transform(features) / np.sqrt(features.shape[1])
    kernel = linear_kernel(scaled) if linear else rbf_kernel(scaled, gamma=1.0)
    targets = truth[orders]  # (1 + permutations, N, columns), the true one first
    score = _balanced_accuracy if categorical else _r2
    scores = np.max([score(_smoother(kernel, groups, penalty, seed), targets) for penalty in _PENALTIES], axis=0)
    return Probe(float(scores[0]), 1 / len(values) if categorical else 0.0, scores[1:])


def _smoother(kernel: np.ndarray, groups: np.ndarray, penalty: float, seed: int) -> np.ndarray:
    """(N, N): turns targets into held-out predictions of their distance from the training mean."""
    smoother = np.zeros_like(kernel)
    for train, test in GroupKFold(5, shuffle=True, random_state=seed).split(kernel, groups=groups):
        inner = kernel[np.ix_(train, train)]
        outer = kernel[np.ix_(test, train)] - inner.mean(0)
        inner = inner - inner.mean(0)
        inner, outer = inner - inner.mean(1, keepdims=True), outer - outer.mean(1, keepdims=True)
        smoother[np.ix_(test, train)] = np.linalg.solve(inner + penalty * np.eye(len(train)), outer.T).T
    return smoother


def _balanced_accuracy(smoother: np.ndarray, one_hot: np.ndarray) -> np.ndarray:
    sizes = one_hot[0].sum(0)
    # Dividing by its spread gives a small category the same say as a large one.
    called = (smoother @ one_hot / np.sqrt(sizes * (sizes.sum() - sizes))).argmax(-1)
    truth = one_hot.argmax(-1)
    return ((called == truth) / sizes[truth]).sum(1) / len(sizes)


def _r2(smoother: np.ndarray, centred: np.ndarray) -> np.ndarray:
    return 1 - ((smoother @ centred - centred) ** 2).sum((1, 2)) / max((centred[0] ** 2).sum(), 1e-12)
