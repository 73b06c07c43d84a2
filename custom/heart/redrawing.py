"""A reader's corrections to labels: taking a slice in or out, and redrawing an outline with one stroke."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from skimage.draw import polygon2mask
from skimage.measure import find_contours

from custom.heart.structures import LA, LV, MYOCARDIUM, RA, RV

# The labels that each outline encloses. The myocardium's outline is the epicardium.
ENCLOSED = {"rv": (RV,), "myocardium": (MYOCARDIUM, LV), "lv": (LV,), "la": (LA,), "ra": (RA,)}
SIDES = {"lv": (MYOCARDIUM, LV), "rv": (RV,)}
_LOOP = 0.2  # a stroke whose ends are nearer than this share of its length is a whole outline


def without_side(plane: np.ndarray, side: str) -> np.ndarray:
    """A slice's labels (X, Y) without one ventricle. The LV goes with its wall."""
    return plane * ~np.isin(plane, SIDES[side])


def with_side(stack: np.ndarray, index: int, side: str, earlier: Sequence[np.ndarray]) -> np.ndarray | None:
    """One slice of labels (X, Y, Z) with a ventricle put in, or None if there is none to copy.

    It is copied from the first of the slice's `earlier` versions that has it, else from the nearest slice.
    """
    nearest = sorted(range(stack.shape[2]), key=lambda other: abs(other - index))
    plane, cavity = stack[:, :, index], SIDES[side][-1]
    for source in [*earlier, *(stack[:, :, other] for other in nearest)]:
        if (source == cavity).any():
            copied = np.isin(source, SIDES[side]) & ((side == "lv") | (plane == 0))
            return np.where(copied, source, without_side(plane, side))
    return None


def erased(plane: np.ndarray, stroke: np.ndarray) -> np.ndarray:
    """Labels (X, Y) with nothing left inside the `stroke` (N, 2)."""
    return plane * ~polygon2mask(plane.shape, stroke)


def redrawn(plane: np.ndarray, outline: str, stroke: np.ndarray) -> np.ndarray:
    """Labels (X, Y) after a `stroke` (N, 2), in pixels, along one of the outlines in `ENCLOSED`.

    A loop is the new outline. An open stroke takes the place of the part of the outline between its ends.
    """
    old = np.isin(plane, ENCLOSED[outline])
    length = np.linalg.norm(np.diff(stroke, axis=0), axis=1).sum()
    if old.any() and np.linalg.norm(stroke[0] - stroke[-1]) > _LOOP * length:
        new = _spliced(old, stroke)
    else:
        new = polygon2mask(plane.shape, stroke)
        if outline == "rv":  # its inflow and its outflow can lie apart in a basal slice
            pieces = ndimage.label(old)[0]
            new |= old & ~np.isin(pieces, pieces[new])
    result = plane.copy()
    if outline == "lv":
        result[old] = MYOCARDIUM if (plane == MYOCARDIUM).any() else 0
        result[new] = LV
    elif outline == "myocardium":
        result[old & ~new] = 0
        result[new & (plane != LV)] = MYOCARDIUM
    else:
        result[old] = 0
        result[new & ~np.isin(plane, SIDES["lv"])] = ENCLOSED[outline][0]
    return result


def _spliced(region: np.ndarray, stroke: np.ndarray) -> np.ndarray:
    """`region` with the stroke closed along its nearest outline, by the way round that changes it less."""
    pieces = ndimage.label(region)[0]
    inside = np.argwhere(region)
    distances = np.linalg.norm(inside[:, None] - stroke[[0, -1]], axis=2).sum(1)
    piece = pieces == pieces[*inside[distances.argmin()]]
    ring = max(find_contours(np.pad(piece, 1), 0.5), key=len)[:-1] - 1
    stroke = _trimmed(stroke, ring)
    first, last = (np.linalg.norm(ring - end, axis=1).argmin() for end in stroke[[0, -1]])
    ring, split = np.roll(ring, -last, axis=0), (first - last) % len(ring)
    ways = [
        polygon2mask(region.shape, np.concatenate([stroke, way])) for way in (ring[: split + 1], ring[split:][::-1])
    ]
    return min(ways, key=lambda way: np.count_nonzero(way != piece)) | (region & ~piece)


def _trimmed(stroke: np.ndarray, ring: np.ndarray) -> np.ndarray:
    """The stroke without the ends by which a hand overshoots the outline `ring`."""
    along = np.r_[0, np.linalg.norm(np.diff(stroke, axis=0), axis=1).cumsum()]
    even = np.stack([np.interp(np.linspace(0, along[-1], 400), along, axis) for axis in stroke.T], axis=1)
    distances = np.linalg.norm(even[:, None] - ring, axis=2).min(1)
    for _ in range(2):
        # An end that lies near the outline was probably meant to be on it, so less of it may go.
        first = min(np.flatnonzero(distances[: 190 if distances[0] > 4 else 100] < 1), default=0)
        even, distances = even[first:][::-1], distances[first:][::-1]
    return even
