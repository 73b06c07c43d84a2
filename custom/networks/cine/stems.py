"""The convolutional stems that lead an image into the transformer."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from custom.networks.cine.convolutions import Conv, ConvNormRelu, z_first
from custom.networks.cine.patches import PatchProjection, Selection, Triple
from custom.networks.cine.transformer import Mlp, run_block
from custom.networks.fused import Linear


class Stem(nn.Module):
    """What the encoder needs of a stem.

    `forward(image, selection)` takes (B, C, H, W, Z) and gives channels-last maps, fine to coarse, each cut down by
    `selection.pick`. They must not depend on the pixels of tokens outside the selection. `channels` and `strides`
    describe the maps; a token covers 2 x 2 x 1 voxels of the last.
    """

    channels: tuple[int, ...]
    strides: tuple[Triple, ...]


class _MixingBlock(nn.Module):
    def __init__(self, channels: int, flat: bool) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(channels, eps=1e-6)
        self.conv1 = Linear(channels, channels)
        self.dw_conv = Conv(channels, channels, 5, flat, groups=channels)
        self.conv2 = Linear(channels, channels)
        self.norm2 = nn.LayerNorm(channels, eps=1e-6)
        self.mlp = Mlp(channels)

    def forward(self, picked: Tensor, selection: Selection) -> Tensor:
        # Only the depthwise convolution needs the whole grid, on which hidden tokens are zero.
        whole = selection.spread(self.conv1(self.norm1(picked)))
        mixed = self.dw_conv(z_first(whole.movedim(4, 1))).permute(0, 3, 4, 2, 1)
        picked = picked + self.conv2(selection.pick(mixed).contiguous())
        return picked + self.mlp(self.norm2(picked))


class _Stage(nn.Module):
    def __init__(self, in_channels: int, channels: int, patch: Triple, flat: bool) -> None:
        super().__init__()
        self.conv = PatchProjection(in_channels, channels, patch)
        self.norm = nn.LayerNorm(channels, eps=1e-6)
        self.blocks = nn.ModuleList(_MixingBlock(channels, flat) for _ in range(2))

    def forward(self, picked: Tensor, selection: Selection) -> Tensor:
        picked = functional.gelu(self.norm(self.conv(picked)))
        for block in self.blocks:
            picked = block(picked, selection)
        return picked


class CinemaStem(Stem):
    """CineMA's stem: two stages of patch projection and depthwise mixing, at 1/4 and 1/8 of the size."""

    def __init__(
        self, in_channels: int, channels: Sequence[int], z_stride: int, flat: bool, checkpointing: bool = False
    ) -> None:
        super().__init__()
        self.channels, self.strides = tuple(channels), ((4, 4, z_stride), (8, 8, z_stride))
        self.checkpointing = checkpointing
        fine, coarse = channels
        self.stages = nn.ModuleList(
            [_Stage(in_channels, fine, (4, 4, z_stride), flat), _Stage(fine, coarse, (2, 2, 1), flat)]
        )

    def forward(self, image: Tensor, selection: Selection) -> list[Tensor]:
        maps = [selection.pick(image.movedim(1, 4))]
        for stage in self.stages:
            maps.append(run_block(stage, self.checkpointing, maps[-1], selection))
        return maps[1:]


class OverlappingStem(Stem):
    """Convolutions of size 3 with batch norm, which learn from far fewer patients than CineMA's stem.

    The first three halve H and W, and give maps at 1/2, 1/4 and 1/8; further ones refine the last map. The second
    strides Z, so the first map keeps every frame.
    """

    def __init__(self, in_channels: int, channels: Sequence[int], z_stride: int, flat: bool) -> None:
        super().__init__()
        self.channels = (channels[0], channels[1], channels[-1])
        self.strides = ((2, 2, 1), (4, 4, z_stride), (8, 8, z_stride))
        steps = [(2, 2, 1), (2, 2, z_stride), (2, 2, 1)] + [(1, 1, 1)] * (len(channels) - 3)
        self.layers = nn.ModuleList(
            ConvNormRelu(before, after, flat, step)
            for before, after, step in zip([in_channels, *channels[:-1]], channels, steps, strict=True)
        )

    def forward(self, image: Tensor, selection: Selection) -> list[Tensor]:
        if selection.index is not None:
            # Kernels reach across tokens and batch norm across everything, so hidden pixels go before either.
            image = selection.spread(selection.pick(image.movedim(1, 4))).movedim(4, 1)
        maps = [z_first(image)]
        for layer in self.layers:
            maps.append(layer(maps[-1]))
        return [selection.pick(volume.permute(0, 3, 4, 2, 1)) for volume in (maps[1], maps[2], maps[-1])]
