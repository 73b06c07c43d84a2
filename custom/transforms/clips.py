"""Bringing a cine (slices, H, W, T) to the intensity range and the grid that a network reads."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform
from torch import Tensor

from custom.errors import InputError
from custom.transforms.motion import motion_map, pixel_size

BLOOD = 0.8  # the level that bright blood is given


def resampling_weights(length: int, count: int, first: float, step: float) -> Tensor:
    """The matrix (count, length) that samples a line at `first + step * i`: linear, antialiased, zero outside."""
    positions = first + step * torch.arange(count, dtype=torch.float64)[:, None]
    weights = (1 - (positions - torch.arange(length)).abs() / max(step, 1.0)).clamp(min=0)
    inside = (positions >= -0.5) & (positions <= length - 0.5)
    return (inside * weights / weights.sum(dim=1, keepdim=True).clamp(min=1e-9)).float()


def resample_plane(array: Tensor, size: Sequence[int], first: Sequence[float], step: Sequence[float]) -> Tensor:
    """(..., H, W, T) to (..., *size, T); new pixel i lies at the old coordinate `first + step * i`."""
    rows, columns = map(resampling_weights, array.shape[-3:-1], size, first, step)
    return (rows @ array.float().movedim(-1, -3) @ columns.T).movedim(-3, -1)


def spread_frames(length: int, count: int) -> Tensor:
    """Pick `count` of `length` frames, evenly over the cycle. Interpolating instead would show a moving wall twice."""
    return (torch.arange(count) * length / count + 0.5).long() % length


class ScaleCined(MapTransform):
    """Scale each slice to [0, 1], so that moving blood is equally bright in all. `source_key` sets the scale.

    The brightest pixels of an image are usually fat near the coil, and differ far more between scans than blood does.
    """

    def __init__(self, keys: KeysCollection, source_key: str, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.source_key = source_key

    @staticmethod
    def _range(clip: np.ndarray) -> tuple[float, float]:
        motion, dark = motion_map(clip), np.percentile(clip, 0.5)
        blood = np.percentile(clip.max(axis=-1)[motion >= np.percentile(motion, 85)], 90)
        return dark, (blood - dark) / BLOOD or np.ptp(clip) or 1.0

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        scaled = dict(data)
        ranges = torch.tensor([self._range(np.asarray(clip)) for clip in data[self.source_key]], dtype=torch.float32)
        dark, width = ranges.T[:, :, None, None, None]
        for key in self.key_iterator(scaled):
            scaled[key] = ((scaled[key] - dark) / width).clamp(0, 1)
        return scaled


class ResampleCined(MapTransform):
    """Resample to `size` pixels of `spacing` millimetres about the centre, padding with zeros or cutting.

    Nothing is stretched to fit, since the size of a heart is a sign of disease.
    """

    def __init__(
        self, keys: KeysCollection, size: Sequence[int], spacing: float, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        if spacing <= 0:
            raise InputError(f"spacing is {spacing}: set it to the millimetres of a pixel, such as 2.5.")
        self.size, self.spacing = np.array(size[:2]), spacing

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        resampled = dict(data)
        for key in self.key_iterator(resampled):
            cine = resampled[key]
            step = self.spacing / pixel_size(cine)
            first = (np.array(cine.shape[1:3]) - 1 - step * (self.size - 1)) / 2
            to_old = torch.eye(4, dtype=torch.float64)
            to_old[:2, :2], to_old[:2, 3] = torch.from_numpy(np.diag(step)), torch.from_numpy(first)
            array = resample_plane(cine.as_tensor(), self.size.tolist(), first.tolist(), step.tolist())
            resampled[key] = MetaTensor(array, affine=cine.affine @ to_old)
        return resampled
