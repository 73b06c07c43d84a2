"""A scan in memory, and the limits on its size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from custom.errors import InputError

MAX_VOXELS = 2_000_000_000  # a 20-minute multiband fMRI run has half as many
MAX_FRAME_VOXELS = 2**29  # a head at 0.3 mm has half as many
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Image:
    """Voxels and their place in the patient."""

    array: np.ndarray  # float32 (X, Y, Z, T), in the file's voxel order
    affine: np.ndarray  # (4, 4), from voxel indices to RAS millimetres
    frame_seconds: float | None = None
    name: str = "image"  # for messages
    placed: bool = True  # False where the file gives voxel sizes but no believable position
    header: Any = None  # a NIfTI file's own, which `write_like` copies
    stored_affine: np.ndarray | None = None  # the file's own, where the user has given another voxel size
    sized: bool = True  # False where the header gives no pixel size, and 1 mm stands in
    beat_seconds: float | None = None  # between R waves, where the scanner has noted it
    time_third: bool = False  # the file stores one slice over time as (X, Y, T)

    @property
    def spacing(self) -> np.ndarray:
        """Millimetres between voxel centres along the three axes."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def slice_axis(self) -> int:
        """The axis across the slices: one of length 1, else one much coarser than the others, else the third."""
        if 1 in self.array.shape[:3]:
            return max(axis for axis in range(3) if self.array.shape[axis] == 1)
        return int(np.argmax(self.spacing)) if self.spacing.max() > 1.5 * np.median(self.spacing) else 2


def check_size(name: str, shape: Sequence[int]) -> None:
    """Refuse a header's claim before anything is allocated for it."""
    text = " x ".join(map(str, shape))
    if min(shape, default=0) < 1:
        raise InputError(f"{name} holds no voxels: its header says {text}. Export it again.")
    if math.prod(map(int, shape)) > MAX_VOXELS:
        raise InputError(f"{name} has {text} voxels, over the limit of {MAX_VOXELS:,}. Crop or resample it.")


def check_memory(name: str, shape: Sequence[int], stored_bytes: int) -> None:
    """Refuse to read what will not fit: each voxel as it is stored, as float32, and as a flag."""
    if math.prod(shape[:3]) > MAX_FRAME_VOXELS:
        raise InputError(
            f"{name} is too large: it has {' x '.join(map(str, shape[:3]))} voxels, over the limit of "
            f"{MAX_FRAME_VOXELS:,} a frame. Crop or resample it."
        )
    needed = math.prod(shape) * (stored_bytes + 5)
    if needed < 2**28:
        return
    free = psutil.virtual_memory().available
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        free = min(free, int(limit))
    try:
        np.empty(needed, np.uint8)  # touches no page, but meets a limit on the process
    except MemoryError:
        free = 0
    if needed > free:
        raise InputError(
            f"{name} is too large for the free memory: its {' x '.join(map(str, shape))} voxels need "
            f"{needed / 2**30:.1f} GB. Crop or resample it, or use a larger machine."
        )
