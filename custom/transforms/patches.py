"""Training patches for segmentation, each drawn straight from its slice with a single interpolation."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from torch import Tensor
from torch.nn import functional

CLASSES = 4


@cache
def cubic_basis(knots: int, length: int) -> Tensor:
    """The matrix (knots, length) that interpolates between evenly spaced knots."""
    return functional.interpolate(torch.eye(knots)[None, None], (knots, length), mode="bicubic", align_corners=True)[
        0, 0
    ]


def smooth_field(random: np.random.RandomState, channels: int, knots: int, size: Sequence[int]) -> Tensor:
    """Smooth noise (channels, *size) with about unit spread."""
    coarse = torch.from_numpy(random.standard_normal((channels, knots, knots))).float()
    return cubic_basis(knots, size[0]).T @ coarse @ cubic_basis(knots, size[1])


def blur(planes: Tensor, sigma: Sequence[float]) -> Tensor:
    """Gaussian blur of (N, X, Y), with a width in pixels for each of the two axes."""
    for axis, width in zip((1, 2), sigma, strict=True):
        if width > 0:
            position = torch.arange(planes.shape[axis], device=planes.device)
            weights = (-0.5 * ((position[:, None] - position) / width) ** 2).clamp(min=-30).softmax(1)
            planes = weights @ planes if axis == 1 else planes @ weights.T
    return planes


class RandHeartPatchd(Randomizable, Transform):
    """Draw `image` (1, *patch_size) and its soft one-hot `target` (4, *patch_size) from a subject's outlined stacks.

    The patch has pixels of `spacing` mm and is turned by any angle, mirrored, scaled, stretched and warped. It lies
    near the heart, or with probability `anywhere` at any place. The slices at the base and apex, where a structure
    begins or ends, are drawn `end_weight` times as often as the others.

    With `context`, a patch of one slice has that many neighbours on either side as further channels, as `SliceUNet`
    takes them. They come in either order, and at times from twice as far or not at all, as in other people's stacks.
    """

    def __init__(
        self,
        patch_size: Sequence[int],
        spacing: float,
        scale: float = 1.3,
        stretch: float = 1.55,
        warp_mm: float = 2.5,
        shift_mm: float = 25.0,
        anywhere: float = 0.2,
        end_weight: float = 2.0,
        context: int = 0,
    ) -> None:
        self.patch_size, self.spacing = tuple(patch_size), spacing
        self.scale, self.stretch, self.warp_mm, self.shift_mm = scale, stretch, warp_mm, shift_mm
        self.anywhere, self.end_weight = anywhere, end_weight
        self.context = context if self.patch_size[2] == 1 else 0
        axes = [(torch.arange(length) - (length - 1) / 2) * spacing for length in self.patch_size[:2]]
        self.offsets = torch.stack(torch.meshgrid(*axes, indexing="ij"))

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        if "target" in data:  # a long axis has its patch already
            return dict(data)
        stacks = data["_outlined"]
        slices = np.array([len(stack["image"]) for stack in stacks])
        stack = stacks[self.R.choice(len(stacks), p=slices / slices.sum())]
        chosen = self._slices(stack["structures"])
        image, mask = stack["image"][chosen, None].float(), stack["mask"][chosen, None]
        planes = torch.cat([image, *(mask == label for label in range(1, CLASSES))], dim=1)
        grid = self._grid(stack)
        patch = functional.grid_sample(planes, grid.expand(len(planes), -1, -1, -1), align_corners=False)
        patch = functional.pad(patch.permute(1, 2, 3, 0), (0, self.patch_size[2] - len(planes)))
        target = torch.cat([(1 - patch[1:].sum(0, keepdim=True)).clamp(min=0), patch[1:]])
        if not self.context:
            return {**data, "image": patch[:1], "target": target}
        direction = (1 if self.R.rand() < 0.5 else -1) * (2 if self.R.rand() < 0.15 else 1)
        before, after = (self._beside(stack, chosen.start, step, grid) for step in (-direction, direction))
        return {**data, "image": torch.cat([before.flip(0), patch[:1], after]), "target": target}

    def _beside(self, stack: Mapping[str, Any], index: int, step: int, grid: Tensor) -> Tensor:
        """The slices (context, X, Y, 1) on one side, nearest first; black beyond the stack, which may be cut short."""
        planes = torch.zeros(self.context, *self.patch_size)
        for place in range(self.context):
            index += step
            if not 0 <= index < len(stack["image"]) or self.R.rand() < 0.1:
                break
            # Each slice has a breath-hold of its own.
            shift = self.R.normal(0, 1.5, 2) / np.multiply(stack["image"].shape[1:], stack["spacing"])
            moved = grid + torch.from_numpy(2 * shift).float().flip(0)
            plane = stack["image"][index, None, None].float()
            planes[place, ..., 0] = functional.grid_sample(plane, moved, align_corners=False)[0, 0]
        return planes

    def _slices(self, structures: Sequence[Sequence[bool]]) -> slice:
        """`structures` says which of them each slice holds."""
        depth = self.patch_size[2]
        if depth > 1:
            start = self.R.randint(max(len(structures) - depth, 0) + 1)
        else:
            changes = np.diff(structures, axis=0, prepend=False, append=False).max(1)
            weights = np.where(changes[:-1] | changes[1:], self.end_weight, 1.0)
            start = self.R.choice(len(structures), p=weights / weights.sum())
        return slice(start, start + depth)

    def _grid(self, stack: Mapping[str, Any]) -> Tensor:
        """Where each of the patch's pixels lies in the slice, as `grid_sample` counts."""
        extent = np.multiply(stack["image"].shape[1:], stack["spacing"])
        if self.R.rand() < self.anywhere:
            centre = self.R.uniform(0.1, 0.9, 2) * extent
        else:
            centre = stack["centre"] + self.R.triangular(-1, 0, 1, 2) * self.shift_mm
        # An obliquely planned stack shows the LV as an ellipse, whose long axis may point anywhere.
        aspect = self.stretch ** (self.R.triangular(-1, 0, 1) / 2)
        zoom = self.scale ** self.R.triangular(-1, 0, 1) * np.diag([self.R.choice([-1, 1]) * aspect, 1 / aspect])
        matrix = torch.from_numpy(2 * self._turn() @ zoom @ self._turn() / extent[:, None]).float().flip(0)
        middle = torch.from_numpy(2 * centre / extent - 1).float().flip(0)
        warp = smooth_field(self.R, 2, 6, self.patch_size[:2]) * self.R.uniform(0, self.warp_mm)
        points = torch.addmm(middle[:, None], matrix, (self.offsets + warp).flatten(1))
        return points.view_as(warp).movedim(0, -1)[None]

    def _turn(self) -> np.ndarray:
        angle = self.R.uniform(0, 2 * math.pi)
        return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


class RandScannerd(Randomizable, Transform):
    """Make `image` (C, X, Y, Z), scaled to about [0, 1], look as if from another scanner.

    Coil shading, gamma, a bent grey scale, blur or sharpening, noise, brightness and saturation, each at random;
    `strength` 0 leaves the image alone. A black slice stands for none, and stays black.
    """

    def __init__(self, strength: float = 1.0) -> None:
        self.strength = strength

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        if not self.strength:
            return dict(data)
        planes = data["image"].movedim(-1, 1).flatten(0, 1).clamp(min=0)
        present = planes.amax((1, 2), keepdim=True) > 0
        if self.R.rand() < 0.5:
            planes = planes * (smooth_field(self.R, 1, 3, planes.shape[1:]) * self._amount(0, 0.3)).exp()
        if self.R.rand() < 0.6:
            planes = planes ** math.exp(self._amount(-0.45, 0.45))
        if self.R.rand() < 0.3:
            waves = self.R.uniform(1, 3) * math.pi
            planes = planes + self._amount(-0.6, 0.6) * torch.sin(waves * planes) / waves
        sharpness = self.R.rand()
        if sharpness < 0.25:
            planes = blur(planes, [self._amount(0.3, 1.2), self._amount(0.3, 1.2)])
        elif sharpness < 0.4:
            planes = planes + self._amount(0.3, 1.2) * (planes - blur(planes, [1.0, 1.0]))
        if self.R.rand() < 0.3:
            planes = planes + torch.from_numpy(self.R.standard_normal(planes.shape)).float() * self._amount(0, 0.06)
        planes = planes.abs() * math.exp(self._amount(-0.4, 0.4))
        if self.R.rand() < 0.15:
            planes = planes.clamp(max=float(planes.max()) * math.exp(self._amount(-0.6, 0)))
        planes = (planes * present).unflatten(0, (len(data["image"]), -1))
        return {**data, "image": planes.movedim(1, -1)}

    def _amount(self, low: float, high: float) -> float:
        return self.R.uniform(low, high) * self.strength
