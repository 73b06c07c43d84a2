"""The encoders that MoViD is compared with. Each takes clips (N, C, H, W, T) and can replace `CineEncoder`.

`base` is the usual size of each; `small` and `tiny` keep its depth or shape at a width that a processor can train.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from monai.networks.nets import ResNet
from torch import Tensor, nn

from custom.networks.cine.convolutions import ConvNormRelu, mend_convolutions, z_first
from custom.networks.cine.encoder import TRANSFORMERS, of_size
from custom.networks.cine.patches import PatchProjection, Positions, divide
from custom.networks.cine.transformer import Transformer


class Tokens(NamedTuple):
    tokens: Tensor  # (N, n, width)


class _Trunk(nn.Module):
    """Runs `layers` with time first, and gives their map channels-last in a list, as Grad-CAM expects of a stem."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, clips: Tensor) -> list[Tensor]:
        return [self.layers(z_first(clips)).permute(0, 3, 4, 2, 1)]


class _Convolutional(nn.Module):
    stem: _Trunk

    def forward(self, clips: Tensor) -> Tokens:
        return Tokens(self.stem(clips)[-1].flatten(1, 3))


class PlainCNN(_Convolutional):
    """Four strided 3D convolutions with batch norm."""

    def __init__(self, size: str, in_channels: int) -> None:
        super().__init__()
        channels = of_size({"tiny": (4, 8, 16, 16), "small": (8, 16, 32, 64), "base": (32, 64, 128, 256)}, size)
        self.width = channels[-1]
        strides = [(2, 2, 2), (2, 2, 1), (2, 2, 2), (2, 2, 1)]
        steps = zip(pairwise([in_channels, *channels]), strides, strict=True)
        self.stem = _Trunk(*(ConvNormRelu(before, after, False, stride) for (before, after), stride in steps))


class ResNet50(_Convolutional):
    """MONAI's 3D ResNet-50, with a first stride of 2."""

    def __init__(self, size: str, in_channels: int) -> None:
        super().__init__()
        planes = of_size({"tiny": 2, "small": 8, "base": 64}, size)
        kernel: Any = (3, 7, 7) if size == "base" else (3, 3, 3)
        net = ResNet("bottleneck", [3, 4, 6, 3], [planes * 2**k for k in range(4)], 3, in_channels, kernel, 2)
        mend_convolutions(net)
        self.width = 32 * planes
        self.stem = _Trunk(net.conv1, net.bn1, net.act, net.maxpool, net.layer1, net.layer2, net.layer3, net.layer4)


class _Patches(nn.Module):
    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.projection = PatchProjection(in_channels, width, PlainViT.PATCH)

    def forward(self, clips: Tensor) -> list[Tensor]:
        return [self.projection(clips.movedim(1, 4))]


class PlainViT(nn.Module):
    """A ViT on patches of 16 x 16 pixels and two frames: ViT-B/16 at base size."""

    PATCH = (16, 16, 2)

    def __init__(self, size: str, in_channels: int, image_size: Sequence[int]) -> None:
        super().__init__()
        self.width, depth, heads = of_size(TRANSFORMERS, size)
        self.grid = divide(image_size, self.PATCH)
        self.stem = _Patches(in_channels, self.width)
        self.positions = Positions(self.width, self.grid)
        self.transformer = Transformer(self.width, depth, heads, drop_path=0.0, checkpointing=False)

    def forward(self, clips: Tensor) -> Tokens:
        return Tokens(self.transformer(self.stem(clips)[-1].flatten(1, 3) + self.positions(self.grid))[:, 1:])
