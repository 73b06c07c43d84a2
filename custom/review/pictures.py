"""A scan as the page draws it: its grey values, its outlines, which way is up, and where the stack cuts it."""

from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from contourpy import contour_generator
from scipy.ndimage import uniform_filter1d

from custom.data.outlines import slices_last
from custom.files import read_npz
from custom.heart.long_axes.crossing import normal_of
from custom.heart.redrawing import ENCLOSED
from custom.heart.structures import LONG_AXES, LV, RV
from custom.heart.view import View
from custom.results.mask_files import read_ours, scan_file
from custom.results.outlined import Outlined

LEVELS = 4095  # the grey value that stands for twice the default window's top
_RIGHT, _ANTERIOR, _SUPERIOR = np.eye(3)
# Which ways of the patient point to the picture's right and top: in a sagittal, a coronal and an axial plane.
_RADIOLOGICAL = [(-_ANTERIOR, _SUPERIOR), (-_RIGHT, _SUPERIOR), (-_RIGHT, _ANTERIOR)]
_FROM_APEX = (-_RIGHT - _ANTERIOR, _SUPERIOR + 0.3 * _ANTERIOR)
_TURNS = [np.diag(signs)[order] for order in ([0, 1], [1, 0]) for signs in product((1, -1), repeat=2)]
_HEART_MARGIN_MM = 25


class Pictures:
    """A scan's grey values. Its file is read when the first frame is asked for."""

    def __init__(self, folder: Path, scan: Outlined) -> None:
        self._folder, self._scan = folder, scan
        self.whole = scan_file(folder, scan.stem).is_file()

    @cached_property
    def _cine(self) -> np.ndarray:
        """(X, Y, Z, T), slices last. A folder without the scan has its preview, which shows the heart alone."""
        scan, preview = self._scan, self._folder / f"{self._scan.stem}_preview.npz"
        if self.whole:
            return slices_last(read_ours(scan_file(self._folder, scan.stem), scan.voxels.shape)[0], scan.image)
        cine: Any = np.zeros(scan.masks.shape, np.uint8)
        if "cine" in (arrays := read_npz(preview) if preview.is_file() else {}):
            (x, _, step), (y, _, _) = arrays["box"]
            part: Any = arrays["cine"].repeat(step, 0).repeat(step, 1)
            place = cine[x : x + len(part), y : y + part.shape[1]]
            place[:] = part[: len(place), : place.shape[1]]
        return cine

    @cached_property
    def _window(self) -> tuple[float, float]:
        """The darkest and the brightest value about the heart."""
        (x, y), (width, height) = heart_box(self._scan.as_view()).astype(int)
        low, high = np.percentile(self._cine[x : x + width + 1, y : y + height + 1, :, 0], [0.5, 99.7]).tolist()
        return low, low + (1.08 * (high - low) or 1)

    def frame(self, frame: int) -> bytes:
        """Little-endian uint16 up to `LEVELS`, slice by slice and row by row."""
        low, high = self._window
        grey = (self._cine[..., frame].astype(np.float32) - low) * (LEVELS / 2 / (high - low))
        return np.nan_to_num(grey).clip(0, LEVELS).astype("<u2").tobytes("F")


def outlines(stack: np.ndarray) -> list[dict[str, list[list[float]]]]:
    """For each slice of labels (X, Y, Z), each structure's closed lines as x, y, x, y, ... in pixels."""
    slices = []
    for plane in np.moveaxis(stack, 2, 0):
        present = np.flatnonzero(np.bincount(plane.ravel("K")))
        names = [name for name, labels in ENCLOSED.items() if labels[0] in present]
        slices.append({name: _lines(np.isin(plane, ENCLOSED[name])) for name in names})
    return slices


def _lines(region: np.ndarray) -> list[list[float]]:
    x, y = (np.flatnonzero(region.any(axis)) for axis in (1, 0))
    part = np.pad(region[x[0] : x[-1] + 1, y[0] : y[-1] + 1], 1).T.astype(float)
    lines: Any = contour_generator(z=part, line_type="Separate").lines(0.5)
    smooth = (uniform_filter1d(line[:-1], 5 if len(line) > 24 else 1, axis=0, mode="wrap") for line in lines)
    return [(line + np.array([x[0], y[0]]) - 1).round(1).ravel().tolist() for line in smooth]


def heart_box(view: View) -> np.ndarray:
    """The first corner and the size, in pixels, of the part of the slices that shows the heart."""
    inside, shape = np.argwhere(view.masks[..., 0].any(2)), np.array(view.masks.shape[:2])
    if not len(inside):
        return np.array([[0, 0], shape - 1])
    margin = _HEART_MARGIN_MM / np.array(view.spacing[:2])
    first, last = (inside.min(0) - margin).clip(0), np.minimum(inside.max(0) + margin, shape - 1)
    return np.array([first, last - first])


def orientation(view: View) -> dict[str, Any]:
    """`turn` (2, 2) takes pixels to mm across and down the screen. `letters` name its right, top, left and bottom.

    A short axis is seen from the apex, a 4ch as an axial plane, and another long axis as the nearest plane. A scan
    without a true position has no letters, and is only turned, so that its RV lies on the left.
    """
    axes, letters = view.affine[:3, :2] / view.spacing[:2], []
    if view.hand:
        plane = 2 if view.kind == "4ch" else np.abs(normal_of(view)).argmax()
        right, up = _RADIOLOGICAL[plane] if view.kind in LONG_AXES else _FROM_APEX
        turn = max(_TURNS, key=lambda turn: right @ axes @ turn[0] - up @ axes @ turn[1])
        letters = [_letters(sign * axes @ turn[row]) for row, sign in ((0, 1), (1, -1), (0, -1), (1, 1))]
    else:
        lv, rv = (np.argwhere(view.masks[..., 0] == label)[:, :2] for label in (LV, RV))
        leftward = lv.mean(0) - rv.mean(0) if len(lv) and len(rv) and view.kind not in LONG_AXES else np.array([1, 0])
        turn = max((turn for turn in _TURNS if np.linalg.det(turn) > 0), key=lambda turn: turn[0] @ leftward)
    return {"turn": turn * view.spacing[:2], "letters": letters}


def _letters(direction: np.ndarray) -> str:
    """As "R/A" for a direction that points to the right, and less so to the front. "RA" would read as an atrium."""
    leading = [axis for axis in np.argsort(-np.abs(direction))[:2] if abs(direction[axis]) > 0.3]
    return "/".join(("LPI", "RAS")[int(direction[axis] > 0)][axis] for axis in leading)


def slice_lines(plane: View, stack: View) -> list[list[float]]:
    """For each of the stack's slices, the (a, b, c) for which a·x + b·y + c is a pixel's distance from it in mm."""
    normal = normal_of(stack)
    if not (plane.hand and stack.hand) or abs(normal @ normal_of(plane)) > 0.95:
        return []
    origins = stack.affine[:3, 3] + np.arange(stack.masks.shape[2])[:, None] * stack.affine[:3, 2]
    return [[*normal @ plane.affine[:3, :2], normal @ (plane.affine[:3, 3] - origin)] for origin in origins]
