"""From a segmenter's probabilities to masks on the scan's own grid."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from custom.data.masks import STRUCTURES
from custom.data.outlines import slices_last
from custom.transforms.beat import steady

TOUCHING = np.ones((3, 3, 3), bool)
# A missed slice can cut the LV or its wall in two, but a second RV is usually the aorta.
SMALLEST_PIECE = {"rv": 1.0, "myocardium": 0.2, "lv": 0.2}


def islands(mask: np.ndarray) -> np.ndarray:
    """The stray voxels of labels (X, Y, Z): all but the heart, and each structure's lesser pieces.

    The heart is the connected part with the most myocardium and LV.
    """
    mask = np.ascontiguousarray(mask.transpose(2, 0, 1))  # labelling is fastest along long rows
    stray, inside = np.zeros(mask.shape, bool), mask > 0
    parts, count = ndimage.label(inside, TOUCHING)
    if count > 1:
        weights = np.where(mask[inside] == STRUCTURES["rv"], 0.1, 1)
        stray[inside] = parts[inside] != np.bincount(parts[inside], weights).argmax()
    for name, label in STRUCTURES.items():
        inside = (mask == label) & ~stray
        parts, count = ndimage.label(inside, TOUCHING)
        if count > 1:
            sizes = np.bincount(parts[inside])
            stray[inside] = (sizes < sizes.max() * SMALLEST_PIECE[name])[parts[inside]]
    return stray.transpose(1, 2, 0)


def likeliest(probabilities: Tensor) -> np.ndarray:
    """The uint8 `argmax(0)`, which torch is slow at along the first axis."""
    scores = probabilities.float().cpu().numpy()
    best, labels = scores.max(0), np.zeros(scores.shape[1:], np.uint8)
    for label in reversed(range(len(scores))):
        np.copyto(labels, label, where=scores[label] == best)
    return labels


def _linear(source: int, target: int, kept: slice) -> tuple[Tensor, slice]:
    """The matrix that resamples the `kept` part of an axis, and the part of the target that this reaches."""
    matrix = functional.interpolate(torch.eye(source)[None, kept], target, mode="linear")[0]
    reached = matrix.any(0).nonzero()
    part = slice(int(reached[0]), int(reached[-1]) + 1) if len(reached) else slice(0, 1)
    return matrix[:, part], part


def _extent(inside: Tensor) -> list[slice]:
    """The box around what is true, a voxel wider; everything if nothing is."""
    box = ndimage.find_objects(inside.cpu().numpy().view(np.uint8))
    return [slice(max(part.start - 1, 0), part.stop + 1) for part in box[0]] if box else [slice(0, 1)] * 3


class RestoreMaskd(Transform):
    """Turn `pred`, probabilities (T, classes, X, Y, Z), into uint8 labels (T, X, Y, Z) in the file's voxel order.

    Probabilities are interpolated, so edges fall between the network's pixels. Also adds `uncertainty`: for each frame,
    the expected share of wrong labels among the heart's voxels, from 0 to 1; a frame with no heart has 1.
    With `steady_frames`, a cine's frames are first made to agree: see `steady`.
    """

    def __init__(self, remove_islands: bool = True, steady_frames: bool = False) -> None:
        self.remove_islands, self.steady_frames = remove_islands, steady_frames

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        image, probabilities = data["original"].image, data["pred"].flatten(0, -5)  # with a batch axis or without
        masks = np.zeros((*image.array.shape[:3], len(probabilities)), np.uint8, order="F")
        target = slices_last(masks, image)
        box = _extent(probabilities[:, 0].amin(0) < 0.9)
        matrices, parts = zip(*map(_linear, probabilities.shape[2:], target.shape, box), strict=False)
        inside, uncertainty = probabilities[(..., *box)].cpu(), []
        if self.steady_frames and len(inside) == image.array.shape[3]:  # not a choice of outlined frames
            field_mm = slices_last(np.array(image.spacing), image)[0] * len(target)
            inside = steady(inside, field_mm / probabilities.shape[2])
        for index, frame in enumerate(inside):
            target[(*parts, index)], doubt = self._frame(frame.float(), matrices)
            uncertainty.append(doubt)
        return {**data, "pred": torch.from_numpy(masks).movedim(3, 0), "uncertainty": torch.tensor(uncertainty)}

    def _frame(self, probabilities: Tensor, matrices: Sequence[Tensor]) -> tuple[np.ndarray, float]:
        scores = probabilities[1:]
        for matrix in matrices:
            scores = torch.tensordot(scores, matrix, dims=([1], [0]))
        scores = torch.cat([1 - scores.sum(0, keepdim=True), scores])
        mask = likeliest(scores)
        heart = float(scores[1:].sum()) if mask.any() else 0.0
        if self.remove_islands and (stray := islands(mask)).any():
            # A speck inside another structure takes its second-best label, so that it leaves no hole.
            second = scores[:, torch.from_numpy(stray)].topk(2, dim=0).indices[1].numpy()
            mask[stray] = second
            mask[islands(mask)] = 0
        return mask, min(float((1 - scores.amax(0)).sum()) / heart, 1.0) if heart else 1.0
