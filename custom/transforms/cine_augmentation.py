"""Random changes to a subject's clips, each view by itself, in one resampling for all frames."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from monai.transforms import RandomizableTransform
from torch import Tensor
from torch.nn import functional


@cache
def _pixel_centres(height: int, width: int) -> np.ndarray:
    """(H * W, 3): each pixel's x, y and 1, in `grid_sample`'s coordinates."""
    x, y = np.meshgrid(*((2 * np.arange(length) + 1) / length - 1 for length in (width, height)))
    return np.stack([x, y, np.ones_like(x)], axis=2, dtype=np.float32).reshape(-1, 3)


@cache
def _ramps(length: int) -> np.ndarray:
    """(length, 3): interpolates between values at the start, the middle and the end."""
    return (1 - np.abs(np.linspace(0, 2, length)[:, None] - np.arange(3))).clip(min=0).astype(np.float32)


class RandCined(RandomizableTransform):
    """Augment `image` (V, H, W, T), in [0, 1]. Absent views stay all zero, and are false in `present` (V,).

    Every argument is the limit of a uniform draw: `degrees` of rotation, `shift` as a share of the image, and the
    logarithms of `scale`, of a `stretch` along each axis, of `gamma` and of a smooth `bias` field; `noise` is a
    standard deviation. Keep `scale` small, since the size of a heart is a sign of disease.
    """

    def __init__(
        self,
        degrees: float = 45.0,
        shift: float = 0.1,
        scale: float = 0.03,
        stretch: float = 0.0,
        mirror: bool = False,
        gamma: float = 0.35,
        bias: float = 0.2,
        noise: float = 0.0,
    ) -> None:
        super().__init__()
        self.degrees, self.shift, self.scale, self.stretch, self.mirror = degrees, shift, scale, stretch, mirror
        self.gamma, self.bias, self.noise = gamma, bias, noise

    def _within(self, limit: float, *shape: int) -> np.ndarray:
        return self.R.uniform(-limit, limit, shape).astype(np.float32)

    def _move(self, planes: Tensor) -> Tensor:
        """Turn, shift and scale (N, C, H, W), all channels alike."""
        count, _, height, width = planes.shape
        angle = np.radians(self._within(self.degrees, count))
        zoom = np.exp(self._within(self.scale, count, 1, 1) + self._within(self.stretch, count, 1, 2))
        if self.mirror:
            zoom[:, 0, 0] *= self.R.choice([-1, 1], count)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]).transpose(2, 0, 1)
        # Grid coordinates run from -1 to 1 on both axes, which would shear an image that is not square.
        linear = turn * zoom * np.array([[1, height / width], [width / height, 1]])
        matrix = np.concatenate([linear, self._within(2 * self.shift, count, 2, 1)], axis=2).astype(np.float32)
        grid = torch.from_numpy(_pixel_centres(height, width) @ matrix.transpose(0, 2, 1))
        return functional.grid_sample(planes, grid.view(count, height, width, 2), align_corners=False)

    def _relight(self, planes: Tensor, present: Tensor) -> Tensor:
        """Gamma, a smooth coil field and noise on (N, C, H, W); zero where `present` (N,) is false."""
        count, _, height, width = planes.shape
        keep = present.float()[:, None, None, None]
        gamma = torch.from_numpy(np.exp(self._within(self.gamma, count, 1, 1, 1)))
        field = _ramps(height) @ np.exp(self._within(self.bias, count, 1, 3, 3)) @ _ramps(width).T
        # Several times faster than pow.
        planes = planes.clamp(min=1e-6).log_().mul_(gamma).exp_().mul_(keep * torch.from_numpy(field))
        if self.noise:
            generator = torch.Generator().manual_seed(int(self.R.randint(2**31)))
            level = torch.from_numpy(self._within(self.noise, count, 1, 1, 1))
            planes.addcmul_(torch.randn(planes.shape, generator=generator), keep * level)
        return planes

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = data["image"]
        present = image.flatten(1).amax(dim=1) > 0
        clips = self._relight(self._move(image.movedim(3, 1)), present)
        return {**data, "image": clips.movedim(1, 3), "present": present}
