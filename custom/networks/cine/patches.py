"""Cutting volumes into patches, choosing some of them, and saying where each one lies.

Maps here are channels-last, (B, H, W, Z, C), so that pointwise and patch-wise layers are matrix products.
Tokens are numbered row-major over their grid, and a patch is flattened as (dx, dy, dz, channel).
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.networks.fused import linear

Triple = tuple[int, int, int]


def divide(size: Sequence[int], by: Sequence[int]) -> Triple:
    return size[0] // by[0], size[1] // by[1], size[2] // by[2]


def indices(count: int, like: Tensor) -> Tensor:
    """Like `arange` on the device of `like`, but without fixing that device in a traced network."""
    return like.new_ones(count, dtype=torch.long).cumsum(0) - 1


def patchify(volume: Tensor, patch: Sequence[int]) -> Tensor:
    """(B, H, W, Z, C) to (B, h, w, z, values of a patch)."""
    (h, w, z), (a, b, c), channels = divide(volume.shape[1:4], patch), patch, volume.shape[4]
    cut = volume.reshape(-1, h, a, w, b, z, c, channels).permute(0, 1, 3, 5, 2, 4, 6, 7)
    return cut.reshape(-1, h, w, z, a * b * c * channels)


def unpatchify(patches: Tensor, grid: Sequence[int], patch: Sequence[int]) -> Tensor:
    """(B, N, values of a patch) to (B, H, W, Z, C)."""
    (h, w, z), (a, b, c) = grid, patch
    channels = patches.shape[-1] // (a * b * c)
    cut = patches.reshape(-1, h, w, z, a, b, c, channels).permute(0, 1, 4, 2, 5, 3, 6, 7)
    return cut.reshape(-1, h * a, w * b, z * c, channels)


def take(tokens: Tensor, index: Tensor) -> Tensor:
    """Rows (B, n) of tokens (B, N, E), or of one table (1, N, E). Unlike a boolean mask, this never waits for a GPU."""
    return tokens.expand(index.shape[0], -1, -1).gather(1, index[..., None].expand(-1, -1, tokens.shape[-1]))


class Selection:
    """The tokens to compute on: those in `index` (B, n), or all of the grid.

    `pick` turns a map into a batch of small maps, one for each chosen token, on which pointwise and patch-wise
    layers work unchanged. `spread` puts these back, with zeros elsewhere.
    """

    def __init__(self, grid: Triple, index: Tensor | None = None) -> None:
        self.grid, self.index = grid, index
        self.count = math.prod(grid) if index is None else index.shape[1]

    def pick(self, volume: Tensor) -> Tensor:
        """(B, H, W, Z, C) to (B * n, H / h, W / w, Z / z, C)."""
        if self.index is None:
            return volume
        patch = divide(volume.shape[1:4], self.grid)
        return take(patchify(volume, patch).flatten(1, 3), self.index).reshape(-1, *patch, volume.shape[4])

    def spread(self, picked: Tensor) -> Tensor:
        if self.index is None:
            return picked
        rows = picked.reshape(*self.index.shape, -1)
        empty = rows.new_zeros(rows.shape[0], math.prod(self.grid), rows.shape[2])
        return unpatchify(empty.scatter_(1, self.index[..., None].expand_as(rows), rows), self.grid, picked.shape[1:4])

    def tokens(self, picked: Tensor) -> Tensor:
        """A picked map with one voxel a token, as (B, n, E)."""
        return picked.reshape(-1, self.count, picked.shape[-1])


class PatchProjection(nn.Conv3d):
    """A convolution whose kernel is its stride, on a channels-last map."""

    def __init__(self, in_channels: int, out_channels: int, patch: Triple) -> None:
        super().__init__(in_channels, out_channels, patch, patch)

    def forward(self, volume: Tensor) -> Tensor:
        return linear(patchify(volume, self.stride), self.weight.movedim(1, -1).flatten(1), self.bias)


def waves(places: Tensor, width: int) -> Tensor:
    """Sines, then cosines, of `places` (...) at falling frequencies: (..., width), for an even width."""
    angles = places[..., None] * 10000 ** -(torch.arange(width // 2) / (width // 2))
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def resize_positions(table: Tensor, grid: Sequence[int]) -> Tensor:
    """A table (E, h, w, z) on another grid, interpolated as CineMA does it."""
    if table.shape[3] == 1:
        return functional.interpolate(table[None, ..., 0], grid[:2], mode="bicubic")[0, ..., None].repeat(
            1, 1, 1, grid[2]
        )
    return functional.interpolate(table[None], tuple(grid), mode="trilinear")[0]


class Positions(nn.Module):
    """A fixed table of sines and cosines. It is saved, since weights bring the table that they were trained with."""

    table: Tensor

    def __init__(self, width: int, grid: Triple) -> None:
        super().__init__()
        i, j, k = torch.meshgrid(*[torch.arange(size) for size in grid], indexing="ij")
        axes = (j, i) if grid[2] == 1 else (j, i, k)  # second axis first, as in CineMA
        table = torch.cat([waves(axis, width // (2 * len(axes)) * 2) for axis in axes], dim=-1)
        self.register_buffer("table", functional.pad(table, (0, width - table.shape[-1])).movedim(-1, 0).contiguous())

    def forward(self, grid: Triple, index: Tensor | None = None) -> Tensor:
        """The codes of all tokens (1, N, E), or of those in `index` (B, n, E)."""
        table = self.table if self.table.shape[1:] == grid else resize_positions(self.table, grid)
        rows = table.flatten(1).T[None]
        return rows if index is None else take(rows, index)
