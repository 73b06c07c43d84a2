"""Encoders that gradient descent leaves alone, so that training runs them once for each subject.

A graph is (B, 1, N, N + F): the edges, then F features for each of N regions. An image is (B, 1, *spatial).
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from monai.networks.nets import resnet18, resnet50
from torch import Tensor, nn
from torch.nn import functional

from custom.errors import InputError

_NODE_SHARE = 0.15  # the variance of all node features, as a share of the edges'
_SHRINKAGE = 0.6
_CENTRAL_BLOCKS = ((25, 0.3), (9, 0.3), (25, 1.0), (9, 1.0), (1, 0.4), (1, 0.4))  # cells, and share of the variance
_IMAGENET_COLOURS = ((0.485, 0.229), (0.456, 0.224), (0.406, 0.225))


class FixedEncoder(nn.Module):
    """Gives (B, `width`). `blocks` are its runs of like features, each a length and the variance that it deserves."""

    def __init__(self, blocks: Sequence[tuple[int, float]]) -> None:
        super().__init__()
        self.blocks = [block for block in blocks if block[0]]
        self.width = sum(length for length, _ in self.blocks)
        self.kinds = [length for length, _ in self.blocks]  # the runs of features whose familiarity is judged apart


class EdgeEncoder(FixedEncoder):
    """Each edge and node feature in its own place. With `log`, values past the typical one count logarithmically."""

    pairs: Tensor
    typical: Tensor

    def __init__(self, shape: Sequence[int], log: bool = True, nodes: bool = True) -> None:
        regions, features = shape[1], (shape[2] - shape[1]) * nodes
        super().__init__([(regions * (regions - 1) // 2, 1.0), (regions * features, _NODE_SHARE)])
        self.regions, self.log, self.nodes = regions, log, nodes
        self.register_buffer("pairs", torch.triu_indices(regions, regions, 1), persistent=False)
        self.register_buffer("typical", torch.ones(shape[2]))

    def fit_inputs(self, graphs: Sequence[Tensor]) -> None:
        """Find the median size of the edges that exist, and of each node feature."""
        sizes = torch.cat([graph[0].abs() for graph in graphs[:: math.ceil(len(graphs) / 16)]]).to(self.typical)
        sizes[sizes == 0] = math.nan
        self.typical[: self.regions] = sizes[:, : self.regions].nanmedian()
        self.typical[self.regions :] = sizes[:, self.regions :].nanmedian(dim=0).values
        self.typical.nan_to_num_(1.0)

    def edges(self, matrices: Tensor) -> Tensor:
        return torch.asinh(matrices / self.typical[0]) if self.log else matrices

    def forward(self, graph: Tensor) -> Tensor:
        matrices, nodes = graph[:, 0, :, : self.regions], graph[:, 0, :, self.regions :]
        edges = self.edges((matrices + matrices.mT) / 2)[:, self.pairs[0], self.pairs[1]]
        if not self.nodes:
            return edges
        return torch.cat([edges, torch.asinh(nodes / self.typical[self.regions :]).flatten(1)], dim=1)


def matrix_log(matrices: Tensor) -> Tensor:
    """The logarithm of symmetric positive matrices (B, N, N), with a gradient that survives equal eigenvalues."""
    values, vectors = torch.linalg.eigh(matrices.detach())
    values = values.clamp(min=1e-4)
    logarithm = (vectors * values.log()[:, None]) @ vectors.mT
    if not matrices.requires_grad:
        return logarithm
    # A term that is zero, but has the derivative of Daleckii and Krein. eigh's own divides by the gaps.
    gaps, means = values[:, :, None] - values[:, None], (values[:, :, None] + values[:, None]) / 2
    slopes = torch.where(gaps.abs() > 1e-2 * means, (values[:, :, None] / values[:, None]).log() / gaps, 1 / means)
    return logarithm + vectors @ (slopes * (vectors.mT @ (matrices - matrices.detach()) @ vectors)) @ vectors.mT


def _power(matrix: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return (vectors * values.clamp(min=1e-4) ** exponent) @ vectors.mT


class TangentEncoder(EdgeEncoder):
    """Correlations in the tangent space at the training subjects' mean, and the node features.

    Args:
        shape: the graph's, (1, N, N + F).
        shrinkage: the identity's share in each matrix, which makes even a short series' invertible. With None,
            training chooses it.
        geometric_steps: steps from the arithmetic mean towards the geometric one.
        nodes: whether the node features count.
    """

    shrinkage: Tensor
    whitening: Tensor
    identity: Tensor

    def __init__(
        self, shape: Sequence[int], shrinkage: float | None = _SHRINKAGE, geometric_steps: int = 0, nodes: bool = True
    ) -> None:
        super().__init__(shape, nodes=nodes)
        if not isinstance(shrinkage, int | float | None) or not 0 <= (shrinkage or 0) < 1:
            raise InputError(f"shrinkage is {shrinkage!r}, but must be a number from 0 to below 1.")
        self.chooses, self.geometric_steps = shrinkage is None, geometric_steps
        start = torch.tensor(_SHRINKAGE if shrinkage is None else float(shrinkage))
        self.register_buffer("shrinkage", start, persistent=self.chooses)
        self.register_buffer("whitening", torch.eye(self.regions))
        # A buffer, since a traced network remembers the device of any tensor that it creates.
        self.register_buffer("identity", torch.eye(self.regions), persistent=False)

    def shrunk(self, matrices: Tensor) -> Tensor:
        return (1 - self.shrinkage) * matrices * (1 - self.identity) + self.identity

    def fit_inputs(self, graphs: Sequence[Tensor]) -> None:
        super().fit_inputs(graphs)
        total: Any = sum(graph[:, :, : self.regions].to(self.whitening) for graph in graphs)
        reference = self.shrunk(total[0] / len(graphs))
        for _ in range(self.geometric_steps):
            self.whitening.copy_(_power(reference, -0.5))
            total = sum(self.edges(graph[:, :, : self.regions].to(self.whitening)) for graph in graphs)
            root = _power(reference, 0.5)
            reference = root @ torch.linalg.matrix_exp(total[0] / len(graphs)) @ root
        self.whitening.copy_(_power(reference, -0.5))

    def edges(self, matrices: Tensor) -> Tensor:
        return matrix_log(self.whitening @ self.shrunk(matrices) @ self.whitening)


class PixelEncoder(FixedEncoder):
    """The image averaged down to at most `side` cells an axis: for registered brains, smoothed morphometry."""

    def __init__(self, shape: Sequence[int], side: int = 24) -> None:
        self.grid = [min(length, side) for length in shape[1:]]
        super().__init__([(math.prod(self.grid), 1.0)])

    def forward(self, image: Tensor) -> Tensor:
        return functional.interpolate(image, size=self.grid, mode="area").flatten(1)


def imagenet_colours(image: Tensor) -> Tensor:
    """From grey (B, 1, rows, columns) to the three standardised channels that pretrained networks expect."""
    return torch.cat([(image - mean) / spread for mean, spread in _IMAGENET_COLOURS], dim=1)


def _window(maps: Tensor) -> Tensor:
    """(rows, columns) of `maps` (B, C, rows, columns): where the chest lies on a frontal film."""
    ones = torch.ones_like(maps[0, 0])
    down, across = ((ones.cumsum(axis) - 0.5) / ones.shape[axis] for axis in (0, 1))
    return ((down - 0.54) / 0.45).abs() ** 3 + ((across - 0.5) / 0.42).abs() ** 3 < 1


class ImageNetEncoder(FixedEncoder):
    """A frozen ResNet's second and third stages: their means in 5 x 5 cells, and their maxima in 3 x 3.

    The last stage knows objects, not textures, and a global mean would forget where on the chest a finding lies.
    `repository` names the weights, which a training step loads.

    With `central` the third stage ends half-way, and most of the variance goes to the same cells taken inside a
    rounded window that holds the chest, so shoulders, arms and background count for little.
    """

    def __init__(self, size: str = "small", central: bool = False) -> None:
        name, build, channels = ("resnet50", resnet50, 512) if size == "base" else ("resnet18", resnet18, 128)
        blocks = [(stage * channels * cells, 1.0) for stage in (1, 2) for cells in (25, 9)]
        if central:
            blocks = [(k * channels * cells, share * k / 2) for k in (1, 2) for cells, share in _CENTRAL_BLOCKS]
        super().__init__(blocks)
        self.central = central
        self.repository = f"timm/{name}.a1_in1k"
        resnet = build(spatial_dims=2, n_input_channels=3, conv1_t_stride=2, shortcut_type="B", bias_downsample=False)
        self.conv1, self.bn1, self.maxpool = resnet.conv1, resnet.bn1, resnet.maxpool
        self.layer1, self.layer2, self.layer3 = resnet.layer1, resnet.layer2, resnet.layer3
        if central:
            self.layer3 = nn.Sequential(*list(resnet.layer3)[: len(resnet.layer3) // 2])
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "ImageNetEncoder":
        return super().train(False)

    def forward(self, image: Tensor) -> Tensor:
        stem = self.bn1(self.conv1(imagenet_colours(image).contiguous(memory_format=torch.channels_last))).relu()
        second = self.layer2(self.layer1(self.maxpool(stem)))
        cells = []
        for stage in (second, self.layer3(second)):
            cells += [functional.adaptive_avg_pool2d(stage, 5), functional.adaptive_max_pool2d(stage, 3)]
            if self.central:
                inside = stage * _window(stage)
                cells += [functional.adaptive_avg_pool2d(inside, 5), functional.adaptive_max_pool2d(inside, 3)]
                cells += [stage.mean((2, 3)), inside.amax((2, 3))]
        return (torch.cat([cell.flatten(1) for cell in cells], dim=1) + 1e-3).sqrt()
