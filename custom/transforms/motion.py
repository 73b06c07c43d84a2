"""Finding the heart in a cine by its motion."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import Crop, Cropd
from scipy import ndimage

from custom.errors import InputError


def motion_map(cine: Any) -> np.ndarray:
    """The mean absolute difference between successive frames: (..., T) to (...), zero for a single frame."""
    frames = np.asarray(cine.cpu() if isinstance(cine, torch.Tensor) else cine, dtype=np.float32)
    return np.abs(np.diff(frames, axis=-1)).sum(axis=-1) / max(frames.shape[-1] - 1, 1)


def pixel_size(image: Any) -> np.ndarray:
    """Millimetres along H and W; 1 for an array without an affine."""
    return np.linalg.norm(np.asarray(image.affine)[:-1, :2], axis=0) if isinstance(image, MetaTensor) else np.ones(2)


class TemporalDifferenceCropd(Cropd):
    """Crop cines (C, H, W, T) to the largest region that moves in `source_key`, over all its channels. Invertible.

    With only the first four arguments this is MoViD's published rule, which is loose on a whole image and cuts the
    heart on one that is already cropped. The further ones prevent both. Millimetres come from the source's affine.

    Args:
        percentile: pixels whose motion is above this percentile count as moving.
        padding: each side of the region's box grows by this share of the box's extent.
        smoothing_mm: the standard deviation of a Gaussian that joins the walls into one region.
        peak_fraction: replaces `percentile` by a level this far from the median motion to the greatest, which does
            not depend on how much of the image the heart fills.
        size_mm: replaces `padding`: the box is this large, centred on the region and pushed back inside the image.
    """

    def __init__(
        self,
        keys: KeysCollection,
        source_key: str,
        percentile: float = 85,
        padding: float = 0.15,
        *,
        smoothing_mm: float = 0.0,
        peak_fraction: float | None = None,
        size_mm: float | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, Crop(), allow_missing_keys)
        if not 0 <= percentile < 100 or padding < 0:
            raise InputError(f"The crop needs 0 <= percentile < 100 and padding >= 0, not {percentile} and {padding}.")
        self.source_key, self.percentile, self.padding = source_key, percentile, padding
        self.smoothing_mm, self.peak_fraction, self.size_mm = smoothing_mm, peak_fraction, size_mm

    def box(self, cine: Any) -> tuple[slice, slice]:
        """The rows and columns that are kept."""
        if cine.ndim != 4:
            raise InputError(f"{self.source_key} has shape {tuple(cine.shape)}, but a cine is (C, H, W, T).")
        spacing = pixel_size(cine)
        region = self._region(motion_map(cine).mean(axis=0), spacing)
        if region is None:
            warnings.warn("Nothing moves in this cine, so its whole field of view is kept.", stacklevel=2)
            return slice(0, cine.shape[1]), slice(0, cine.shape[2])
        rows, columns = map(self._widen, region, cine.shape[1:3], spacing)
        return rows, columns

    def _region(self, motion: np.ndarray, spacing: np.ndarray) -> tuple[slice, ...] | None:
        if self.smoothing_mm:
            motion = ndimage.gaussian_filter(motion, self.smoothing_mm / spacing, mode="constant")
        if self.peak_fraction is None:
            moving = motion > np.percentile(motion, self.percentile)
        else:
            moving = motion > np.median(motion) + self.peak_fraction * (motion.max() - np.median(motion))
        components, count = ndimage.label(moving, np.ones((3, 3)))
        return ndimage.find_objects(components)[np.bincount(components[moving]).argmax() - 1] if count else None

    def _widen(self, region: slice, length: int, spacing: float) -> slice:
        if self.size_mm is None:
            margin = round(self.padding * (region.stop - region.start))
            return slice(max(region.start - margin, 0), min(region.stop + margin, length))
        size = min(max(round(self.size_mm / spacing), 1), length)
        start = min(max((region.start + region.stop - size) // 2, 0), length - size)
        return slice(start, start + size)

    def __call__(self, data: Mapping[Hashable, Any], lazy: bool | None = None) -> dict[Hashable, Any]:
        cropped = dict(data)
        box = self.box(cropped[self.source_key])
        for key in self.key_iterator(cropped):
            cropped[key] = self.cropper(cropped[key], slices=box, lazy=False)
        return cropped
