"""A residual UNet that outlines a stack slice by slice, shaped to learn quickly on a CPU."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from custom.networks.cine.encoder import of_size

WIDTHS = {"tiny": (16, 24, 32), "small": (32, 48, 80, 128), "base": (64, 128, 256, 320, 320)}


class ConvNorm(nn.Sequential):
    def __init__(self, in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> None:
        super().__init__(
            nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False),
            nn.BatchNorm2d(out_channels),
        )
        # TorchScript hides these from `forward` on the layers themselves.
        self.stride, self.padding, self.eps = stride, kernel_size // 2, self[1].eps

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return self[1](self[0](x))
        conv, norm = self[0], self[1]
        # A fixed norm is cheaper to apply to the kernel than to the image.
        scale = norm.weight * (norm.running_var + self.eps).rsqrt()  # type: ignore[operator]
        weight = conv.weight * scale[:, None, None, None]  # type: ignore[operator]
        bias = norm.bias - norm.running_mean * scale  # type: ignore[operator]
        return nn.functional.conv2d(x, weight, bias, self.stride, self.padding)


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = ConvNorm(width, width)
        self.second = ConvNorm(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(x).relu_()


class Up(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.narrow = ConvNorm(in_channels, out_channels, kernel_size=1)
        self.block = Residual(out_channels)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.block(nn.functional.interpolate(self.narrow(x), scale_factor=2.0).add_(skip))


class SliceUNet(nn.Module):
    """Stacks (B, C, X, Y, Z) to logits (B, classes, X, Y, Z), of any size.

    No layer works at full resolution, where a CPU waits for memory: each 2 x 2 cell of pixels enters as channels,
    and leaves so. `widths` are the channels of each level, in place of those of `size`.

    A slice is seen with `context` neighbours on either side, which are black beyond the stack. Training, which draws
    single slices, brings the neighbours along as channels: (B, (2 `context` + 1) C, X, Y, 1).
    """

    def __init__(
        self,
        size: str = "small",
        in_channels: int = 1,
        out_channels: int = 4,
        widths: Sequence[int] | None = None,
        context: int = 0,
    ) -> None:
        super().__init__()
        widths = widths or of_size(WIDTHS, size)
        self.in_channels, self.context, self.multiple = in_channels, context, 2 ** len(widths)
        self.down = nn.ModuleList(
            nn.Sequential(ConvNorm(before, width, stride=2 if level else 1), nn.ReLU(inplace=True), Residual(width))
            for level, (before, width) in enumerate(pairwise([4 * in_channels * (2 * context + 1), *widths]))
        )
        self.bottom = Residual(widths[-1])
        self.up = nn.ModuleList(Up(wide, narrow) for wide, narrow in pairwise(reversed(widths)))
        self.head = nn.Sequential(nn.Conv2d(widths[0], 4 * out_channels, 3, padding=1), nn.PixelShuffle(2))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor) -> Tensor:
        batch, channels, width, height, depth = image.shape
        if self.context > 0 and channels == self.in_channels:
            padded = nn.functional.pad(image, [self.context, self.context])
            image = torch.cat([padded[..., start : start + depth] for start in range(2 * self.context + 1)], dim=1)
        x = image.permute(0, 4, 1, 2, 3).flatten(0, 1)
        x = nn.functional.pad(x, [0, -height % self.multiple, 0, -width % self.multiple])
        x = nn.functional.pixel_unshuffle(x, 2).contiguous(memory_format=torch.channels_last)
        skips: list[Tensor] = []
        for down in self.down:
            x = down(x)
            skips.append(x)
        x = self.bottom(skips.pop())
        for up in self.up:
            x = up(x, skips.pop())
        return self.head(x)[:, :, :width, :height].unflatten(0, [batch, depth]).permute(0, 2, 3, 4, 1)
