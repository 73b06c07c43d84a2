"""DINOv2 (Oquab et al., 2023) as a fixed encoder of X-rays. Its modules bear the names in the published weights."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.networks.fused import Linear, attend
from custom.networks.medidl.fixed_encoders import FixedEncoder, imagenet_colours

_WIDTH, _HEADS, _PATCH, _TRAINED_GRID = 384, 6, 14, 37
_TAPS = (4, 6, 8)  # later blocks know objects, and added nothing on chests
_CELLS = (1, 1, 1, 1, 1, 1, 9, 3)  # of each summary of a block


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(_WIDTH, eps=1e-6), nn.LayerNorm(_WIDTH, eps=1e-6)
        projections = nn.ModuleDict({name: Linear(_WIDTH, _WIDTH) for name in ("query", "key", "value")})
        output = nn.ModuleDict({"dense": Linear(_WIDTH, _WIDTH)})
        self.attention: Any = nn.ModuleDict({"attention": projections, "output": output})
        self.mlp = nn.ModuleDict({"fc1": Linear(_WIDTH, 4 * _WIDTH), "fc2": Linear(4 * _WIDTH, _WIDTH)})
        self.layer_scale1 = nn.ParameterDict({"lambda1": torch.ones(_WIDTH)})
        self.layer_scale2 = nn.ParameterDict({"lambda1": torch.ones(_WIDTH)})

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.norm1(tokens)
        query, key, value = (project(normed) for project in self.attention["attention"].values())
        attended = attend(query, key, value, _HEADS)
        tokens = tokens + self.layer_scale1["lambda1"] * self.attention["output"]["dense"](attended)
        hidden = self.mlp["fc1"](self.norm2(tokens), gelu=True)
        return tokens + self.layer_scale2["lambda1"] * self.mlp["fc2"](hidden)


class DinoEncoder(FixedEncoder):
    """Summaries of three middle blocks of the small DINOv2, for pictures (B, 1, side, side) from 0 to 1.

    Each block gives its class token and its patches' mean. Of the central patches, where the chest lies, it gives the
    mean, spread and extremes, the means in 3 x 3 cells, and how left and right differ at three heights.
    `repository` names the weights, which a training step loads.
    """

    repository = "facebook/dinov2-small"

    def __init__(self) -> None:
        super().__init__([(_WIDTH * cells, 1.0) for _ in _TAPS for cells in _CELLS])
        self.kinds = [_WIDTH * cells for _ in _TAPS for cells in (1, 5, 9, 3)]
        self.embeddings: Any = nn.Module()
        self.embeddings.cls_token = nn.Parameter(torch.zeros(1, 1, _WIDTH))
        self.embeddings.position_embeddings = nn.Parameter(torch.zeros(1, 1 + _TRAINED_GRID**2, _WIDTH))
        self.embeddings.patch_embeddings = nn.ModuleDict({"projection": nn.Conv2d(3, _WIDTH, _PATCH, _PATCH)})
        self.encoder: Any = nn.ModuleDict({"layer": nn.ModuleList(_Block() for _ in range(max(_TAPS)))})
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def _tokens(self, image: Tensor, grid: int) -> Tensor:
        image = functional.interpolate(image, (grid * _PATCH,) * 2, mode="bilinear")
        patches = self.embeddings.patch_embeddings["projection"](imagenet_colours(image))
        first, places = self.embeddings.position_embeddings.split([1, _TRAINED_GRID**2], dim=1)
        places = functional.interpolate(places.mT.unflatten(2, (_TRAINED_GRID,) * 2), (grid, grid), mode="bicubic")
        first = (self.embeddings.cls_token + first).expand(image.shape[0], -1, -1)
        return torch.cat([first, (patches + places).flatten(2).mT], dim=1)

    def forward(self, image: Tensor) -> Tensor:
        grid = max(round(int(image.shape[2]) / _PATCH), 4)
        tokens, centre, summaries = self._tokens(image, grid), slice(grid // 8, grid - grid // 8), []
        for number, block in enumerate(self.encoder["layer"], 1):
            tokens = block(tokens)
            if number in _TAPS:
                normed = functional.layer_norm(tokens, (_WIDTH,))
                patches = normed[:, 1:].mT.unflatten(2, (grid, grid))
                chest = patches[:, :, centre, centre]
                summaries += [normed[:, 0], patches.mean((2, 3))]
                summaries += [summary(chest, dim=(2, 3)) for summary in (torch.mean, torch.std, torch.amax, torch.amin)]
                summaries.append(functional.adaptive_avg_pool2d(chest, 3))
                summaries.append(functional.adaptive_avg_pool2d((chest - chest.flip(3)).abs(), (3, 1)))
        return torch.cat([summary.flatten(1) for summary in summaries], dim=1)
