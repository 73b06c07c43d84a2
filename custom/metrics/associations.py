"""Finds the variables, and the pairs of them, that go with a label or with a model's outputs.

Every variable is read as groups of subjects: a category by its values, and a number by bands, from two to many. That
finds a trend, a U shape and a run of dates alike. A gap is a group of its own. The grouping that explains most is
taken, then the one that explains most of the rest, until chance could account for what is left.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.special import chdtri

MOST_PAIRED = 200  # variables; the cost of pairs grows with the square
_BANDS, _PAIR_BANDS, _PAIR_LEVELS = (2, 3, 4, 8, 16, 32, 64), (2, 3, 4, 6), 20
_SMALLEST_BAND = 8  # patients
_FALSE_FINDS = 0.1  # in one step of a search. They only widen an interval, whereas a miss hides a shortcut.
_STEPS, _FOLDS = 8, 5


class Grouping(NamedTuple):
    """Subjects sorted into groups by one variable, or by two."""

    names: tuple[str, ...]
    codes: np.ndarray  # (N,) each subject's group, counted from 0

    @property
    def freedom(self) -> int:
        return int(self.codes.max())


class Search:
    """Searches the columns of `table`, which has a row for each of `patients`. Numbers count by their ranks."""

    def __init__(self, table: pd.DataFrame, patients: Sequence[Any]) -> None:
        self.patients = pd.factorize(np.asarray(patients))[0]
        self._levels: dict[str, np.ndarray] = {}
        self._ranks: dict[str, np.ndarray] = {}
        for name, values in table.items():
            if (levels := pd.factorize(values, use_na_sentinel=False)[0]).any():
                self._levels[name] = levels
                if pd.api.types.is_numeric_dtype(values) and values.nunique() > 2:
                    self._ranks[name] = ((values.rank() - 0.5) / values.count()).to_numpy(float)
        self.names = list(self._levels)  # the columns that vary
        self._singles = {name: list(self._ways_to_group(name)) for name in self.names}

    def choose(
        self, names: Sequence[str], outputs: np.ndarray, known: Sequence[Grouping] = (), given: Any = None
    ) -> list[Grouping]:
        """The `known` groupings, and those of `names` that explain `outputs` (N, size) beyond them and `given`."""
        chosen, pairs = list(known), _Pairs(self, names[:MOST_PAIRED])
        for _ in range(_STEPS if names else 0):
            rest = self._unexplained(outputs, self.design(chosen, given))
            if not rest.shape[1]:
                break
            gains = [(_gain(way, rest, 2 * len(names)), way) for name in names for way in self._singles[name]]
            gains += [(_gain(way, rest, pairs.tried), way) for way in pairs.best(rest)]
            gain, best = max(gains, key=lambda entry: entry[0])
            if gain <= 0:
                break
            chosen.append(best)
        return chosen

    def linked(self, names: Sequence[str], outputs: np.ndarray, given: Any = None) -> list[str]:
        """Those of `names` that each go with `outputs` (N, size) beyond `given`, the closest first."""
        rest = self._unexplained(outputs, self.design([], given))
        # These are named to the user, so chance gets a tenth of the room that it has in a search.
        gains = {name: max(_gain(way, rest, 20 * len(names)) for way in self._singles[name]) for name in names}
        return sorted((name for name in names if gains[name] > 0), key=lambda name: -gains[name])

    def plainest(self, name: str) -> Grouping:
        """A category's values, or only a number's gaps, to which `design` adds its trend."""
        codes = pd.factorize(np.isnan(self._ranks[name]))[0] if name in self._ranks else self._levels[name]
        return Grouping((name,), codes)

    def grouped(self, name: str, bands: int, levels: int | None = None) -> np.ndarray:
        """(N,) codes: a number in `bands`, or a category in its commonest `levels` and the rest."""
        if name in self._ranks:
            return pd.factorize(np.floor(self._ranks[name] * bands), use_na_sentinel=False)[0]
        codes = self._levels[name]
        return np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes].clip(max=levels)

    def design(self, groupings: Sequence[Grouping], given: Any = None) -> sparse.csr_array:
        """(N, size): a constant, a column for each group, the trend of each number among them, and `given`."""
        numbers = dict.fromkeys(name for grouping in groupings for name in grouping.names if name in self._ranks)
        dense = [np.ones(len(self.patients)), *(np.nan_to_num(4 * self._ranks[name] - 2) for name in numbers)]
        blocks = [sparse.csr_array(np.stack(dense, axis=1)), *(members(grouping.codes) for grouping in groupings)]
        return sparse.hstack(blocks if given is None else [*blocks, given], format="csr")

    def _ways_to_group(self, name: str) -> Iterator[Grouping]:
        levels, patients = self._levels[name], self.patients.max() + 1
        if name in self._ranks:
            most = max(patients / _SMALLEST_BAND, 2)
            yield from (Grouping((name,), self.grouped(name, bands)) for bands in _BANDS if bands <= most)
        if name not in self._ranks or levels.max() < patients / 2:  # numbers that recur may be codes
            yield Grouping((name,), levels)

    def _unexplained(self, outputs: np.ndarray, design: sparse.csr_array) -> np.ndarray:
        """What `design` leaves of `outputs`, as uncorrelated columns of unit variance."""
        directions, sizes, _ = np.linalg.svd(residuals(design, outputs), full_matrices=False)
        rest = directions[:, sizes > 1e-3 * len(outputs) ** 0.5] * len(outputs) ** 0.5
        # A patient's scans resemble each other, so they count for less than so many patients.
        repetition = np.square(members(self.patients).T @ rest).sum(0) / len(outputs)
        return rest / np.sqrt(repetition.clip(min=1))


class _Pairs:
    """Screens all pairs of variables at once: one matrix product gives the sums in every pair's cells."""

    def __init__(self, search: Search, names: Sequence[str]) -> None:
        self._search, self._names, self._screens = search, names, []
        self.tried = len(names) * (len(names) - 1)  # each pair in two ways
        for bands in _PAIR_BANDS[:2] if self.tried else ():
            codes = np.stack([search.grouped(name, bands, _PAIR_LEVELS) for name in names], axis=1)
            starts = np.r_[0, np.cumsum(codes.max(0) + 1)]
            groups = np.zeros((len(codes), starts[-1]), np.float32)
            np.put_along_axis(groups, codes + starts[:-1], 1, axis=1)
            self._screens.append((groups, groups.T @ groups, starts[:-1]))

    def best(self, rest: np.ndarray) -> Iterator[Grouping]:
        """The groupings of the pairs that explain most of `rest` (N, size)."""
        for groups, counts, starts in self._screens:
            squares = sum(np.square((groups.T * column) @ groups) for column in rest.T.astype(np.float32))
            explained, cells = (
                np.add.reduceat(np.add.reduceat(table, starts, 0, float), starts, 1)
                for table in (squares / counts.clip(min=1), counts > 0)
            )
            sizes, places = np.unique(cells, return_inverse=True)
            gains = explained - _by_chance((sizes - 1) * rest.shape[1], self.tried)[places]
            np.fill_diagonal(gains, -np.inf)
            names = tuple(self._names[k] for k in sorted(np.unravel_index(gains.argmax(), gains.shape)))
            for bands in _PAIR_BANDS:
                first, second = (self._search.grouped(name, bands, _PAIR_LEVELS) for name in names)
                yield Grouping(names, pd.factorize(first * (second.max() + 1) + second)[0])


def members(codes: np.ndarray) -> sparse.csr_array:
    """(N, groups): 1 where a subject is in a group."""
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))


def residuals(design: sparse.csr_array, outputs: np.ndarray) -> np.ndarray:
    """What a least-squares fit on `design` (N, columns) leaves of `outputs` (N, size)."""
    return outputs - design @ _coefficients(design, outputs)


def folds_of(patients: np.ndarray, strata: np.ndarray) -> list[np.ndarray]:
    """Masks (N,) of up to five folds that keep a patient's rows together. Both arguments are codes (N,)."""
    first_rows = np.unique(patients, return_index=True)[1]
    order = np.lexsort((np.random.default_rng(0).random(len(first_rows)), strata[first_rows]))
    folds = (np.argsort(order) % _FOLDS)[patients]
    return [folds == fold for fold in np.unique(folds)]


def held_out(design: sparse.csr_array, outputs: np.ndarray, folds: Sequence[np.ndarray]) -> np.ndarray:
    """`outputs` (N, size) as `design` predicts them, each fold from a fit on the others."""
    predicted, mean = np.zeros(outputs.shape), outputs.mean(0)
    for fold in folds:
        predicted[fold] = design[fold] @ _coefficients(design[~fold], outputs[~fold] - mean)
    return predicted + mean


def _coefficients(design: sparse.csr_array, outputs: np.ndarray) -> np.ndarray:
    # The small ridge only chooses among equally good fits, since groupings overlap.
    normal = design.T @ design + 1e-4 * sparse.eye_array(design.shape[1])
    return splu(normal.tocsc()).solve(design.T @ outputs)


def _gain(grouping: Grouping, rest: np.ndarray, tried: int) -> float:
    """How much more of `rest` (N, size) the groups explain than the best of `tried` groupings would by chance."""
    counts = np.bincount(grouping.codes)
    explained = sum((np.bincount(grouping.codes, column) ** 2 / counts).sum() for column in rest.T)
    return float(explained - _by_chance(grouping.freedom * rest.shape[1], tried))


def _by_chance(freedom: Any, tried: int) -> Any:
    return chdtri(np.maximum(freedom, 1), _FALSE_FINDS / tried)
