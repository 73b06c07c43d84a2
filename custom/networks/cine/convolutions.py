"""Convolutions on maps laid out as (B, C, Z, H, W).

Z is short, and convolutions are fastest along a long last axis: with Z first and the channels adjacent in memory, a
training step takes half the time. Weights and sizes keep the order (H, W, Z) of the images and of CineMA's files.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.networks.cine.patches import Triple


def z_first(volume: Tensor) -> Tensor:
    """(B, C, H, W, Z) to (B, C, Z, H, W), channels adjacent in memory. Nothing is copied if they already are."""
    return volume.movedim(4, 2).contiguous(memory_format=torch.channels_last_3d)


def z_last(volume: Tensor) -> Tensor:
    return volume.movedim(2, 4)


def _rolled(sizes: tuple) -> tuple:
    return sizes[2], sizes[0], sizes[1]


class Conv(nn.Conv3d):
    """A padded convolution of one size on every axis, or on H and W alone if `flat`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        size: int,
        flat: bool = False,
        stride: Triple = (1, 1, 1),
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        kernel = (size, size, 1 if flat else size)
        padding = (size // 2, size // 2, kernel[2] // 2)
        super().__init__(in_channels, out_channels, kernel, stride, padding, groups=groups, bias=bias)

    def forward(self, volume: Tensor) -> Tensor:
        stride, padding = _rolled(self.stride), _rolled(tuple(self.padding))
        # Spelled out, since with one input channel `contiguous` can't tell the two layouts apart.
        weight = self.weight.permute(0, 4, 2, 3, 1).clone(memory_format=torch.contiguous_format).movedim(4, 1)
        return functional.conv3d(volume, weight, self.bias, stride, padding, groups=self.groups)


class Upsample(nn.ConvTranspose3d):
    """Doubles H and W."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, (2, 2, 1), (2, 2, 1))

    def forward(self, volume: Tensor, output_size: list[int] | None = None) -> Tensor:
        return functional.conv_transpose3d(volume, z_first(self.weight), self.bias, (1, 2, 2))


class ConvNormRelu(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, flat: bool, stride: Triple = (1, 1, 1)) -> None:
        super().__init__()
        self.conv = Conv(in_channels, out_channels, 3, flat, stride, bias=False)
        self.norm = nn.BatchNorm3d(out_channels)

    def forward(self, volume: Tensor) -> Tensor:
        return functional.relu(self.norm(self.conv(volume)), inplace=True)
