"""Random changes to a subject's clips, each view by itself, in one resampling for all frames."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import RandomizableTransform
from torch import Tensor
from torch.nn import functional


class _RandPlanes(RandomizableTransform):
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
        matrix = np.concatenate([linear, self._within(2 * self.shift, count, 2, 1)], axis=2)
        grid = functional.affine_grid(torch.from_numpy(matrix).float(), list(planes.shape), align_corners=False)
        return functional.grid_sample(planes, grid, align_corners=False)

    def _relight(self, planes: Tensor) -> Tensor:
        """Gamma, a smooth coil field and noise on (N, C, H, W)."""
        count = len(planes)
        gamma = torch.from_numpy(np.exp(self._within(self.gamma, count, 1, 1, 1)))
        field = torch.from_numpy(np.exp(self._within(self.bias, count, 1, 3, 3)))
        field = functional.interpolate(field, planes.shape[2:], mode="bilinear", align_corners=True)
        planes = planes.clamp(min=1e-6).log_().mul_(gamma).exp_().mul_(field)  # several times faster than pow
        if self.noise:
            generator = torch.Generator().manual_seed(int(self.R.randint(2**31)))
            level = torch.from_numpy(self._within(self.noise, count, 1, 1, 1))
            planes.addcmul_(torch.randn(planes.shape, generator=generator), level)
        return planes


class RandCined(_RandPlanes):
    """Augment `image` (V, H, W, T), in [0, 1]. Absent views stay all zero.

    Every argument is the limit of a uniform draw: `degrees` of rotation, `shift` as a share of the image, and the
    logarithms of `scale`, of a `stretch` along each axis, of `gamma` and of a smooth `bias` field; `noise` is a
    standard deviation. Keep `scale` small, since the size of a heart is a sign of disease.
    """

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        clips = data["image"].movedim(3, 1)
        present = clips.flatten(1).amax(dim=1) > 0
        changed = torch.zeros(clips.shape)
        changed[present] = self._relight(self._move(clips[present]))
        return {**data, "image": changed.movedim(1, 3)}


class RandOutlined(_RandPlanes):
    """Append one outlined frame of each view to `image`, augmented as by `RandCined`; the targets come with it.

    Adds `mask` (V, 3, H, W), each structure's share of a pixel, and `sizes` (V, 6), the structures' extents in the
    fullest and the emptiest outlined frame; `has_mask` and `has_sizes` (V,) say where they count. Does nothing to a
    sample that was loaded without outlines.
    """

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if "_masks" not in data:
            return dict(data)
        views, height, width, _ = data["image"].shape
        planes, sizes = torch.zeros(views, 4, height, width), torch.zeros(views, 6)
        counts = torch.tensor([len(frames) for frames in data["_outlined"]])
        for view, (frames, masks) in enumerate(zip(data["_outlined"], data["_masks"], strict=True)):
            if len(frames):
                drawn, shares = self.R.randint(len(frames)), masks / 255
                planes[view, 0], planes[view, 1:] = frames[drawn], shares[drawn]
                sizes[view] = 5 * shares[[0, -1]].mean(dim=(2, 3)).sqrt().flatten() - 1  # about 0, give or take 0.3
        planes = self._move(planes)
        frames = self._relight(planes[:, :1]) * (counts > 0)[:, None, None, None]
        return {
            **data,
            "image": torch.cat([data["image"].movedim(3, 1), frames], dim=1).movedim(1, 3),
            "mask": planes[:, 1:],
            "has_mask": counts > 0,
            "sizes": sizes,
            "has_sizes": counts > 1,
        }
