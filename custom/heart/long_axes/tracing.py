"""One long-axis view's areas, lengths and landmarks over the beat."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from custom.heart.long_axes.landmarks import Ventricle, atrial_length, find_ventricle, tricuspid_hinges
from custom.heart.shapes import extreme_frames
from custom.heart.structures import STRUCTURES
from custom.heart.view import View

_NO_HINGES = np.full(2, complex(np.nan, np.nan))


@dataclass(frozen=True, eq=False)
class Trace:
    """Each array has a value for each frame, NaN where it was not found. Points are as in `landmarks`."""

    view: View
    ed: int
    es: int
    areas: dict[str, np.ndarray]  # mm², by the names in `STRUCTURES`
    mitral: np.ndarray  # (T, 2) hinges
    tricuspid: np.ndarray  # (T, 2): the septal hinge and the lateral one
    apex: np.ndarray
    wall_mm: np.ndarray  # the length of the wall's middle line, from hinge to hinge
    walled: np.ndarray  # the share of the cavity's rim, the valves aside, which has myocardium behind it
    atrium_mm: np.ndarray  # the left atrium's length

    @property
    def phases(self) -> list[int]:
        return [self.ed, self.es]

    @property
    def base(self) -> np.ndarray:
        return self.mitral.mean(1)

    @property
    def length(self) -> np.ndarray:
        """The LV's, from the middle of the mitral hinges to the apex."""
        return np.abs(self.apex - self.base)

    @property
    def strain(self) -> np.ndarray:
        """The change in the wall's length since end-diastole, in percent."""
        return 100 * (self.wall_mm / self.wall_mm[self.ed] - 1)

    def descent(self, point: np.ndarray) -> np.ndarray:
        """How many millimetres a point (T,) has come nearer to where the apex lay at end-diastole."""
        distance = np.abs(point - self.apex[self.ed])
        return distance[self.ed] - distance

    def in_space(self, points: np.ndarray) -> np.ndarray:
        """Points (...) of the picture in RAS millimetres (..., 3)."""
        affine, spacing = self.view.affine, self.view.spacing
        return np.stack([points.real / spacing[0], points.imag / spacing[1]], -1) @ affine[:3, :2].T + affine[:3, 3]


def trace_view(view: View, stated: Mapping[str, int]) -> Trace:
    """The phases are the `stated` ones, else the frames of the largest and the smallest LV. `view` has one slice."""
    spacing, frames = view.spacing, np.ascontiguousarray(np.moveaxis(view.masks[:, :, 0], 2, 0))
    found = (_landmarks(mask.tobytes(), mask.shape, mask.dtype, tuple(spacing), view.kind) for mask in frames)
    ventricles, tricuspid, atrium = zip(*found, strict=True)
    mitral, apex, wall_mm, walled = map(np.array, zip(*ventricles, strict=True))
    areas = {name: (frames == label).sum((1, 2)) * spacing[0] * spacing[1] for name, label in STRUCTURES.items()}
    phases = extreme_frames(view.masks) | {phase: frame for phase, frame in stated.items() if 0 <= frame < len(frames)}
    return Trace(
        view, phases["ED"], phases["ES"], areas, mitral, np.array(tricuspid), apex, wall_mm, walled, np.array(atrium)
    )


@lru_cache(maxsize=256)
def _landmarks(
    content: bytes, shape: tuple[int, ...], dtype: np.dtype, spacing: tuple[float, ...], kind: str | None
) -> tuple[Ventricle, np.ndarray, float]:
    """One frame's LV, tricuspid hinges and atrial length. They are kept, since a reader's step changes one frame."""
    mask = np.frombuffer(content, dtype).reshape(shape)
    if not (found := find_ventricle(mask, spacing, outflow=kind == "3ch")):
        return Ventricle(_NO_HINGES, _NO_HINGES[0], np.nan, np.nan), _NO_HINGES, np.nan
    hinges = tricuspid_hinges(mask, spacing, found) if kind == "4ch" else None
    return found, _NO_HINGES if hinges is None else hinges, atrial_length(mask, spacing, found)


def area_length_ml(first: np.ndarray, second: np.ndarray, length: np.ndarray) -> np.ndarray:
    """The volume of a chamber from its areas in two planes along it, and its length."""
    return 8 * first * second / (3 * np.pi * length) / 1000
