"""The MoViD that bundles of format 1 name, whose anatomy branch outlines and measures each view's clip."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.networks.calibration import Calibration
from custom.networks.cine.encoder import of_size
from custom.networks.cine.movid import MoViDNet, mean_over_views, spread_over_views
from custom.networks.cine.patches import indices
from custom.networks.devices import in_pieces

CHANNELS = {"tiny": (8, 16, 16), "small": (16, 32, 48, 64), "base": (32, 64, 96, 128, 128)}
SECTORS = 8

# What `Anatomy.measure` gives. ED and ES are the frames with the largest and the smallest LV.
MEASUREMENTS = (
    *(f"{structure}_{phase}_cm2" for phase in ("ed", "es") for structure in ("rv", "myocardium", "lv")),
    *("rv_area_change", "lv_area_change", "rv_share_ed", "rv_share_es", "myocardium_share_ed"),
    *("wall_ed_mm", "wall_es_mm", "wall_sd_ed_mm", "wall_sd_es_mm", "thickening_sd_mm"),
)


def _convolution(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False), nn.BatchNorm2d(out_channels), nn.ReLU(True)
    )


class Outliner(nn.Module):
    """Frames (N, H, W) to logits (N, 4, H, W). A UNet that folds 2 x 2 pixels into channels, to save time."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(_convolution(before, after, 2 if level else 1), _convolution(after, after))
            for level, (before, after) in enumerate(pairwise([4, *channels]))
        )
        rising = list(pairwise(reversed(channels)))
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for coarse, fine in rising)
        self.up = nn.ModuleList(_convolution(fine, fine) for _, fine in rising)
        self.head = nn.Conv2d(channels[0], 16, 3, padding=1)

    def forward(self, frames: Tensor) -> Tensor:
        # torch's pixel shuffles get an empty batch's shape wrong, and a batch may have no outlined frame.
        folded = frames.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3).flatten(3)
        maps = [folded.movedim(3, 1)]
        for block in self.down:
            maps.append(block(maps[-1]))
        coarse = maps.pop()
        for narrow, block in zip(self.narrow, self.up, strict=True):
            coarse = block(maps.pop() + functional.interpolate(narrow(coarse), scale_factor=2.0))
        return self.head(coarse).unflatten(1, (4, 2, 2)).permute(0, 1, 4, 2, 5, 3).flatten(4).flatten(2, 3)


class Anatomy(nn.Module):
    """Outlines, measurements and class logits for each view. `fit_anatomy` sets the buffers after training.

    Args:
        spacing: the millimetres of a pixel.
    """

    centre: Tensor
    spread: Tensor
    weight: Tensor
    bias: Tensor
    fitted: Tensor

    def __init__(self, size: str, views: int, classes: int, spacing: float) -> None:
        super().__init__()
        self.spacing = spacing
        self.outliner = Outliner(of_size(CHANNELS, size))
        self.register_buffer("centre", torch.zeros(views, len(MEASUREMENTS)))
        self.register_buffer("spread", torch.ones(views, len(MEASUREMENTS)))
        self.register_buffer("weight", torch.zeros(classes, len(MEASUREMENTS)))
        self.register_buffer("bias", torch.zeros(classes))
        self.register_buffer(
            "fitted", torch.zeros(views, dtype=torch.bool)
        )  # the views that had outlines to learn from

    def outline(self, clips: Tensor) -> Tensor:
        """Clips (N, H, W, T) to each structure's share of a pixel, (N, T, 3, H, W): RV, myocardium, LV."""
        frames = clips.movedim(3, 1)
        shares = in_pieces(self.outliner, frames.flatten(0, 1)).float().softmax(dim=1)[:, 1:]
        return shares.reshape(frames.shape[0], frames.shape[1], 3, frames.shape[2], frames.shape[3])

    def areas(self, shares: Tensor) -> Tensor:
        """(..., H, W) to square centimetres."""
        return shares.sum(dim=(-2, -1)) * self.spacing**2 / 100

    def measure(self, shares: Tensor) -> Tensor:
        """Outlines (N, T, 3, H, W) to `MEASUREMENTS` (N, M)."""
        cavity = self.areas(shares[:, :, 2])
        phases = torch.stack([cavity.argmax(dim=1), cavity.argmin(dim=1)], dim=1)
        extremes = shares[indices(shares.shape[0], shares)[:, None], phases]
        areas = self.areas(extremes)
        rv, myocardium, lv = areas.unbind(dim=2)
        walls = self._walls(extremes)
        # The added square centimetre steadies ratios at the apex and the base, where a cavity can vanish.
        return torch.cat(
            [
                areas.flatten(1),
                ((areas[:, 0] - areas[:, 1]) / (areas[:, 0] + 1))[:, ::2],
                rv / (rv + lv + 1),
                (myocardium / (myocardium + lv + 1))[:, :1],
                walls.mean(dim=2),
                walls.std(dim=2),
                (walls[:, 1:] - walls[:, :1]).std(dim=2),
            ],
            dim=1,
        )

    def _walls(self, shares: Tensor) -> Tensor:
        """Outlines (N, P, 3, H, W) to the wall's thickness in mm, (N, P, SECTORS): outer less inner radius."""
        inner, outer = shares[:, :, 2], shares[:, :, 1] + shares[:, :, 2]
        rows, columns = indices(shares.shape[3], shares)[:, None], indices(shares.shape[4], shares)
        mass = outer.sum(dim=(2, 3), keepdim=True) + 1e-6
        down, across = (axis - (outer * axis).sum(dim=(2, 3), keepdim=True) / mass for axis in (rows, columns))
        directions = indices(SECTORS, shares) * 2 * math.pi / SECTORS
        sectors = (SECTORS * torch.cos(torch.atan2(down, across)[..., None] - directions)).softmax(dim=-1)
        radii = [((part[..., None] * sectors).sum(dim=(2, 3)) * SECTORS / math.pi).sqrt() for part in (outer, inner)]
        return (radii[0] - radii[1]) * self.spacing

    def standardise(self, measurements: Tensor) -> Tensor:
        """(B, V, M) in the training patients' standard deviations, limited so that one failure can't decide."""
        return ((measurements - self.centre) / self.spread).clamp(-4, 4)

    def forward(self, measurements: Tensor) -> Tensor:
        """(B, V, M) to logits (B, V, classes); zero for a view that was never outlined."""
        return (self.standardise(measurements) @ self.weight.T + self.bias) * self.fitted[:, None]


class ViewAlignment(nn.Module):
    """An affine correction of each view's disease embedding (B, V, P), fitted by `align_views`; none until then."""

    weight: Tensor
    bias: Tensor

    def __init__(self, views: int, size: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(views, size, size))
        self.register_buffer("bias", torch.zeros(views, size))

    def forward(self, disease: Tensor) -> Tensor:
        with torch.autocast(disease.device.type, enabled=False):
            correction = torch.einsum("bvp,vqp->bvq", disease, self.weight) + self.bias
        return functional.normalize(disease + correction, dim=2)


class MoViD(MoViDNet):
    """`outputs` also has `areas` (B, V, T, 3) in cm², `measurements` (B, V, M), and the logits of each branch."""

    anatomy: Any

    def __init__(
        self,
        encoder: Any,
        views: int,
        classes: int,
        *,
        embedding: int = 128,
        fit_input_kind: bool = False,
        **others: Any,
    ) -> None:
        defaults: dict[str, Any] = {"adversary": "view", "classify_from": "features"}
        super().__init__(encoder, views, classes, embedding=embedding, **defaults | others)
        self.size_head = None if self.anatomy is None else nn.Linear(encoder.width, 6)
        self.agreement, self.alignment = nn.Identity(), ViewAlignment(views, embedding)
        self.calibration = Calibration(classes, views, fit_input_kind)

    def _fuse(self, image: Tensor, signs: Tensor | None) -> dict[str, Tensor]:
        out = self._read_views(image)
        present = out["present"]
        out["disease"] = self.alignment(out["disease"]) * present[..., None]
        if self.anatomy is not None:
            shares = self.anatomy.outline(image[present])
            out["areas"] = spread_over_views(self.anatomy.areas(shares), present)
            out["measurements"] = spread_over_views(self.anatomy.measure(shares), present)
            out["image_view_logits"] = out["view_logits"]
            out["anatomy_view_logits"] = self.anatomy(out["measurements"]).float() * present[..., None]
            weight = torch.where(self.anatomy.fitted, self.image_weight, 1.0)[:, None]
            out["view_logits"] = weight * out["image_view_logits"] + out["anatomy_view_logits"]
        return out | {"logits": mean_over_views(out["view_logits"], present)}
