"""Simple facts about short-axis labels (X, Y, Z) or (X, Y, Z, T), with the slices along Z."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from custom.heart.structures import LV, MYOCARDIUM, VENTRICLES

CLOSED = 0.9  # of the LV's rim is myocardium, where the ring counts as whole
_IN_PLANE = ndimage.generate_binary_structure(2, 1)[..., None]


def around_heart(masks: np.ndarray) -> np.ndarray:
    """The labels cut to the heart in the plane, with an empty pixel on each side."""
    filled = masks.any(axis=tuple(range(2, masks.ndim)))
    box = next(iter(ndimage.find_objects(filled.view(np.uint8))), (slice(0, 1), slice(0, 1)))
    return np.pad(masks[box], [(1, 1), (1, 1), *[(0, 0)] * (masks.ndim - 2)])


def wall_share(cavity: np.ndarray, wall: np.ndarray) -> np.ndarray:
    """In each slice of two bool (X, Y, Z), the share of the pixels around `cavity` that are `wall`, or NaN."""
    rim = ndimage.binary_dilation(cavity, _IN_PLANE) & ~cavity
    with np.errstate(invalid="ignore"):
        return (rim & wall).sum((0, 1)) / rim.sum((0, 1))


def ring_shares(masks: np.ndarray) -> np.ndarray:
    """For each slice (Z,) or (Z, T), the share of the LV's rim that is myocardium; NaN without an LV."""
    planes = around_heart(masks)
    planes = planes.reshape(*planes.shape[:2], -1)
    return wall_share(planes == LV, planes == MYOCARDIUM).reshape(masks.shape[2:])


def lv_width(masks: np.ndarray, spacing: Sequence[float]) -> float:
    """The diameter of a disc as large as the LV with its wall, where that is largest."""
    pixels = np.count_nonzero((masks == LV) | (masks == MYOCARDIUM), axis=(0, 1)).max()
    return 2 * math.sqrt(pixels * spacing[0] * spacing[1] / math.pi)


def lv_length(mask: np.ndarray, spacing: Sequence[float]) -> float:
    """In labels (X, Y, Z), the length of a cylinder with the volume and the `lv_width` of the LV and its wall."""
    areas = np.count_nonzero((mask == LV) | (mask == MYOCARDIUM), axis=(0, 1))
    return float(areas.sum() / areas.max() * spacing[2])


def shows_heart(masks: np.ndarray) -> bool:
    """Whether much of the LV lies in closed rings of myocardium.

    A segmenter draws patches on anything, a brain or a long-axis view too, but it seldom closes a ring around them.
    """
    areas = np.count_nonzero(masks == LV, axis=(0, 1))
    return bool(areas[ring_shares(masks) >= CLOSED].sum() > 0.3 * areas.sum())


def volume_curves(masks: np.ndarray, spacing: Sequence[float]) -> dict[str, np.ndarray]:
    """Each structure's millilitres (T,) in labels (X, Y, Z, T), by summing slices; `spacing` is centre to centre."""
    voxel_ml = math.prod(map(float, spacing)) / 1000
    masks = around_heart(masks)
    return {name: np.count_nonzero(masks == label, axis=(0, 1, 2)) * voxel_ml for name, label in VENTRICLES.items()}


def extreme_frames(masks: np.ndarray) -> dict[str, int]:
    """End-diastole and end-systole: the frames of labels (X, Y, Z, T) with the largest and the smallest LV."""
    curve = np.count_nonzero(around_heart(masks) == LV, axis=(0, 1, 2))
    # A frame where the LV was missed is a failure, not the strongest contraction.
    found = np.where(curve > 0, curve, np.inf) if np.count_nonzero(curve) > 1 else curve
    return {"ED": int(curve.argmax()), "ES": int(found.argmin())}
