"""One scan's masks, and where and when they lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from custom.heart.direction import TOWARDS_APEX, apex_first, true_normal
from custom.heart.shapes import shows_heart, volume_curves
from custom.heart.structures import LV


@dataclass(frozen=True)
class View:
    """What measuring needs of an outlined scan."""

    masks: np.ndarray  # uint8 (X, Y, Z, T), with the slices along Z and the values of `STRUCTURES`
    affine: np.ndarray  # (4, 4), from those indices to RAS millimetres
    kind: str | None = None  # "sax", "2ch", "3ch" or "4ch". One that nothing states is measured as a short axis.
    name: str = "sax"  # the scan's stem
    placed: bool = True  # False where the file gives voxel sizes but no believable position
    frame_seconds: float | None = None
    beat_seconds: float | None = None  # between R waves, where the scanner has noted it
    phase: str | None = None  # "ED" or "ES", for a frame that is stored by itself
    frames: tuple[float, ...] = ()  # which of the cine's frames `masks` holds, if not all. NaN is unknown.
    corrected: tuple[int, ...] = ()  # which of the frames in `masks` the reader has changed
    likeness: Sequence[Sequence[float]] = ()  # the `slice_likeness` of the pictures, if it is known
    drafted: Sequence[Sequence[int]] = ()  # the `voxel_counts` of the model's masks, if they are known

    @cached_property
    def curves(self) -> dict[str, np.ndarray]:
        """Each structure's millilitres (T,)."""
        return volume_curves(self.masks, self.spacing)

    @property
    def spacing(self) -> list[float]:
        """Millimetres between voxel centres along X, Y and Z."""
        return np.linalg.norm(self.affine[:3, :3], axis=0).tolist()

    @property
    def hand(self) -> int | None:
        """1 if the axes are right-handed in the patient, and -1 if left-handed.

        None if the file does not tell: a heart's planes are oblique, so straight axes were made up by a converter.
        """
        axes = self.affine[:3, :3] / self.spacing
        return int(np.sign(np.linalg.det(axes))) if self.placed and np.abs(axes).max(0).min() < 0.9999 else None

    def apex_first(self, frames: list[int] | slice = slice(None)) -> bool:
        """Whether the slices run from apex to base, judged on these frames."""
        return apex_first(self.masks[..., frames], true_normal(self.affine[:3, 2]) if self.placed else None)

    def is_long_axis(self, pictures: np.ndarray) -> bool:
        """Whether the scan (X, Y, Z, T) is a plane along the heart, or a cine of one with no round LV in its masks."""
        slices, frames = pictures.shape[2:]
        if slices > 1 and not (frames == 1 and _loops(pictures[..., 0])):
            return False
        if self.hand and abs(self.affine[:3, 2] @ TOWARDS_APEX) < 0.5 * self.spacing[2]:
            return True
        if slices * frames < 3:
            return False
        if not shows_heart(self.masks):
            return True
        cavities = (self.masks == LV).reshape(*self.masks.shape[:2], -1)
        points = np.argwhere(cavities[..., cavities.sum((0, 1)).argmax()]) * self.spacing[:2]
        narrow, wide = np.linalg.eigvalsh(np.cov(points.T, ddof=0))
        return bool(wide > 1.7**2 * narrow)


def _loops(planes: np.ndarray) -> bool:
    """Whether the third axis is time: its last picture is more like the first than its middle one is."""
    first, middle, last = (planes[..., index].ravel() for index in (0, planes.shape[2] * 2 // 5, -1))
    return planes.shape[2] >= 8 and np.std(last - first) < min(np.std(middle - first), 0.3 * np.std(first))
