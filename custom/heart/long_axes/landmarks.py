"""The hinges of the valves and the apex, from one frame's labels (X, Y).

A point is a complex number: millimetres along X, plus i times millimetres along Y, from the first pixel's centre.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from contourpy import contour_generator
from scipy import ndimage
from scipy.spatial import KDTree

from custom.heart.structures import LA, LV, MYOCARDIUM, RA, RV

_STEP_MM = 0.5  # between the points of an outline
_SMOOTH_MM = 3.0  # along an outline, so that the pixels' steps add nothing to its length
_SLIP_MM = 4.0  # so short a break in what borders an outline is a slip of the pen


class Ventricle(NamedTuple):
    """The LV in one frame."""

    hinges: np.ndarray  # (2,) of the mitral valve
    apex: complex
    wall_mm: float  # the length of the wall's middle line, from the base round the apex to the base
    walled: float  # the share of the cavity's rim, the valves aside, which has myocardium behind it

    @property
    def base(self) -> complex:
        return complex(self.hinges.mean())

    @property
    def length(self) -> float:
        return abs(self.apex - self.base)

    @property
    def axis(self) -> complex:
        """The unit vector toward the apex."""
        return (self.apex - self.base) / self.length


def points_of(region: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    rows, columns = np.nonzero(region)
    return rows * spacing[0] + 1j * columns * spacing[1]


def labels_at(mask: np.ndarray, points: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """The nearest pixels' labels, and 0 beyond the picture."""
    places = [points.real / spacing[0], points.imag / spacing[1]]
    return ndimage.map_coordinates(mask, places, order=0, mode="grid-constant")


def heart_pose(mask: np.ndarray, spacing: Sequence[float]) -> tuple[complex, complex] | None:
    """The heart's middle, and the unit vector from where the LV's wall is open toward the apex, if it is open."""
    cavity = mask == LV
    rim = ndimage.binary_dilation(cavity) & ~cavity
    opening = rim & (mask == LA) if (rim & (mask == LA)).any() else rim & (mask != MYOCARDIUM)
    if not opening.any():
        return None
    way = points_of(cavity | (mask == MYOCARDIUM), spacing).mean() - points_of(opening, spacing).mean()
    axis = np.exp(1j * np.angle(way))
    heart = points_of(mask > 0, spacing) / axis
    return complex(heart.real.min() + heart.real.max(), heart.imag.min() + heart.imag.max()) / 2 * axis, axis


def outline_of(region: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Evenly spaced points, anticlockwise around the largest piece of a bool (X, Y); none if it is a mere speck."""
    if not region.any():
        return np.empty(0, complex)
    (box,) = ndimage.find_objects(region.view(np.uint8))
    soft = ndimage.gaussian_filter(np.pad(region[box], 3).astype(float), 0.6)
    lines = [np.asarray(line) for line in contour_generator(z=soft.T).lines(0.5)]
    if not lines:
        return np.empty(0, complex)
    line = np.add(max(lines, key=len), [box[0].start - 3, box[1].start - 3]) * spacing[:2] @ [1, 1j]
    way = np.cumsum(np.abs(np.diff(line, prepend=line[0])))
    even = np.interp(np.arange(0, way[-1], _STEP_MM), way, line)
    return even if (even.conj() * np.roll(even, -1)).imag.sum() > 0 else even[::-1]


def _borders(mask: np.ndarray, outline: np.ndarray, label: int, spacing: Sequence[float], gap: int = 0) -> np.ndarray:
    """Which points of an outline have `label` just outside them, or beyond a `gap` of so many millimetres."""
    along = np.roll(outline, -4) - np.roll(outline, 4)
    out = -1j * along / (np.abs(along) + 1e-9)
    depths = np.array([max(spacing[:2]) / 2, max(spacing[:2]), *range(3, gap + 1, 2)])
    return (labels_at(mask, outline + out * depths[:, None], spacing) == label).any(0)


def _longest_run(marked: np.ndarray) -> np.ndarray:
    """The indices, in order, of the longest marked stretch of a closed outline. None if all or nothing is marked."""
    marked = ndimage.median_filter(marked.view(np.uint8), 2 * round(_SLIP_MM / _STEP_MM) + 1, mode="wrap") > 0
    if marked.all() or not marked.any():
        return np.empty(0, int)
    order = np.roll(np.arange(len(marked)), -marked.argmin())
    runs = ndimage.label(marked[order])[0]
    return order[runs == np.bincount(runs)[1:].argmax() + 1]


def _smoothed(line: np.ndarray) -> np.ndarray:
    reach = min(round(3 * _SMOOTH_MM / _STEP_MM), len(line) - 1)
    # Continued through its ends, the line keeps them where they are.
    padded = np.pad(line, reach, "reflect", reflect_type="odd")
    return ndimage.gaussian_filter1d(padded, _SMOOTH_MM / _STEP_MM)[reach:-reach]


def find_ventricle(mask: np.ndarray, spacing: Sequence[float], outflow: bool = False) -> Ventricle | None:
    """None unless the LV has a wall that is open at one end.

    The mitral valve is where the LV meets the left atrium, or without one where its wall is open. With `outflow`, as
    in a 3ch, the wall ends at the aortic valve.
    """
    outline = outline_of(mask == LV, spacing)
    if len(outline) < 40:
        return None
    walled = _borders(mask, outline, MYOCARDIUM, spacing)
    opening, valve = _longest_run(~walled), _longest_run(_borders(mask, outline, LA, spacing))
    if not len(opening):
        return None
    if 2 * len(valve) < len(opening) and not (outflow and len(valve)):  # the atrium lies against little of the base
        valve = opening
    base = opening if outflow else valve
    rest = np.arange(base[-1], base[-1] + len(outline) - len(base) + 2) % len(outline)
    wall = outline[rest]
    lining, epicardium = _smoothed(wall), outline_of(np.isin(mask, (LV, MYOCARDIUM)), spacing)
    thickness = KDTree(epicardium[:, None].view(float)).query(lining[:, None].view(float))[0]
    along = np.gradient(_smoothed(lining))
    middle = _smoothed(lining - 1j * along / (np.abs(along) + 1e-9) * thickness / 2)
    hinges = outline[valve[[0, -1]]]
    distance = np.abs(wall - hinges.mean())
    # Of the whole tip, since which of its points lies furthest is chance.
    tip = np.average(wall, weights=np.exp(distance - distance.max())) - hinges.mean()
    apex = complex(hinges.mean() + tip / abs(tip) * distance.max())
    return Ventricle(hinges, apex, float(np.abs(np.diff(middle)).sum()), float(walled[rest].mean()))


def tricuspid_hinges(mask: np.ndarray, spacing: Sequence[float], ventricle: Ventricle) -> np.ndarray | None:
    """The septal and then the lateral one: the ends of where the RV meets the right atrium.

    Without that atrium, they are the corners of the RV's base.
    """
    outline = outline_of(mask == RV, spacing)
    if len(outline) < 40:
        return None
    if (mask == RA).any():
        valve = _longest_run(_borders(mask, outline, RA, spacing, gap=11))
    else:
        along = np.roll(outline, -6) - np.roll(outline, 6)
        facing = (-1j * along / (np.abs(along) + 1e-9) / ventricle.axis).real
        valve = _longest_run((facing < -0.6) & ~_borders(mask, outline, MYOCARDIUM, spacing))
    if not len(valve):
        return None
    ends = outline[valve[[0, -1]]]
    return ends[np.argsort(np.abs(ends - ventricle.base))]


def atrial_length(mask: np.ndarray, spacing: Sequence[float], ventricle: Ventricle) -> float:
    """From the middle of the mitral hinges, through the left atrium's centre, to its roof; NaN without an atrium."""
    outline = outline_of(mask == LA, spacing)
    if len(outline) < 40:
        return np.nan
    up = points_of(mask == LA, spacing).mean() - ventricle.base
    places = (outline - ventricle.base) / up * abs(up)
    roof = places.real[(np.abs(places.imag) < 2) & (places.real > abs(up))]
    return float(roof[roof > roof.max() - 4].mean()) if len(roof) else np.nan
