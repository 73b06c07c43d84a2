"""The LV's wall in the 16 AHA segments, and its strain, from the contours of short-axis labels that run from the base.

Angles are in the plane of the array, from X towards Y. Thickness is measured within the slices, as workstations do.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from custom.heart.shapes import CLOSED, ring_shares
from custom.heart.structures import LV, MYOCARDIUM, RV

_SIX = ("anterior", "anteroseptal", "inferoseptal", "inferior", "inferolateral", "anterolateral")
_FOUR = ("anterior", "septal", "inferior", "lateral")
SEGMENTS = tuple(
    f"{level} {side}" for level, sides in (("basal", _SIX), ("mid", _SIX), ("apical", _FOUR)) for side in sides
)
SMALLEST_CAVITY = 0.1  # of the LV's largest area; beyond it lies the apical cap, which slices only graze
_RAYS, _STEP_MM = 72, 0.5
_TURNS = (np.arange(_RAYS) + 0.5) * 2 * np.pi / _RAYS  # from the middle of the anterior wall, through the septum
_SEPTUM_GAP_MM = 4  # between the epicardium and an RV that lies against it
_LEAST_TWIST = np.radians(5)


class Wall(NamedTuple):
    """One frame's wall; NaN unless three slices have a closed ring."""

    thickness: np.ndarray  # (16,) mm
    circumference: np.ndarray  # (3,) mm of the basal, mid and apical mid-wall line


def ray_angles(mask: np.ndarray, spacing: Sequence[float], hand: int | None = None) -> np.ndarray | None:
    """The directions of `_TURNS` in labels (X, Y, Z), or None if the RV touches the LV nowhere.

    The septum's middle lies midway between the RV's insertion points. Which of them is the anterior one follows from
    the grid's `hand`. Without it, the RV's shape tells.
    """
    septum, bulks = 0j, []
    for plane in np.moveaxis(mask, 2, 0):
        if (plane == LV).any() and (plane == RV).any():
            offsets = (np.argwhere(plane == RV) - np.argwhere(plane == LV).mean(0)) * spacing[:2] @ [1, 1j]
            radii, (wall, rv) = _rays(plane, spacing, _TURNS, (MYOCARDIUM, RV))
            outer = np.where(wall > 0.5, radii, -np.inf).max(1)
            against = np.where(rv > 0.5, radii, np.inf).min(1) < outer + _SEPTUM_GAP_MM
            septum += np.exp(1j * _TURNS[against]).sum()
            bulks.append(offsets)
    if not septum:
        return None
    hand = hand or _hand_of_rv([np.angle(offsets / septum) for offsets in bulks])
    return np.angle(septum) + hand * (_TURNS - np.pi / 2)


def _hand_of_rv(angles: Sequence[np.ndarray]) -> int:
    """Guess the grid's `hand` from the angles of the RV's pixels in each slice.

    The RV's bulk lies towards the inferior wall, and more so away from the base.
    """
    sizes, means = np.array([len(pixels) for pixels in angles]), [pixels.mean() for pixels in angles]
    middles = [np.percentile(pixels, [1, 99]).mean() for pixels in angles]
    lean = np.average(np.subtract(means, middles), weights=sizes)
    twist = np.polyfit(np.linspace(0, 1, len(means)), means, 1, w=sizes**0.5)[0] if len(means) > 2 else 0
    return 1 if twist + 3 * lean > _LEAST_TWIST else -1  # in doubt, as scanners store them: seen from the apex


def measure_wall(mask: np.ndarray, spacing: Sequence[float], angles: np.ndarray) -> Wall:
    """The wall in labels (X, Y, Z). Its levels are thirds of this frame's cavity, so they descend with the base."""
    areas = np.append(np.count_nonzero(mask == LV, axis=(0, 1)), 0)
    least, ringed = SMALLEST_CAVITY * areas.max(), np.append(ring_shares(mask) >= CLOSED, False)
    whole = np.flatnonzero(ringed & (areas > least))
    if len(whole) < 3:
        return Wall(np.full(len(SEGMENTS), np.nan), np.full(3, np.nan))
    # The levels end between two slices, and are sampled evenly, so that it matters little where the slices lie.
    first, last = whole[0], np.flatnonzero(areas > least)[-1]
    end = last + (areas[last] - least) / (areas[last] - areas[last + 1])
    depths = first - 0.5 + (np.arange(30) + 0.5) / 30 * (end - first + 0.5)
    slices = [*whole, last + 1] if ringed[last + 1] else whole
    shares = np.transpose([np.interp(depths, slices, one).reshape(3, -1).mean(1) for one in np.eye(len(slices))])
    thickness, circumference = zip(*(_ring(mask[..., z], spacing, angles) for z in slices), strict=True)
    sectors = [
        np.roll(rays, _RAYS // count // 2).reshape(count, -1).mean(1)
        for rays, count in zip(shares @ thickness, (6, 6, 4), strict=True)
    ]
    return Wall(np.concatenate(sectors), shares @ circumference)


def strains(ed: Wall, es: Wall) -> tuple[float, float]:
    """Global circumferential and radial strain in percent: the change of mean mid-wall length and thickness."""
    around, across = es.circumference.sum() / ed.circumference.sum(), es.thickness.sum() / ed.thickness.sum()
    return 100 * float(around - 1), 100 * float(across - 1)


def sector_thickness(plane: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """The mm (8,) of one slice's closed ring, in sectors that are placed by the picture's axes."""
    return _ring(plane, spacing, _TURNS)[0].reshape(8, -1).mean(1)


def _rays(
    plane: np.ndarray, spacing: Sequence[float], angles: np.ndarray, labels: Sequence[int]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Distances (R,) from the LV's centre, and each label's share (rays, R) of the points there."""
    centre = np.argwhere(plane == LV).mean(0)
    reach = np.linalg.norm((np.argwhere(plane >= MYOCARDIUM) - centre) * spacing[:2], axis=1).max()
    radii = np.arange(_STEP_MM / 2, reach + 2 * _SEPTUM_GAP_MM, _STEP_MM)
    directions = np.array([np.cos(angles) / spacing[0], np.sin(angles) / spacing[1]])
    points = centre[:, None, None] + directions[..., None] * radii
    return radii, [ndimage.map_coordinates((plane == label).astype(np.float32), points, order=1) for label in labels]


def _ring(plane: np.ndarray, spacing: Sequence[float], angles: np.ndarray) -> tuple[np.ndarray, float]:
    """A slice's thickness (rays,) across the wall, and the length of its mid-wall line."""
    radii, (cavity, wall) = _rays(plane, spacing, angles, (LV, MYOCARDIUM))
    # From the outermost blood, so that papillary muscles count as cavity however they were drawn.
    inner = np.where(cavity > 0.5, radii, 0).max(1) + _STEP_MM / 2
    along = (wall * (radii > inner[:, None] - max(spacing[:2]))).sum(1) * _STEP_MM
    middle = ndimage.gaussian_filter1d(inner + along / 2, 2, mode="wrap")  # without the pixels' steps
    speed = np.hypot(middle, (np.roll(middle, -1) - np.roll(middle, 1)) * _RAYS / (4 * np.pi))
    return along * middle / speed, float(speed.mean() * 2 * np.pi)
