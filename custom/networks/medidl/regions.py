"""The published graph encoders, mended: each region has weights of its own, and keeps its place in the output."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.networks.medidl.learned_encoders import mlp
from custom.networks.statistics import global_rand


class _GIN(nn.Module):
    """Each layer gives a change of the nodes (B, N, C), from them and signed edges (B, N, N) of unit variance."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.update = mlp(channels, 2 * channels, channels)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        return self.update(nodes + (nodes.mT @ edges).mT / nodes.shape[1])


class _GCN(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.update = nn.Linear(channels, channels)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        scale = (1 + edges.abs().sum(2, keepdim=True)).rsqrt()
        return self.update(scale * (scale * nodes + edges @ (scale * nodes))).relu()


class _GAT(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.update, self.attention = nn.Linear(channels, channels), nn.Linear(channels, 2)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        nodes = self.update(nodes)
        itself, other = self.attention(nodes).split(1, dim=2)
        return functional.elu((functional.leaky_relu(itself + other.mT, 0.2) + edges).softmax(2) @ nodes)


class _SAGE(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.update = nn.Linear(2 * channels, channels)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        neighbours = edges @ nodes / (1 + edges.abs().sum(2, keepdim=True))
        return self.update(torch.cat([nodes, neighbours], dim=2)).relu()


class _MLP(_GIN):
    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        return self.update(nodes)


_REGIONAL_RATE = 0.2  # how fast each region's separate weights learn, beside the shared ones
_LAYERS = {"region_gin": _GIN, "gcn": _GCN, "gat": _GAT, "sage": _SAGE, "mlp": _MLP}


class RegionEncoder(nn.Module):
    """From an `EdgeEncoder`'s scaled features (B, size), which are unit vectors, to (B, `width`).

    The published GIN gives its nodes no identity and averages over them, which throws the edges away. Here each region
    reads its own edges and features, before two residual graph layers. It does so mostly through weights that all
    regions share, which favours changes of whole networks over those of single edges.

    Args:
        shape: the graph's, (1, N, N + F).
        layer: `region_gin`, `gcn`, `gat`, `sage`, or `mlp`, which passes no messages.
        dropout: the share of regions that a training step leaves out.
    """

    places: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        layer: str = "region_gin",
        dropout: float = 0.5,
        channels: int = 16,
        width: int = 128,
    ) -> None:
        super().__init__()
        regions, columns = shape[1:]
        self.width, self.dropout = width, dropout
        pairs = torch.triu_indices(regions, regions, 1)
        edges = torch.zeros(regions, regions, dtype=torch.long)
        edges[pairs[0], pairs[1]] = 1 + torch.arange(pairs.shape[1])
        nodes = 1 + pairs.shape[1] + torch.arange(regions * (columns - regions)).view(regions, columns - regions)
        # Where each entry of the graph lies among the features, counted from 1.
        self.register_buffer("places", torch.cat([edges + edges.T, nodes], dim=1), persistent=False)
        self.shared = nn.Parameter(0.1 * torch.randn(columns, channels) / math.sqrt(columns))
        self.own = nn.Parameter(torch.zeros(regions, columns, channels))  # each region's; saved weights bear this name
        self.layers = nn.ModuleList(_LAYERS[layer](channels) for _ in range(2))
        self.readout = nn.Linear(regions * channels, width)

    def _modes(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The eigenvalues (J, N) and vectors (J, N, N) of the edges' part of weights for the features (size, J)."""
        return torch.linalg.eigh(functional.pad(weights.T, (1, 0))[:, self.places[:, : len(self.places)]])

    def sharpen(self, weights: Tensor) -> Tensor:
        """A linear model's weights (size, J), with their strongest modes raised above the noise in all the others."""
        values, vectors = self._modes(weights)
        rows, columns = torch.triu_indices(len(self.places), len(self.places), 1, device=weights.device)
        edges = ((vectors * (values * values.abs())[:, None]) @ vectors.mT)[:, rows, columns].T
        return torch.cat([functional.normalize(edges, dim=0) * weights[: len(rows)].norm(dim=0), weights[len(rows) :]])

    def start_from(self, weights: Tensor) -> None:
        """Unless trained already, begin by reading the strongest modes of a linear model's weights (size, J)."""
        if not self.own.any():
            values, vectors = self._modes(weights)
            modes = torch.linalg.eigh(((vectors * values[:, None] ** 2) @ vectors.mT).sum(0))[1]
            count = min(self.shared.shape[1], len(modes) // 2)
            self.shared.data[: len(modes), :count] += 0.5 * modes[:, -count:]

    def forward(self, features: Tensor) -> Tensor:
        features = functional.pad(features * math.sqrt(self.places.numel() / 2), (1, 0))
        rows = features.index_select(1, self.places.flatten()).unflatten(1, self.places.shape)
        nodes = torch.einsum("bnk,nkc->bnc", rows, self.shared + _REGIONAL_RATE * self.own).contiguous()
        if self.training:
            kept = global_rand(*nodes.shape[:2], 1, device=nodes.device) >= self.dropout
            nodes = nodes * kept / (1 - self.dropout)
        for layer in self.layers:
            nodes = nodes + layer(nodes, rows[..., : len(self.places)])
        return self.readout(nodes.flatten(1))
