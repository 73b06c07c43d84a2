"""The one rule that tells a short-axis stack's base from its apex."""

from itertools import pairwise

import numpy as np
from scipy import ndimage

# Left, anterior and inferior, in RAS.
TOWARDS_APEX = np.array([-0.63, 0.58, -0.52]) / np.linalg.norm([0.63, 0.58, 0.52])
_CLEAR_SKEW, _CLEAR_TAPER = 0.05, 0.1
_STEP_MM = 3.5
_X, _Y = np.mgrid[-24:24, -24:24] * _STEP_MM


def apex_first(
    masks: np.ndarray | None = None,
    normal: np.ndarray | None = None,
    pictures: tuple[np.ndarray, np.ndarray] | None = None,
) -> bool:
    """Whether a stack's slices run from apex to base. The first of these that is given, and is clear, decides.

    Without any, the stack is taken to begin at the base, as is the custom.

    Args:
        masks: labels (X, Y, Z) or (X, Y, Z, T). A heart narrows towards its apex.
        normal: from one slice to the next in RAS, where the file's position is real. See `true_normal`.
        pictures: the cine (slices, H, W, T) and its pixel size, which show that narrowing less surely.
    """
    if masks is not None and abs(skew := _skew(masks)) > _CLEAR_SKEW:
        return skew < 0
    if normal is not None:
        return bool(normal @ TOWARDS_APEX < 0)
    return pictures is not None and len(pictures[0]) >= 3 and _taper(*pictures) < -_CLEAR_TAPER


def true_normal(step: np.ndarray) -> np.ndarray | None:
    """A step between slices as a unit vector. A short axis is oblique, so a straight one was made up by a converter."""
    normal = step / np.linalg.norm(step)
    return normal if np.abs(normal).max() < 0.99 else None


def _skew(masks: np.ndarray) -> float:
    """The skewness of the heart's areas along the stack: positive if the stack begins at the base."""
    areas = np.count_nonzero(masks, axis=(0, 1)).reshape(masks.shape[2], -1)
    areas = areas[:, areas.sum(0).argmax()]  # the fullest frame; the base leaves its slices in systole
    if np.count_nonzero(areas) < 2:
        return 0.0
    places = np.arange(len(areas)) - np.average(np.arange(len(areas)), weights=areas)
    return float(np.average(places**3, weights=areas) / np.average(places**2, weights=areas) ** 1.5)


def _taper(planes: np.ndarray, pixel_size: np.ndarray) -> float:
    """How clearly the heart in (slices, H, W, T) narrows along the stack: 1 or 2 from the base, negative from the apex.

    The main cue is the zoom between neighbouring slices, since a coil can make the apex the brightest end. The fading
    of blood is a lesser one, which helps where slices lie too far apart to be matched.
    """

    def blurred(maps: np.ndarray, millimetres: float) -> np.ndarray:
        return ndimage.gaussian_filter(maps, millimetres / pixel_size, mode="constant", axes=(-2, -1))

    brightest = planes.max(axis=3)
    motion, brightest = blurred(brightest - planes.min(axis=3), 2), blurred(brightest - planes.min(), 1.5)
    # The heart moves in most slices; bowel and flow artefacts move more, but in few.
    usual = blurred(np.sort(motion, axis=0)[: max(2, 3 * len(planes) // 4)].mean(axis=0), 15)
    if usual.max() <= np.median(usual):
        return 0.0
    row, column = np.unravel_index(usual.argmax(), usual.shape)

    def around_heart(maps: np.ndarray) -> np.ndarray:
        places = row + _X / pixel_size[0], column + _Y / pixel_size[1]
        return np.stack([ndimage.map_coordinates(plane, places, order=1, mode="nearest") for plane in maps])

    heart = around_heart((usual - np.median(usual))[None])[0].clip(min=0) * np.exp(-((np.hypot(_X, _Y) / 70) ** 4))
    brightest, motion = around_heart(brightest), around_heart(motion)
    motion = (motion - np.median(motion, axis=(1, 2), keepdims=True)).clip(min=0)
    edges = np.hypot(*np.gradient(brightest, axis=(1, 2)))
    blood, place = (brightest * heart**2).sum(axis=(1, 2)), np.linspace(1, -1, len(planes))
    zooms = [_shrinking(maps, heart, blur) for maps, blur in ((brightest, 1), (motion, 1), (edges, 1), (edges, 2))]
    return float(np.mean(zooms) + 1.25 * (place @ blood) / np.abs(place).sum() / blood.mean())


def _shrinking(maps: np.ndarray, weights: np.ndarray, blur: float) -> float:
    """The mean zoom from each of (slices, h, w) to the next, by least squares, allowing for a shift and a gain."""
    maps, weights = ndimage.gaussian_filter(np.sqrt(maps), blur, axes=(1, 2)), weights / weights.sum()
    maps -= (maps * weights).sum(axis=(1, 2), keepdims=True)
    maps /= np.sqrt((maps**2 * weights).sum(axis=(1, 2), keepdims=True)) + 1e-12
    zooms = []
    for first, second in pairwise(maps):
        down, across = np.gradient((first + second) / 2)
        terms = np.stack([(down * _X + across * _Y) / 50, down, across, first + second, np.ones_like(first)], axis=-1)
        fit = np.linalg.lstsq((terms * weights[..., None]).reshape(-1, 5), ((second - first) * weights).ravel())
        zooms.append(fit[0][0])
    return float(np.mean(zooms))
