"""Finds the axis of a matrix that holds the regions, and matches those to the regions of a trained model."""

import logging
import re
from collections.abc import Sequence

import numpy as np

from custom.data.matrices import Matrix, read_matrix
from custom.errors import InputError

_LEAST_SHARE = 0.8  # of the model's regions; a file with fewer has another atlas

logger = logging.getLogger(__name__)


def read_regions(path: str) -> Matrix:
    """A connectome or a time series, without a column or row that only counts."""
    matrix = read_matrix(path)
    values, rows, columns, _ = matrix
    if 1 in values.shape:
        sides = (1 + np.sqrt(1 + 8 * values.size)) / 2, np.sqrt(values.size)
        if regions := next((int(side) for side in sides if side == int(side)), 0):
            raise InputError(
                f"{path} is a vector of {values.size} values, as of the edges among {regions} regions. It does not say "
                "whether they run by rows or by columns, or which triangle they fill. Save the square matrix."
            )
        raise InputError(f"{path} is a vector of {values.size} values. Give a time series or a connectome of regions.")
    if is_connectome(values):
        return matrix
    down, across = ~_counts(values.T), ~_counts(values)
    rows, columns = (
        list(map(str, np.array(names)[kept])) if names else None for names, kept in ((rows, down), (columns, across))
    )
    return matrix._replace(values=values[down][:, across], rows=rows, columns=columns)


def _counts(values: np.ndarray) -> np.ndarray:
    """Whether each column rises in even steps, as no signal does. Only a few columns can be counters."""
    steps = np.diff(values, axis=0)
    even = (steps > 0).all(0) & (np.ptp(steps, axis=0) <= 0.05 * steps.mean(0)) if len(values) > 7 else steps[0] * 0 > 0
    return even & (even.sum() <= min(3, len(even) / 3))


def is_connectome(values: np.ndarray) -> bool:
    """Square, and symmetric, triangular or without self-connections, as no time series is."""
    if values.shape[0] != values.shape[1]:
        return False
    values = np.nan_to_num(values, posinf=0, neginf=0)
    triangular = not (np.triu(values, 1).any() and np.tril(values, -1).any())
    return triangular or np.allclose(values, values.T, rtol=1e-3, atol=0) or not values.diagonal().any()


def runs_down(values: np.ndarray) -> bool:
    """Whether time evidently runs down the rows: a BOLD signal changes little from one frame to the next."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    values = values - values.mean(0) - values.mean(1, keepdims=True) + values.mean()
    down, across = ((one[1:] * one[:-1]).sum() / (np.square(one).sum() or 1) for one in (values, values.T))
    return bool(down > max(across, 0) + 0.15)


def only_count(names: Sequence[str]) -> bool:
    """Whether names such as 0, 1, 2 or V1, V2, V3 say no more than their places."""
    parts = [re.fullmatch(r"(\D*)(\d+)", name) for name in names]
    found = [(part[1], int(part[2]) - place) for place, part in enumerate(parts) if part]
    return len(found) == len(names) and len(set(found)) == 1 and found[0][1] in (0, 1)


def region_places(path: str, found: Sequence[str] | None, wanted: Sequence[str] | None) -> np.ndarray | None:
    """Where each of the model's regions lies in a file, or -1; None if the names leave only the order to go by."""
    if not found or not wanted or list(found) == list(wanted):
        return None
    given, model = ([re.sub(r"[\W_]+", "", name.casefold()) for name in names] for names in (found, wanted))
    counted = only_count(found), only_count(wanted)
    if all(counted) or (any(counted) and not set(given) & set(model)):
        return None
    if unknown := [name for name, key in zip(found, given, strict=True) if key not in model]:
        raise InputError(
            f"{path} has the region {unknown[0]!r}, which the model has not. Use one atlas for all subjects."
        )
    if len(set(given)) < len(given) or len(set(model)) < len(model):
        if given == model:
            return None
        raise InputError(f"{path} has its regions in another order, and their names repeat. Give each its own name.")
    if len(given) < _LEAST_SHARE * len(model):
        raise InputError(
            f"{path} has {len(given)} of the model's {len(model)} regions. Use one atlas for all subjects."
        )
    places = {key: place for place, key in enumerate(given)}
    if absent := [name for name, key in zip(wanted, model, strict=True) if key not in places]:
        logger.warning("%s lacks the regions %s, which get no edges.", path, ", ".join(absent))
    return np.array([places.get(key, -1) for key in model])


def in_places(values: np.ndarray, places: np.ndarray | None) -> np.ndarray:
    """The columns in the model's order; NaN for one that is absent."""
    return values if places is None else np.where(places >= 0, values[:, places], np.nan)
