"""The cine encoder under a UNet's decoder."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.errors import InputError
from custom.networks.cine.convolutions import Conv, ConvNormRelu, Upsample, z_first, z_last
from custom.networks.cine.encoder import CineEncoder, of_size
from custom.networks.cine.patches import PatchProjection
from custom.networks.cine.stems import CinemaStem, Stem
from custom.networks.cine.transformer import run_block
from custom.networks.fused import onednn_type

CHANNELS = {"tiny": (4, 8, 16, 16, 16), "small": (16, 32, 48, 64, 96), "base": (32, 64, 128, 256, 512)}
_BAND = 2_000_000  # values


class _ChannelNorm(nn.LayerNorm):
    def forward(self, volume: Tensor) -> Tensor:
        return super().forward(volume.movedim(1, 4)).movedim(4, 1)


class _Residual(nn.Module):
    """CineMA's decoder block."""

    def __init__(self, in_channels: int, out_channels: int, flat: bool, dropout: float = 0.0) -> None:
        super().__init__()
        self.norm1 = _ChannelNorm(in_channels, eps=1e-6)
        self.conv1 = Conv(in_channels, out_channels, 3, flat)
        self.norm2 = _ChannelNorm(out_channels, eps=1e-6)
        self.dropout = nn.Dropout(dropout)
        self.conv2 = Conv(out_channels, out_channels, 3, flat)
        self.shortcut = nn.Identity() if in_channels == out_channels else Conv(in_channels, out_channels, 1)

    def forward(self, volume: Tensor) -> Tensor:
        if onednn_type(volume) and not self.training:
            return self._in_bands(volume)
        inner = self.conv1(functional.gelu(self.norm1(volume)))
        return self.conv2(self.dropout(functional.gelu(self.norm2(inner)))) + self.shortcut(volume)

    def _in_bands(self, volume: Tensor) -> Tensor:
        """Run the block on a few rows at a time, since allocating a large tensor takes longer than computing it."""
        rows = max(_BAND // (volume[:, 0, :, 0].numel() * self.conv2.out_channels), 2)
        bands = volume.split(rows, dim=3)
        inner = self.conv1.over_bands(functional.gelu(self.norm1(band)) for band in bands)
        outer = self.conv2.over_bands(functional.gelu(self.norm2(band)) for band in inner)
        return torch.cat([made + self.shortcut(band) for made, band in zip(outer, bands, strict=True)], dim=3)


class _Level(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, blocks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.up = Upsample(in_channels, out_channels)
        self.conv = nn.Sequential(*blocks)

    def forward(self, volume: Tensor, skip: Tensor | None) -> Tensor:
        volume = self.up(volume)
        return self.conv(volume if skip is None else volume + skip)


class ConvUNetR(nn.Module):
    """Images (B, C, H, W, Z) to logits (B, classes, H, W, Z). H and W are multiples of 32; Z is slice depth, or 1.

    With CineMA's stem this is CineMA's segmenter. With another, the decoder has the same levels, made of lighter
    batch-norm convolutions.

    Args:
        channels: the decoder's widths at 1 (and 1/2), 1/4, 1/8, 1/16 and 1/32 of the size.
        dropout: inside the skip connections of CineMA's decoder.
        encoder: further arguments of `CineEncoder`.
    """

    def __init__(
        self,
        size: str = "small",
        image_size: Sequence[int] = (128, 128, 1),
        in_channels: int = 1,
        out_channels: int = 4,
        stem: str | Stem | None = None,
        *,
        channels: Sequence[int] | None = None,
        dropout: float = 0.1,
        checkpointing: bool = False,
        **encoder: Any,
    ) -> None:
        super().__init__()
        self.encoder = CineEncoder(
            size, image_size, in_channels, stem, z_stride=1, fuse=False, checkpointing=checkpointing, **encoder
        )
        _check_size(image_size)
        stem, width, flat = self.encoder.stem, self.encoder.width, self.encoder.flat
        cinema = isinstance(stem, CinemaStem)
        self.checkpointing = checkpointing and cinema  # recomputing a batch norm would count each batch twice
        full, *coarser = channels or of_size(CHANNELS, size)
        widths = [full, full, *coarser]  # at 1, 1/2, ... 1/32

        def block(before: int, after: int, dropout: float = 0.0) -> nn.Module:
            return _Residual(before, after, flat, dropout) if cinema else ConvNormRelu(before, after, flat)

        self.image_skip = block(in_channels, full, dropout)
        self.down = PatchProjection(width, width, (2, 2, 1))
        sources = [*stem.channels, width, width]
        self.skips = nn.ModuleList(
            block(before, after, dropout) for before, after in zip(sources, widths[-len(sources) :], strict=True)
        )
        self.levels = nn.ModuleList(
            _Level(before, after, [block(after, after) for _ in range(2 if cinema else 1)])
            for before, after in zip(widths[:0:-1], widths[-2::-1], strict=True)
        )
        self.head = Conv(full, out_channels, 1)

    def forward(self, image: Tensor) -> Tensor:
        _check_size(image.shape[2:])
        features = self.encoder(image)
        deepest = features.volume()
        sources = [*features.skips, deepest, self.down(deepest.movedim(1, 4)).movedim(4, 1)]
        *skips, volume = (block(z_first(source)) for block, source in zip(self.skips, sources, strict=True))
        missing = [None] * (len(self.levels) - 1 - len(skips))  # CineMA's stem has no map at 1/2
        for level, skip in zip(self.levels, [*skips[::-1], *missing, self.image_skip(z_first(image))], strict=True):
            volume = run_block(level, self.checkpointing, volume, skip)
        return z_last(self.head(volume))


def _check_size(size: Sequence[int]) -> None:
    height, width = int(size[0]), int(size[1])
    if height % 32 or width % 32:
        raise InputError(f"The image size {height} x {width} must be a multiple of 32 for segmentation.")
