"""The encoder that the three cardiac bundles share: a convolutional stem, then a vision transformer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from custom.errors import InputError
from custom.networks.cine.coarse_stem import CoarseStem
from custom.networks.cine.patches import PatchProjection, Positions, Selection, Triple, divide, patchify
from custom.networks.cine.stems import CinemaStem, OverlappingStem, Stem
from custom.networks.cine.transformer import Transformer, initialise_linear
from custom.networks.fused import Linear

CELL = (2, 2, 1)  # voxels of the stem's last map in a token

TRANSFORMERS = {"tiny": (32, 1, 2), "small": (64, 2, 4), "base": (768, 12, 12)}  # width, depth, heads
STEM_CHANNELS: dict[str, dict[str, tuple[int, ...]]] = {
    "cinema": {"tiny": (8, 16), "small": (16, 32), "base": (64, 128)},
    "overlapping": {"tiny": (4, 8, 16), "small": (16, 32, 48, 48), "base": (32, 64, 128, 128)},
    "coarse": {"tiny": (8, 16), "small": (16, 32, 48), "base": (32, 64, 128)},
}


def of_size(table: Mapping[str, Any], size: str) -> Any:
    if size not in table:
        raise InputError(f"size is {size!r}: set it to one of {', '.join(table)}.")
    return table[size]


class Features(NamedTuple):
    tokens: Tensor  # (B, N, E), row-major over `grid`; only the visible ones under a mask
    cls: Tensor  # (B, E)
    grid: Triple
    skips: list[Tensor]  # the stem's maps (B, C, h, w, z), fine to coarse; none under a mask

    def volume(self) -> Tensor:
        """The tokens as a map (B, E, *grid)."""
        return self.tokens.unflatten(1, self.grid).movedim(4, 1)


class CineEncoder(nn.Module):
    """Images (B, C, H, W, Z) to tokens of 16 x 16 x `z_stride` pixels. Z is time, slice depth, or 1.

    Args:
        size: "tiny", "small" or "base", which is CineMA's architecture (Fu et al., arXiv:2506.00679).
        image_size: (H, W, Z). Other multiples of the token's size work too, with a resized table of positions.
        stem: "cinema", "overlapping", "coarse" or a `Stem`; by default CineMA's at base size, else "overlapping".
        z_stride: 2 for time, 1 for slice depth. With Z = 1 the network is two-dimensional.
        fuse: add the stem's last two maps to the tokens. Segmenters, which have skip connections, don't.
        drop_path: the chance that training skips a transformer branch.
        checkpointing: recompute activations in the backward pass, to save memory. Batch-norm stems are exempt.
        stem_channels, width, depth, heads: replace the values of `size`.
    """

    def __init__(
        self,
        size: str = "small",
        image_size: Sequence[int] = (64, 64, 8),
        in_channels: int = 1,
        stem: str | Stem | None = None,
        *,
        z_stride: int = 2,
        fuse: bool = True,
        drop_path: float = 0.0,
        checkpointing: bool = False,
        stem_channels: Sequence[int] | None = None,
        width: int | None = None,
        depth: int | None = None,
        heads: int | None = None,
    ) -> None:
        super().__init__()
        preset = of_size(TRANSFORMERS, size)
        if len(image_size) != 3:
            raise InputError(f"image_size is {image_size}: give height, width and frames or slices (1 for 2D).")
        self.in_channels, self.flat = in_channels, image_size[2] == 1
        z_stride = 1 if self.flat else z_stride
        if not isinstance(stem, Stem):
            stem = stem or ("cinema" if size == "base" else "overlapping")
            if stem not in STEM_CHANNELS:
                raise InputError(f"stem is {stem!r}: set it to one of {', '.join(STEM_CHANNELS)}.")
            arguments = in_channels, stem_channels or STEM_CHANNELS[stem][size], z_stride
            if stem == "cinema":
                stem = CinemaStem(*arguments, self.flat, checkpointing)
            else:
                stem = CoarseStem(*arguments) if stem == "coarse" else OverlappingStem(*arguments, self.flat)
        self.stem = stem
        last = stem.strides[-1]
        self.patch: Triple = (last[0] * CELL[0], last[1] * CELL[1], last[2])
        self.grid = self.grid_of(image_size)

        self.width: int = width or preset[0]
        depth, heads = depth or preset[1], heads or preset[2]
        self.projection = nn.Sequential(Linear(4 * stem.channels[-1], self.width))
        if isinstance(stem, CinemaStem):  # its weights have a second layer, with nothing between the two
            self.projection.append(Linear(self.width, self.width))
        self.projection.apply(initialise_linear)
        self.positions = Positions(self.width, self.grid)
        self.transformer = Transformer(self.width, depth, heads, drop_path, checkpointing)
        self.fusion = _Fusion(stem, self.patch, self.width) if fuse else None

    def grid_of(self, size: Sequence[int]) -> Triple:
        size = [int(length) for length in size]
        if any(length < step or length % step for length, step in zip(size, self.patch, strict=True)):
            raise InputError(f"The image size {size} must be a multiple of {list(self.patch)} on each axis.")
        return divide(size, self.patch)

    def embed(self, maps: list[Tensor], selection: Selection) -> Tensor:
        """The stem's maps as the transformer's input (B, n, E)."""
        tokens = self.projection(selection.tokens(patchify(maps[-1], CELL)))
        return tokens + self.positions(selection.grid, selection.index)

    def encode(self, maps: list[Tensor], selection: Selection) -> Features:
        """Run the transformer on the stem's maps."""
        encoded = self.transformer(self.embed(maps, selection))
        tokens = encoded[:, 1:] if self.fusion is None else self.fusion(encoded[:, 1:], maps, selection)
        skips = [volume.movedim(4, 1) for volume in maps] if selection.index is None else []
        return Features(tokens, encoded[:, 0], selection.grid, skips)

    def forward(self, image: Tensor, visible: Tensor | None = None) -> Features:
        """With `visible`, token numbers (B, n), only those tokens are computed, and no other pixel has any effect."""
        selection = Selection(self.grid_of(image.shape[2:]), visible)
        return self.encode(self.stem(image, selection), selection)


class _Fusion(nn.Module):
    def __init__(self, stem: Stem, patch: Triple, width: int) -> None:
        super().__init__()
        self.down_convs = nn.ModuleList(
            PatchProjection(channels, width, divide(patch, stride))
            for channels, stride in zip(stem.channels[-2:], stem.strides[-2:], strict=True)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, maps: list[Tensor], selection: Selection) -> Tensor:
        for project, volume in zip(self.down_convs, maps[-2:], strict=True):
            tokens = tokens + selection.tokens(project(volume))
        return self.norm(tokens)
