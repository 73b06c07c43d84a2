"""From a subject's scans to one tensor with a clip for each view."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform
from torch import Tensor

from custom.data.views import Cine, cine_indices, find_views, read_cine, scans_of
from custom.errors import InputError
from custom.heart.heartbeat import doubt_heartbeat
from custom.heart.structures import LONG_AXES
from custom.transforms.clips import spread_frames


class LoadViewsd(Transform):
    """Read a subject's cines and stack their views as `image` (V, H, W, `frames`); an absent view is all zero.

    Also adds `placement` (V, 6), which maps a clip back to its scan: the scan's index (-1 if absent), the slice, the
    voxel coordinates of the first pixel, and the voxels in a pixel. If `views` are given, it adds `doubt` too:
    the reason to think that a scan does not show a heartbeat, or "" if there is none.

    Args:
        views: names from basal, mid, apical, 2ch, 3ch, 4ch and cine. None takes every slice of every cine.
        transform: gets each cine as `image` (slices, H, W, T), with an affine, and must bring it to a fixed H and W.
        frames: how many are kept, spread evenly over the cycle.
        long_axis_zoom: below 1, a long axis is shrunk by this factor, so that its clip shows more. It needs that: the
            heart is longer than wide, and its motion is greatest at the base, which draws the crop off the apex.
    """

    def __init__(
        self, views: Sequence[str] | None, transform: Callable, frames: int, long_axis_zoom: float = 1.0
    ) -> None:
        self.views, self.transform, self.frames, self.long_axis_zoom = views, transform, frames, long_axis_zoom

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        scans, doubts = scans_of(data), []
        if self.views is None:
            cines = ((index, read_cine(scans, index)) for index in cine_indices(scans))
            of_cines = (self._clips(index, cine, cine.all_slices(), cine.scan.get("view")) for index, cine in cines)
            clips = [clip for of_cine in of_cines for clip in of_cine if clip["image"].any()]
        else:
            found: dict[str, dict[str, Tensor]] = {}
            for index, cine, slices in find_views(scans, self.views):
                found.update(zip(slices, self._clips(index, cine, list(slices.values()), min(slices)), strict=True))
                if any(found[name]["image"].any() for name in slices):  # a blank scan is an absent view
                    doubt = doubt_heartbeat(cine.planes(cine.image.array), cine.pixel_size)
                    doubts += [f"{cine.scan['stem']} {doubt}"] if doubt else []
            data = {**data, "scans": scans, "doubt": "; ".join(doubts)}
            some = next(iter(found.values()))
            absent = {key: torch.zeros_like(value) for key, value in some.items()}
            absent["placement"][0] = -1
            clips = [found[name] if name in found and found[name]["image"].any() else absent for name in self.views]
        if not any(clip["image"].any() for clip in clips):
            raise InputError("Its cines are blank: all voxels have one value. Export them again.")
        return {**data, **{key: torch.stack([clip[key] for clip in clips]) for key in clips[0]}}

    def _clips(self, index: int, cine: Cine, slices: list[int], view: str | None) -> list[dict[str, Tensor]]:
        zoom = self.long_axis_zoom if view in LONG_AXES else 1
        affine = torch.from_numpy(np.diag([*zoom * cine.pixel_size, 1.0, 1.0]))
        # Every slice is transformed, since together they place the crop better than the chosen ones do.
        planes = MetaTensor(torch.tensor(cine.planes(cine.image.array), dtype=torch.float32), affine=affine.clone())
        made = self.transform({"image": planes})["image"]
        to_voxels, frames = torch.linalg.solve(affine, made.affine), spread_frames(made.shape[-1], self.frames)
        place = [*to_voxels[:2, 3], *to_voxels.diag()[:2]]
        return [
            {"image": made.as_tensor()[number][..., frames], "placement": torch.tensor([index, number, *place]).float()}
            for number in slices
        ]
