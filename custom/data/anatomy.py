"""What short-axis labels (X, Y, Z) or (X, Y, Z, T), slices along Z, say: a heart or none, and which way up."""

import numpy as np
from scipy import ndimage

from custom.data.dicom.views import TOWARDS_APEX
from custom.data.image import Image
from custom.data.masks import STRUCTURES
from custom.data.outlines import slices_last, wall_share

RV, MYOCARDIUM, LV = (STRUCTURES[name] for name in ("rv", "myocardium", "lv"))
CLOSED = 0.9  # of the LV's rim is myocardium, where the ring counts as whole


def around_heart(masks: np.ndarray) -> np.ndarray:
    """The labels cut to the heart in the plane, with an empty pixel on each side."""
    filled = masks.any(axis=tuple(range(2, masks.ndim)))
    box = next(iter(ndimage.find_objects(filled.view(np.uint8))), (slice(0, 1), slice(0, 1)))
    return np.pad(masks[box], [(1, 1), (1, 1), *[(0, 0)] * (masks.ndim - 2)])


def ring_shares(masks: np.ndarray) -> np.ndarray:
    """For each slice (Z,) or (Z, T), the share of the LV's rim that is myocardium; NaN without an LV."""
    planes = around_heart(masks)
    planes = planes.reshape(*planes.shape[:2], -1)
    return wall_share(planes == LV, planes == MYOCARDIUM).reshape(masks.shape[2:])


def shows_heart(masks: np.ndarray) -> bool:
    """Whether much of the LV lies in closed rings of myocardium.

    A segmenter draws patches on anything, a brain or a long-axis view too, but it seldom closes a ring around them.
    """
    areas = np.count_nonzero(masks == LV, axis=(0, 1))
    return bool(areas[ring_shares(masks) >= CLOSED].sum() > 0.3 * areas.sum())


def apex_first(masks: np.ndarray) -> bool | None:
    """Whether the slices run from apex to base, or None if the heart tapers towards neither end."""
    areas = np.count_nonzero(masks, axis=(0, 1)).reshape(masks.shape[2], -1)
    areas = areas[:, areas.sum(0).argmax()]  # the fullest frame; the base leaves its slices in systole
    if np.count_nonzero(areas) < 2:
        return None
    # The skew of the heart along the stack, which a speck beyond either end hardly moves.
    places = np.arange(len(areas)) - np.average(np.arange(len(areas)), weights=areas)
    skew = np.average(places**3, weights=areas) / np.average(places**2, weights=areas) ** 1.5
    return bool(skew < 0) if abs(skew) > 0.05 else None


def handedness(image: Image) -> int | None:
    """The true sign of the grid with its slices last, or None for a straight one, which converters make up."""
    axes = (image.affine[:3, :3] / image.spacing)[:, slices_last(np.arange(3), image)]
    return int(np.sign(np.linalg.det(axes))) if image.placed and np.abs(axes).max(0).min() < 0.9999 else None


def is_long_axis(image: Image, masks: np.ndarray) -> bool:
    """Whether a scan is one plane along the heart, or a cine of one where short-axis weights find no round LV."""
    planes = slices_last(image.array, image)
    slices, frames = planes.shape[2:]
    if slices > 1 and not (frames == 1 and _loops(planes[..., 0])):
        return False
    normal = image.affine[:3, image.slice_axis] / image.spacing[image.slice_axis] * (-1, -1, 1)  # in LPS
    if handedness(image) and abs(normal @ TOWARDS_APEX) < 0.5:
        return True
    if slices * frames < 3:
        return False
    if not shows_heart(masks):
        return True
    cavities = (masks == LV).reshape(*masks.shape[:2], -1)
    points = np.argwhere(cavities[..., cavities.sum((0, 1)).argmax()]) * slices_last(image.spacing, image)[:2]
    narrow, wide = np.linalg.eigvalsh(np.cov(points.T, ddof=0))
    return bool(wide > 1.7**2 * narrow)


def _loops(planes: np.ndarray) -> bool:
    """Whether the third axis is time: its last picture is more like the first than its middle one is."""
    first, middle, last = (planes[..., index].ravel() for index in (0, planes.shape[2] * 2 // 5, -1))
    return planes.shape[2] >= 8 and np.std(last - first) < min(np.std(middle - first), 0.3 * np.std(first))
