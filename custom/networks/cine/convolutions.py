"""Convolutions on maps laid out as (B, C, Z, H, W).

Z is short, and convolutions are fastest along a long last axis: with Z first and the channels adjacent in memory, a
training step takes half the time. Weights and sizes keep the order (H, W, Z) of the images and of CineMA's files.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.networks.cine.patches import Triple
from custom.networks.fused import onednn_type


def z_first(volume: Tensor) -> Tensor:
    """(B, C, H, W, Z) to (B, C, Z, H, W), channels adjacent in memory. Nothing is copied if they already are."""
    return volume.movedim(4, 2).contiguous(memory_format=torch.channels_last_3d)


def z_last(volume: Tensor) -> Tensor:
    return volume.movedim(2, 4)


def _rolled(sizes: tuple) -> tuple:
    return sizes[2], sizes[0], sizes[1]


def conv3d(volume: Tensor, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """torch's `conv3d`, avoiding its wrong gradients in a CPU's mixed precision on a map shallower than the kernel."""
    if not (volume.is_cpu and torch.is_autocast_enabled("cpu") and volume.shape[2] < weight.shape[2]):
        return functional.conv3d(volume, weight, *args, **kwargs)
    with torch.autocast("cpu", enabled=False):
        return functional.conv3d(volume.float(), weight, *args, **kwargs).to(torch.get_autocast_dtype("cpu"))


class _MendedConv3d(nn.Conv3d):
    def forward(self, volume: Tensor) -> Tensor:
        return conv3d(volume, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


def mend_convolutions(network: nn.Module) -> None:
    """Make every `nn.Conv3d` in a network use this module's `conv3d`."""
    for module in network.modules():
        if type(module) is nn.Conv3d:
            module.__class__ = _MendedConv3d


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
        return self._convolve(volume, _rolled(tuple(self.padding)))

    def over_bands(self, bands: Iterable[Tensor]) -> Iterator[Tensor]:
        """Convolve a map that is given as bands of rows, and return the same bands. Only for size 3 and no stride."""
        depth, _, across = _rolled(tuple(self.padding))
        above = None
        for band, following in pairwise(chain(bands, [None])):
            assert band is not None
            edge = torch.zeros_like(band[:, :, :, :1])
            rows = [edge if above is None else above, band, edge if following is None else following[:, :, :, :1]]
            yield self._convolve(torch.cat([part.movedim(1, 4) for part in rows], 2).movedim(4, 1), (depth, 0, across))
            above = band[:, :, :, -1:]

    def _convolve(self, volume: Tensor, padding: tuple) -> Tensor:
        # Spelled out, since with one input channel `contiguous` can't tell the two layouts apart.
        weight = self.weight.permute(0, 4, 2, 3, 1).clone(memory_format=torch.contiguous_format).movedim(4, 1)
        stride = _rolled(self.stride)
        if onednn_type(volume) == torch.float32:  # left to choose, torch unfolds one narrow map, at a quarter the speed
            return torch.mkldnn_convolution(volume, weight, self.bias, padding, stride, (1, 1, 1), self.groups)
        return conv3d(volume, weight, self.bias, stride, padding, groups=self.groups)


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
