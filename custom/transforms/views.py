"""From a subject's scans to one tensor with a clip for each view."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform
from torch import Tensor

from custom.data.heartbeat import doubt_heartbeat
from custom.data.views import Cine, cine_indices, find_views, read_cine, scans_of
from custom.errors import InputError
from custom.transforms.clips import spread_frames

STRUCTURES = 3  # RV cavity, myocardium, LV cavity
MOST_OUTLINES = 6  # neighbouring frames of a fully outlined cine teach little more


class LoadViewsd(Transform):
    """Read a subject's cines and stack their views as `image` (V, H, W, `frames`); an absent view is all zero.

    Also adds `placement` (V, 6), which maps a clip back to its scan: the scan's index (-1 if absent), the slice, the
    voxel coordinates of the first pixel, and the voxels in a pixel. With `views` also `doubt`: why a scan that
    was read is no cine of a heartbeat, or "".

    Args:
        views: names from basal, mid, apical, 2ch, 3ch, 4ch and cine. None takes every slice of every cine.
        transform: gets each cine as `image` (slices, H, W, T), with an affine, and must bring it to a fixed H and W.
            With outlines it also gets their frames as `outlined` and a map for each structure as `mask`.
        frames: how many are kept, spread evenly over the cycle.
        outlines: also add, for each view, `_outlined` (K, H, W) and `_masks` (K, 3, H, W), the share of each pixel
            in each structure from 0 to 255. K is 0 for a view without outlines.
    """

    def __init__(self, views: Sequence[str] | None, transform: Callable, frames: int, outlines: bool = False) -> None:
        self.views, self.transform, self.frames, self.outlines = views, transform, frames, outlines

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        scans, doubts = scans_of(data), []
        if self.views is None:
            cines = ((index, read_cine(scans, index)) for index in cine_indices(scans))
            clips = [clip for index, cine in cines for clip in self._clips(index, cine, cine.all_slices())]
            clips = [clip for clip in clips if clip["image"].any()]
        else:
            found: dict[str, dict[str, Tensor]] = {}
            for index, cine, slices in find_views(scans, self.views):
                found.update(zip(slices, self._clips(index, cine, list(slices.values())), strict=True))
                if any(found[name]["image"].any() for name in slices):  # a blank scan is an absent view
                    doubt = doubt_heartbeat(cine.planes(cine.image.array), cine.pixel_size)
                    doubts += [f"{cine.scan['stem']} {doubt}"] if doubt else []
            data = {**data, "doubt": "; ".join(doubts)}
            some = next(iter(found.values()))
            absent = {key: torch.zeros_like(value[:0] if key[0] == "_" else value) for key, value in some.items()}
            absent["placement"][0] = -1
            clips = [found[name] if name in found and found[name]["image"].any() else absent for name in self.views]
        if not any(clip["image"].any() for clip in clips):
            raise InputError("Its cines are blank: all voxels have one value. Export them again.")
        collected = {key: [clip[key] for clip in clips] for key in clips[0]}
        return {**data, **{key: value if key[0] == "_" else torch.stack(value) for key, value in collected.items()}}

    def _clips(self, index: int, cine: Cine, slices: list[int]) -> list[dict[str, Tensor]]:
        affine = torch.from_numpy(np.diag([*cine.pixel_size, 1.0, 1.0]))
        arrays = {"image": cine.image.array}
        if pairs := (_most_different(cine.outlines()) if self.outlines else []):
            arrays["outlined"] = np.stack([frame for frame, _ in pairs], axis=-1)
            arrays["mask"] = np.stack([mask == k + 1 for _, mask in pairs for k in range(STRUCTURES)], axis=-1)
        # All slices, since together they place the crop better than the chosen ones do.
        made = self.transform(
            {
                key: MetaTensor(torch.tensor(cine.planes(array), dtype=torch.float32), affine=affine.clone())
                for key, array in arrays.items()
            }
        )
        to_voxels = torch.linalg.solve(affine, made["image"].affine)
        made = {key: made[key].as_tensor() for key in arrays}
        clips = []
        for number in slices:
            image = made["image"][number]
            clip = {
                "image": image[..., spread_frames(image.shape[-1], self.frames)],
                "placement": torch.tensor([index, number, *to_voxels[:2, 3], *to_voxels.diagonal()[:2]]).float(),
            }
            if self.outlines:
                # A slice with nothing drawn on any frame may be one that nobody outlined.
                drawn = bool(pairs) and bool(made["mask"][number].any())
                frames, masks = (made[key][number] if drawn else image[..., :0] for key in ("outlined", "mask"))
                clip["_outlined"] = frames.movedim(2, 0).clone()
                clip["_masks"] = (255 * masks.movedim(2, 0).unflatten(0, (-1 if drawn else 0, 3))).round().byte()
            clips.append(clip)
        return clips


def _most_different(pairs: list[tuple[np.ndarray, np.ndarray]]) -> list[tuple[np.ndarray, np.ndarray]]:
    """At most `MOST_OUTLINES`, from the fullest LV to the emptiest, both included."""
    ordered = sorted(pairs, key=lambda pair: -np.count_nonzero(pair[1] == STRUCTURES))
    return [ordered[round(place)] for place in np.linspace(0, len(pairs) - 1, min(len(pairs), MOST_OUTLINES))]
