"""The encoder's default stem for cines: a small one, which learns from few patients."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.networks.cine.patches import Selection
from custom.networks.cine.stems import Stem


class CoarseStem(Stem):
    """Overlapping 2D convolutions with batch norm, on each `z_stride` frames of a cine at half its size.

    The frames are channels, beside their change since the cycle's start, so the first layer already sees how far a wall
    has moved. The first two layers halve H and W again, to 1/4 and 1/8; further ones refine the last map.
    """

    def __init__(self, in_channels: int, channels: Sequence[int], z_stride: int) -> None:
        super().__init__()
        self.z_stride = z_stride
        self.channels, self.strides = (channels[0], channels[-1]), ((4, 4, z_stride), (8, 8, z_stride))
        self.frames = nn.Conv3d(in_channels, channels[0], (3, 3, z_stride), bias=False)
        self.change = nn.Conv2d(1, channels[0], 3, bias=False)
        self.norm = nn.BatchNorm2d(channels[0])
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(before, after, 3, 1 if i else 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(True)
            )
            for i, (before, after) in enumerate(pairwise(channels))
        )

    def forward(self, image: Tensor, selection: Selection) -> list[Tensor]:
        if selection.index is not None:
            image = selection.spread(selection.pick(image.movedim(1, 4))).movedim(4, 1)
        count = image.shape[0]
        halved = functional.avg_pool2d(image.flatten(0, 1).movedim(3, 1), 2).movedim(1, 3)
        groups = halved.reshape(
            count, -1, halved.shape[1], halved.shape[2], image.shape[4] // self.z_stride, self.z_stride
        )
        change = groups[:, 0, :, :, :1, :1] - groups[:, 0, ..., -1:]
        planes = torch.cat([*groups.unbind(dim=1), change], dim=4).movedim(3, 1).flatten(0, 1).movedim(3, 1)
        kernel = torch.cat([self.frames.weight.movedim(4, 2).flatten(1, 2), self.change.weight], dim=1)
        maps = [self.norm(functional.conv2d(planes, kernel, stride=2, padding=1)).relu_()]
        for layer in self.layers:
            maps.append(layer(maps[-1]))
        return [selection.pick(plane.unflatten(0, (count, -1)).permute(0, 3, 4, 1, 2)) for plane in (maps[0], maps[-1])]
