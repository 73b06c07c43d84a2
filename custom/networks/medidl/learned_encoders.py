"""MedIDL's published encoders. Each gives (B, `width`)."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from monai.networks.layers import Conv, Norm
from monai.networks.nets import ViT
from monai.networks.nets.swin_unetr import SwinTransformer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from custom.errors import InputError
from custom.networks.cine.convolutions import mend_convolutions


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class NodeFeatures(nn.Module):
    """A graph's node features (B, N, F), scaled to the training set's [0, 1]. Without any, its nodes' strengths."""

    low: Tensor
    span: Tensor

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.regions, self.features = shape[1], max(shape[2] - shape[1], 1)
        self.width = self.regions * self.features
        self.register_buffer("low", torch.zeros(self.features))
        self.register_buffer("span", torch.ones(self.features))

    def unscaled(self, graph: Tensor) -> Tensor:
        return graph[:, 0, :, self.regions :] if graph.shape[3] > self.regions else graph[:, 0].mean(2, keepdim=True)

    def fit_inputs(self, graphs: Sequence[Tensor]) -> None:
        low, high = torch.cat([self.unscaled(graph[None])[0].clone() for graph in graphs]).aminmax(dim=0)
        self.low.copy_(low)
        self.span.copy_(torch.where(high > low, high - low, 1))

    def forward(self, graph: Tensor) -> Tensor:
        return (self.unscaled(graph) - self.low) / self.span


class GINEncoder(nn.Module):
    """Two layers of H ← MLP((I + A) H) on the dense weighted graph (B, 1, N, N + F), then the mean over nodes."""

    heaviest: Tensor

    def __init__(self, shape: Sequence[int], width: int = 64, hidden: int = 64) -> None:
        super().__init__()
        self.width, self.regions, self.nodes = width, shape[1], NodeFeatures(shape)
        self.layers = nn.ModuleList([mlp(self.nodes.features, hidden, hidden), mlp(hidden, hidden, width)])
        self.register_buffer("heaviest", torch.ones(()))

    def fit_inputs(self, graphs: Sequence[Tensor]) -> None:
        self.heaviest.fill_(max(float(graph[..., : self.regions].abs().max()) for graph in graphs) or 1)

    def forward(self, graph: Tensor) -> Tensor:
        edges, nodes = graph[:, 0, :, : self.regions] / self.heaviest, self.nodes(graph)
        for layer in self.layers:
            nodes = layer(nodes + edges @ nodes)
        return nodes.mean(1)


class _Stage(nn.Module):
    def __init__(self, spatial_dims: int, in_channels: int, out_channels: int) -> None:
        super().__init__()
        conv = Conv[Conv.CONV, spatial_dims]
        self.shortcut = conv(in_channels, out_channels, 1, stride=2)
        self.residual = nn.Sequential(
            conv(in_channels, out_channels, 3, stride=2, padding=1, bias=False),
            Norm[Norm.BATCH, spatial_dims](out_channels),
            nn.ReLU(),
            conv(out_channels, out_channels, 3, padding=1),
        )

    def forward(self, image: Tensor) -> Tensor:
        return self.shortcut(image) + self.residual(image)


class ResidualEncoder(nn.Module):
    """Four residual stages that each halve a 2D or 3D image, then the global mean."""

    def __init__(self, shape: Sequence[int], width: int = 64, size: str = "small") -> None:
        super().__init__()
        first = {"tiny": 4, "small": 8, "base": 16}[size]
        channels = [shape[0], first, 2 * first, 4 * first, width]
        self.width = width
        self.stages = nn.Sequential(*(_Stage(len(shape) - 1, *pair) for pair in pairwise(channels)))
        mend_convolutions(self)

    def forward(self, image: Tensor) -> Tensor:
        return self.stages(image).flatten(2).mean(2)


class ViTEncoder(nn.Module):
    """A pre-norm transformer on patches of 16 a side, then the mean over tokens. `base` is the published size."""

    def __init__(
        self, shape: Sequence[int], width: int = 64, size: str = "small", gradient_checkpointing: bool = False
    ) -> None:
        super().__init__()
        self.gradient_checkpointing = gradient_checkpointing
        if any(length % 16 for length in shape[1:]):
            raise InputError(f"image_side is {shape[1]}, but the encoder vit needs a multiple of 16.")
        hidden, layers, heads = {"tiny": (24, 1, 2), "small": (192, 4, 6), "base": (768, 8, 6)}[size]
        self.width = width
        self.vit = ViT(shape[0], shape[1:], 16, hidden, 4 * hidden, layers, heads, spatial_dims=len(shape) - 1)
        for block in self.vit.blocks:  # MONAI builds cross-attention that nothing calls, which DDP refuses
            for name, parameter in block.named_parameters():
                parameter.requires_grad_("cross_attn" not in name)
        self.projection = nn.Linear(hidden, width)

    def forward(self, image: Tensor) -> Tensor:
        tokens = self.vit.patch_embedding(image)
        for block in self.vit.blocks:
            recomputed = self.gradient_checkpointing and self.training
            tokens = checkpoint(block, tokens, use_reentrant=False) if recomputed else block(tokens)
        return self.projection(self.vit.norm(tokens).mean(1))


class SwinEncoder(nn.Module):
    """A Swin transformer of four stages on patches of 4 a side, then the mean over tokens."""

    def __init__(
        self, shape: Sequence[int], width: int = 64, size: str = "small", gradient_checkpointing: bool = False
    ) -> None:
        super().__init__()
        hidden, depth = {"tiny": (6, 1), "small": (24, 2), "base": (48, 2)}[size]
        axes, window = len(shape) - 1, max(math.ceil(shape[1] / 16) if len(shape) == 4 else 7, 2)
        self.width = width
        self.swin = SwinTransformer(
            shape[0],
            hidden,
            [window] * axes,
            [4] * axes,
            [depth] * 4,
            [3, 6, 12, 24],
            spatial_dims=axes,
            downsample="mergingv2",
            use_checkpoint=gradient_checkpointing,
        )
        self.projection = nn.Linear(16 * hidden, width)

    def forward(self, image: Tensor) -> Tensor:
        return self.projection(self.swin(image)[-1].flatten(2).mean(2))
