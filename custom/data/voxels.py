"""The voxel size of a heart's scan: whether its header has lost it, and the one that the user gives instead."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import voxel_sizes

from custom.data.dicom.pixels import states_size
from custom.data.formats import open_volume
from custom.data.image import Image
from custom.data.subject import Scan, files_of, is_dicom
from custom.errors import InputError

_EXAMPLE = "1.4x1.4x10"


def parse_voxel_size(value: Any) -> list[float]:
    """Millimetres in plane and, for a stack, between slices: from a list, or from text such as `1,4 x 1,4 x 10 mm`."""
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value).lower().replace("mm", " ")
    words = re.split(r",?[\sx×*;/\\]+", text.strip(" ()[]"))
    words = [word.replace(",", ".") for word in words] if len(words) > 1 else words[0].split(",")
    with suppress(ValueError):
        sizes = [float(word) for word in words]
        # In 1.4 x 10 the second number is no pixel's side.
        if (len(sizes) == 3 or (len(sizes) == 2 and max(sizes) < 2 * min(sizes))) and all(0 < s < 100 for s in sizes):
            return sizes
    raise InputError(f"voxel_size is {value!r}. Give the millimetres along the scan's three axes, as in {_EXAMPLE}.")


def amend_header(scan: Scan, **facts: Any) -> None:
    """Have a scan read with these keys of `FileSource`, in place of what its header says."""
    source: Any = scan["source"] if isinstance(scan["source"], dict) else {"files": [scan["source"]]}
    scan["source"] = source | facts


def has_own_size(scan: Scan, doubting: bool) -> bool:
    """Whether a scan's row or header gives a voxel size that can be believed. No voxels are read.

    When `doubting`, pixels of just 1 mm are not believed either.
    """
    source: Any = scan["source"]
    if isinstance(source, dict) and ("voxel_size" in source or source.get("axis") == 2):
        return True
    if is_dicom(source):
        return states_size(source)
    try:
        stored = open_volume(Path(files_of(source)[0]))
    except InputError:  # listed when it is read
        return True
    doubtful = doubting and np.allclose(voxel_sizes(stored.affine)[:2], 1)
    return not (doubtful or _is_overlong(stored.shape, stored.affine) or is_lost(stored.shape, stored.affine))


def require_voxel_size(image: Image) -> Image:
    """Return `image`, or refuse it if no scan of a heart has its voxel size, on which all measurements rest."""
    shape, step = image.array.shape, image.spacing[2]
    if image.stored_affine is not None:
        return image
    if not image.sized:
        raise InputError(f"{image.name} has no pixel size in its header. Give it, as in --voxel_size {_EXAMPLE}.")
    lost = is_lost(shape, image.affine)
    if min(shape[2:]) > 1 and (lost or _is_overlong(shape, image.affine)) and _has_time_third(image):
        raise InputError(
            f"{image.name} seems to be stored as (x, y, time, slice): {shape[3]} slices of {shape[2]} frames, not "
            f"{shape[2]} slices {step:.3g} mm apart. Save it as (x, y, slice, time); if it is so, give --voxel_size."
        )
    if lost:
        raise InputError(
            f"{image.name} has lost its voxel size or its unit: no scan of a heart has voxels of "
            f"{' x '.join(f'{size:g}' for size in image.spacing.round(5))} mm. "
            f"Give the true size, as in --voxel_size {_EXAMPLE}, or in a column voxel_size."
        )
    return image


def _is_overlong(shape: Sequence[int], affine: np.ndarray) -> bool:
    """Whether a stack is longer than any chest, as when its header has milliseconds for the distance of slices."""
    return shape[2] * voxel_sizes(affine)[2] > 400


def is_lost(shape: Sequence[int], affine: np.ndarray) -> bool:
    """Whether no scan of a heart has this voxel size."""
    spacing = voxel_sizes(affine)
    if spacing.min() < 0.02 or np.median(spacing) > 20:  # in another unit
        return True
    if 1 in shape[:3]:  # a single slice needs no thickness, but one with true pixels of just 1 mm has it
        return np.allclose(spacing, 1, atol=1e-4)
    # Slices as thin as pixels belong to a whole-heart volume, which has many.
    return spacing.max() < min(2.5, 2 * spacing.min()) and min(shape[:3] * spacing) < 64


def _has_time_third(image: Image) -> bool:
    """Whether the third axis is time. Successive frames are far more alike than neighbouring slices."""
    sample = image.array[::4, ::4]
    return bool(np.abs(np.diff(sample, axis=2)).mean() < 0.7 * np.abs(np.diff(sample, axis=3)).mean())
