"""Mamba-UNet (Wang et al., 2024), a baseline: a UNet of visual state-space blocks, scanned in plain PyTorch."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.networks.cine.encoder import of_size

# The first level's width, the blocks of a level, and the states of a channel. `base` is the published network.
SHAPES = {"tiny": (8, 1, 2), "small": (32, 1, 4), "base": (96, 2, 16)}
LEVELS, ROUTES = 4, 4


def selective_scan(x: Tensor, step: Tensor, rates: Tensor, write: Tensor, read: Tensor) -> Tensor:
    """y[t] = read[t] · h[t], where h[t] = exp(-step[t] rates) h[t - 1] + step[t] write[t] x[t].

    `x`, `step` and y are (L, ..., channels), `write` and `read` (L, ..., states), and `rates` (..., states, channels).
    """
    decays = (step.unsqueeze(-2) * -rates).exp()
    drives = (step * x).unsqueeze(-2) * write.unsqueeze(-1)
    states = [torch.zeros_like(drives[0])]
    for decay, drive in zip(decays.unbind(), drives.unbind()):  # noqa: B905 (TorchScript's zip has no `strict`)
        states.append(torch.addcmul(drive, decay, states[-1]))
    return (torch.stack(states[1:]) * read.unsqueeze(-1)).sum(-2)


class StateSpaceBlock(nn.Module):
    """Mixes maps (B, X, Y, C) along rows and along columns, each in both directions."""

    def __init__(self, width: int, states: int) -> None:
        super().__init__()
        inner, rank = 2 * width, math.ceil(width / 16)
        self.parts = [rank, states, states]
        self.norm, self.widen = nn.LayerNorm(width), nn.Linear(width, 2 * inner, bias=False)
        self.local = nn.Conv2d(inner, inner, 3, padding=1, groups=inner)
        self.select = nn.Parameter(torch.empty(ROUTES, inner, sum(self.parts)).uniform_(-1, 1) / inner**0.5)
        self.step = nn.Parameter(torch.empty(ROUTES, rank, inner).uniform_(-1, 1) / rank**0.5)
        # Flat, so that the optimiser neither decays nor orthogonalises them.
        steps = torch.empty(ROUTES * inner).uniform_(math.log(0.001), math.log(0.1)).exp()
        self.step_bias = nn.Parameter(steps.expm1().log())
        self.log_rates = nn.Parameter(torch.arange(1.0, states + 1).log().repeat_interleave(inner).repeat(ROUTES))
        self.through = nn.Parameter(torch.ones(ROUTES * inner))
        self.scanned_norm = nn.LayerNorm(inner)
        self.narrow = nn.Linear(inner, width, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        x, gate = self.widen(self.norm(maps)).chunk(2, dim=3)
        x = functional.silu(self.local(x.permute(0, 3, 1, 2))).permute(2, 3, 0, 1)
        width, height = x.shape[:2]
        rows, columns = x.flatten(0, 1), x.transpose(0, 1).flatten(0, 1)
        y = self._scan(torch.stack([rows, columns, rows.flip(0), columns.flip(0)], dim=2))
        rows, columns = (y[:, :, :2] + y[:, :, 2:].flip(0)).unbind(2)
        y = rows.unflatten(0, [width, height]) + columns.unflatten(0, [height, width]).transpose(0, 1)
        return maps + self.narrow(self.scanned_norm(y.permute(2, 0, 1, 3)) * functional.silu(gate))

    def _scan(self, x: Tensor) -> Tensor:
        """Of sequences (L, B, routes, channels), in float32: a long product of decays needs it."""
        routes, inner = x.shape[2:]
        step, write, read = torch.einsum("lbkc,kcs->lbks", x, self.select).split(self.parts, dim=3)
        step = torch.einsum("lbkr,krc->lbkc", step, self.step).float() + self.step_bias.view(routes, inner)
        x, rates = x.float().contiguous(), self.log_rates.exp().view(routes, -1, inner)
        y = selective_scan(
            x, functional.softplus(step).contiguous(), rates, write.float().contiguous(), read.float().contiguous()
        )
        return y + x * self.through.view(routes, inner)


class Merge(nn.Module):
    """Each `factor` x `factor` cell of maps (B, X, Y, C) becomes one position."""

    def __init__(self, in_channels: int, out_channels: int, factor: int) -> None:
        super().__init__()
        self.cells, self.norm = nn.Conv2d(in_channels, out_channels, factor, factor), nn.LayerNorm(out_channels)

    def forward(self, maps: Tensor) -> Tensor:
        return self.norm(self.cells(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))


class Expand(nn.Module):
    """Each position of maps (B, X, Y, C) becomes a `factor` x `factor` cell."""

    def __init__(self, in_channels: int, out_channels: int, factor: int) -> None:
        super().__init__()
        self.cells = nn.Linear(in_channels, out_channels * factor**2, bias=False)
        self.factor, self.norm = factor, nn.LayerNorm(out_channels)

    def forward(self, maps: Tensor) -> Tensor:
        cells = self.cells(maps).unflatten(3, [self.factor, self.factor, -1])
        return self.norm(cells.transpose(2, 3).flatten(3, 4).flatten(1, 2))


class Up(nn.Module):
    def __init__(self, width: int, blocks: nn.Module) -> None:
        super().__init__()
        self.expand, self.join, self.blocks = Expand(2 * width, width, 2), nn.Linear(2 * width, width), blocks

    def forward(self, maps: Tensor, skip: Tensor) -> Tensor:
        return self.blocks(self.join(torch.cat([self.expand(maps), skip], dim=3)))


class MambaUNet(nn.Module):
    """Stacks (B, C, X, Y, Z) to logits (B, classes, X, Y, Z); any size, and no slice sees another."""

    def __init__(self, size: str = "small", in_channels: int = 1, out_channels: int = 4) -> None:
        super().__init__()
        first, depth, states = of_size(SHAPES, size)
        widths = [first * 2**level for level in range(LEVELS)]
        self.multiple = 2 ** (LEVELS + 1)

        def blocks(width: int) -> nn.Module:
            return nn.Sequential(*(StateSpaceBlock(width, states) for _ in range(depth)))

        self.down = nn.ModuleList(
            nn.Sequential(Merge(width // 2, width, 2) if level else Merge(in_channels, width, 4), blocks(width))
            for level, width in enumerate(widths)
        )
        self.norm = nn.LayerNorm(widths[-1])
        self.up = nn.ModuleList(Up(width, blocks(width)) for width in widths[-2::-1])
        self.head = nn.Sequential(nn.LayerNorm(first), Expand(first, first, 4), nn.Linear(first, out_channels))

    def forward(self, image: Tensor) -> Tensor:
        batch, _, width, height, depth = image.shape
        x = image.permute(0, 4, 2, 3, 1).flatten(0, 1)
        x = functional.pad(x, [0, 0, 0, -height % self.multiple, 0, -width % self.multiple])
        skips: list[Tensor] = []
        for down in self.down:
            x = down(x)
            skips.append(x)
        x = self.norm(skips.pop())
        for up in self.up:
            x = up(x, skips.pop())
        return self.head(x)[:, :width, :height].unflatten(0, [batch, depth]).permute(0, 4, 2, 3, 1)
