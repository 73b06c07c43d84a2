"""How well an embedding gives a variable away.

The probes are kernel ridge regressions, cross-validated by patient. Their predictions are linear in the target, so
hundreds of permutations cost one matrix product. The better of a weak and a strong penalty counts, for the
permutations too.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

MIN_PATIENTS = 6
_MAX_ROWS = 1000
_PENALTIES = (0.02, 1.0)


class Probe(NamedTuple):
    """Balanced accuracy for categories, R² for numbers."""

    score: float
    chance: float
    permuted: np.ndarray  # (permutations,) the score on shuffled targets

    @property
    def p(self) -> float:
        return float((1 + (self.permuted >= self.score - 1e-12).sum()) / (1 + len(self.permuted)))


def adjusted_p(probes: Sequence[Probe]) -> list[float]:
    """For each probe, how often any of them does as well on shuffled targets, in units of its own spread."""
    if not probes:
        return []
    scores = np.array([[found.score, *found.permuted] for found in probes])
    z = (scores - scores.mean(1, keepdims=True)) / (scores.std(1, keepdims=True) + 1e-9)
    return [max(Probe(score, 0, z[:, 1:].max(0)).p, found.p) for score, found in zip(z[:, 0], probes, strict=True)]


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
    from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
    from sklearn.preprocessing import StandardScaler

    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(target))[:_MAX_ROWS]
    features, target, groups = features[rows].astype(float), np.asarray(target)[rows], np.asarray(patients)[rows]
    values, codes = np.unique(target, return_inverse=True)
    if len(set(groups)) < MIN_PATIENTS or len(values) < 2:
        return None
    truth = np.eye(len(values))[codes] if categorical else target.astype(float)[:, None]
    strata = np.zeros(len(rows)) if within is None else np.asarray(within)[rows]
    orders = _shuffles(groups, codes if categorical else np.zeros(len(rows)), strata, permutations, rng)
    for stratum in np.unique(strata):
        members = strata == stratum
        features[members] -= features[members].mean(0)
        truth[members] -= 0 if categorical else truth[members].mean()
    scaled = StandardScaler().fit_transform(features) / np.sqrt(features.shape[1])
    kernel = linear_kernel(scaled) if linear else rbf_kernel(scaled, gamma=1.0)
    targets = truth[orders]  # (1 + permutations, N, columns), the true one first
    score = _balanced_accuracy if categorical else _r2
    scores = np.max([score(_smoother(kernel, groups, penalty, seed), targets) for penalty in _PENALTIES], axis=0)
    return Probe(float(scores[0]), 1 / len(values) if categorical else 0.0, scores[1:])


def _shuffles(
    patients: np.ndarray, codes: np.ndarray, strata: np.ndarray, permutations: int, rng: np.random.Generator
) -> np.ndarray:
    """(1 + permutations, N) row numbers, the true order first. A patient's rows with one value move together."""
    keys = np.stack([np.unique(column, return_inverse=True)[1] for column in (strata, patients, codes)], axis=1)
    units, first, owner = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    orders = np.tile(first, (permutations, 1))
    for stratum in np.unique(units[:, 0]):
        members = units[:, 0] == stratum
        orders[:, members] = rng.permuted(orders[:, members], axis=1)
    return np.vstack([np.arange(len(keys)), orders[:, owner.ravel()]])


def _predict(smoother: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """`smoother @ targets` for targets (permutations, N, columns), as one matrix product."""
    return np.tensordot(targets, smoother, (1, 1)).swapaxes(1, 2)


def _smoother(kernel: np.ndarray, groups: np.ndarray, penalty: float, seed: int) -> np.ndarray:
    """(N, N): turns targets into held-out predictions of their distance from the training mean."""
    from sklearn.model_selection import GroupKFold

    smoother = np.zeros_like(kernel)
    for train, test in GroupKFold(5, shuffle=True, random_state=seed).split(kernel, groups=groups):
        inner = kernel[np.ix_(train, train)]
        outer = kernel[np.ix_(test, train)] - inner.mean(0)
        inner = inner - inner.mean(0)
        inner, outer = inner - inner.mean(1, keepdims=True), outer - outer.mean(1, keepdims=True)
        smoother[np.ix_(test, train)] = np.linalg.solve(inner + penalty * np.eye(len(train)), outer.T).T
    return smoother


def _balanced_accuracy(smoother: np.ndarray, one_hot: np.ndarray) -> np.ndarray:
    sizes = one_hot.sum(1, keepdims=True)
    # Dividing by its spread gives a small category the same say as a large one.
    called = (_predict(smoother, one_hot) / np.sqrt(sizes * (len(smoother) - sizes))).argmax(-1)
    right = np.take_along_axis(one_hot / sizes, called[..., None], axis=2)
    return right.sum((1, 2)) / one_hot.shape[2]


def _r2(smoother: np.ndarray, centred: np.ndarray) -> np.ndarray:
    errors, total = ((values**2).sum((1, 2)) for values in (_predict(smoother, centred) - centred, centred))
    return np.where(total > 1e-12, 1 - errors / total.clip(1e-12), 0)
