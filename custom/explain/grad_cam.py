"""Grad-CAM for each view of a MoViD, over the cardiac cycle."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.networks.cine.movid import MoViDNet, spread_over_views, warp
from custom.networks.devices import in_pieces


def grad_cam(network: MoViDNet, image: Tensor, classes: Tensor) -> Tensor:
    """Where the encoder finds each subject's class (B,) more than the others: heat (B, V, H, W, T), at most 1.

    It is taken on the stem's last map, in each of the network's poses, and turned back.
    """
    present = network.present(image)
    heat = in_pieces(partial(_clip_heat, network), image[present], classes[present.nonzero()[:, :1]])
    heat = spread_over_views(heat, present)
    return heat / heat.amax(dim=(1, 2, 3, 4), keepdim=True).clamp(min=1e-20)


def _clip_heat(network: MoViDNet, clips: Tensor, classes: Tensor) -> Tensor:
    """Clips (N, H, W, T) and their classes (N, 1) to unscaled heat (N, H, W, T)."""
    clips = clips.detach().requires_grad_()  # so that a frozen encoder has gradients too
    maps: list[Tensor] = []

    def keep(module: nn.Module, inputs: Any, output: list[Tensor]) -> None:
        maps.append(output[-1])

    with network.encoder.stem.register_forward_hook(keep), torch.enable_grad():
        logits = network.encode(clips)["view_logits"]
        logits = logits if logits.shape[1] > 1 else torch.cat([-logits, logits], dim=1)  # a number's two sides
        contrast = (logits - logits.mean(dim=1, keepdim=True)).gather(1, classes)
        gradients = torch.autograd.grad(contrast.sum(), maps)
    heat = torch.zeros_like(clips)
    for activation, gradient, matrix in zip(maps, gradients, network.pose_matrices(clips), strict=True):
        coarse = (gradient.float().mean(dim=(1, 2, 3), keepdim=True) * activation.detach()).sum(dim=4)
        heat += warp(functional.interpolate(coarse[:, None], clips.shape[1:], mode="trilinear")[:, 0], matrix.inverse())
    return heat.relu()


class Explained(nn.Module):
    """A MoViD's outputs; with `heat_maps` also `heat`, the `grad_cam` of the predicted class or side of the median."""

    def __init__(self, network: MoViDNet, heat_maps: bool = True) -> None:
        super().__init__()
        self.network, self.heat_maps = network, heat_maps

    def forward(self, image: Tensor, signs: Tensor | None = None) -> dict[str, Tensor]:
        outputs = self.network.outputs(image, signs)
        if self.heat_maps:
            outputs["heat"] = grad_cam(self.network, image, self.network.calibration.side(outputs["logits"]))
        return outputs
