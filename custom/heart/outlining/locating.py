"""Segment a cine by finding the heart once and then looking only there."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer, sliding_window_inference
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from custom.heart.outlining.magnifying import fitted_to_heart
from custom.heart.outlining.masks import islands, likeliest
from custom.heart.structures import LV

Box = tuple[slice, slice]
Pose = tuple[tuple[int, ...], bool]
PIXELS_AT_ONCE = {"cpu": 100_000, "cuda": 4_000_000}  # a CPU is fastest while a batch's maps fit its cache
# The axes to mirror, and whether to transpose then. The first four are two turns and two mirror images.
POSES: list[Pose] = [
    ((), False),
    ((2,), True),
    ((2, 3), True),
    ((3,), False),
    ((2, 3), False),
    ((3,), True),
    ((), True),
    ((2,), False),
]


class Outliner(Inferer):
    """Scans (B, T, X, Y, Z) to probabilities (B, T, classes, X, Y, Z), with a network that takes (N, 1, X, Y, Z).

    The heart is found on one whole frame, and every frame is then segmented in a box around it. If the heart reaches
    the edge of that box in any frame, the box is found again from those frames too.

    Args:
        patch_size: what the network was trained on, and the smallest box.
        margin: pixels between the heart and the box's edge.
        windows: the network takes only `patch_size`, so anything larger goes through half-overlapping windows.
        augment: average over all eight `POSES`.
        box_percentiles: clip each frame to these percentiles of the box and scale it to 256 greys, as CineMA does.
        locate: false segments the whole of every frame.
        poses: how many of `POSES` to average over otherwise.
        usual_width: pixels across an adult's LV with its wall. A much smaller heart is magnified to that.
    """

    def __init__(
        self,
        patch_size: Sequence[int],
        margin: int = 8,
        windows: bool = False,
        augment: bool = False,
        box_percentiles: Sequence[float] | None = None,
        locate: bool = True,
        poses: int = 1,
        usual_width: float | None = None,
    ) -> None:
        self.patch_size, self.margin, self.windows, self.usual_width = tuple(patch_size), margin, windows, usual_width
        self.poses, self.box_percentiles, self.locate = POSES if augment else POSES[:poses], box_percentiles, locate

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        scans = []
        for frames in inputs.as_subclass(Tensor)[:, :, None]:
            # A network that sees neighbouring slices would answer a little differently to the same stack upside down.
            if not self.windows and frames[..., 0].sum() < frames[..., -1].sum():
                scans.append(self._scan(frames.flip(4), network).flip(4))
            else:
                scans.append(self._scan(frames, network))
        return scans[0][None] if len(scans) == 1 else torch.stack(scans)

    def _scan(self, frames: Tensor, network: Callable[..., Tensor]) -> Tensor:
        size = frames.shape[2:4]
        box = (slice(0, size[0]), slice(0, size[1]))
        found = None
        if self.locate:
            look = partial(self._look, frames[:1])
            network, first = fitted_to_heart(network, look, None if self.windows else self.usual_width)
            found = first.max(axis=(2, 3))
        if found is not None and not found.any() and len(frames) > 1:
            found = self._find(frames[len(frames) // 2, None], network)
        if found is not None and found.any():
            box = self._box(found)
        inside = self._predict(frames[:, :, *box], network, self.poses)
        if found is not None and (cut := _cut_frames(inside, box, size)):
            wider = self._box(np.maximum(found, self._find(frames[cut[:: len(cut) // 3 + 1]], network)))
            if wider != box:
                box, inside = wider, self._predict(frames[:, :, *wider], network, self.poses)
        probabilities = inside.new_zeros((*inside.shape[:2], *frames.shape[2:]))
        probabilities[:, 0] = 1
        probabilities[:, :, *box] = inside
        return probabilities

    def _look(self, frames: Tensor, network: Callable[..., Tensor]) -> np.ndarray:
        """These whole frames' labels (X, Y, Z, T), from one pose and without stray pieces."""
        masks = map(likeliest, self._predict(frames, network, POSES[:1]))
        return np.stack([np.where(islands(mask), 0, mask) for mask in masks], axis=3)

    def _find(self, frames: Tensor, network: Callable[..., Tensor]) -> np.ndarray:
        """The highest label (X, Y) that any slice of these frames has at each pixel."""
        return self._look(frames, network).max(axis=(2, 3))

    def _box(self, found: np.ndarray) -> Box:
        """At least a patch, centred on the LV as far as the whole heart and the image allow."""
        (heart,) = ndimage.find_objects((found > 0).view(np.uint8))
        (centre,) = ndimage.find_objects((found == LV).view(np.uint8)) or [heart]
        box = []
        for whole, middle, patch, length in zip(heart, centre, self.patch_size, found.shape, strict=False):
            low, high = whole.start - self.margin, whole.stop + self.margin
            side = min(max(patch, -(-(high - low) // 16) * 16), length)
            start = np.clip((middle.start + middle.stop - side) // 2, min(high - side, low), low)
            start = int(np.clip(start, 0, length - side))
            box.append(slice(start, start + side))
        return box[0], box[1]

    def _predict(self, frames: Tensor, network: Callable[..., Tensor], poses: Sequence[Pose]) -> Tensor:
        """(T, 1, X, Y, Z) to half-precision probabilities (T, classes, X, Y, Z)."""
        if self.box_percentiles:
            frames = torch.stack([_rescale(frame, self.box_percentiles) for frame in frames])
        count, _, width, height, depth = frames.shape
        by_slice = self.windows and self.patch_size[2] == 1
        if by_slice:
            frames = frames.movedim(4, 1).reshape(-1, 1, width, height, 1)
        batch = max(PIXELS_AT_ONCE.get(frames.device.type, 1_000_000) // frames[0].numel(), 1)
        result = torch.cat([self._averaged(part, network, poses).half() for part in frames.split(batch)])
        return result[..., 0].unflatten(0, (count, depth)).movedim(1, 4) if by_slice else result

    def _averaged(self, images: Tensor, network: Callable[..., Tensor], poses: Sequence[Pose]) -> Tensor:
        total: Any = 0
        for axes, transposed in poses:
            swap = (2, 3 if transposed else 2)
            total += self._probabilities(images.flip(axes).transpose(*swap), network).transpose(*swap).flip(axes)
        return total / len(poses)

    def _probabilities(self, images: Tensor, network: Callable[..., Tensor]) -> Tensor:
        def softmax(batch: Tensor) -> Tensor:
            return network(batch).softmax(1)

        if not self.windows:
            return softmax(images)
        size = images.shape[2:]
        missing = [max(patch - length, 0) for patch, length in zip(self.patch_size, size, strict=True)]
        padded = functional.pad(images, (0, missing[2], 0, missing[1], 0, missing[0]))
        result: Any = sliding_window_inference(padded, self.patch_size, len(images), softmax, overlap=0.5)
        return result[:, :, : size[0], : size[1], : size[2]]


def _rescale(frame: Tensor, percentiles: Sequence[float]) -> Tensor:
    low, high = np.percentile(frame.cpu().numpy(), percentiles).tolist()
    return (((frame - low) / (high - low or 1)).clamp(0, 1) * 255).floor() / 255


def _cut_frames(probabilities: Tensor, box: Box, size: Sequence[int]) -> list[int]:
    """The frames whose heart touches a side of the box that is not also a side of the image."""
    cut = torch.zeros(len(probabilities), dtype=torch.bool, device=probabilities.device)
    for axis, part in enumerate(box):
        for index, inner in ((0, part.start > 0), (-1, part.stop < size[axis])):
            if inner:
                cut |= (probabilities[:, 0].select(axis + 1, index) < 0.5).flatten(1).any(1)
    return cut.nonzero()[:, 0].tolist()
