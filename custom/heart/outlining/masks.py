"""From a network's probabilities to masks in the scan's own pixels."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from custom.heart.outlining.steadying import steady, steady_long_axis
from custom.heart.structures import RV, STRUCTURES

TOUCHING = np.ones((3, 3, 3), bool)
# A missed slice can cut the LV or its wall in two, but a second RV is usually the aorta.
SMALLEST_PIECE = {"rv": 1.0, "myocardium": 0.2, "lv": 0.2, "la": 1.0, "ra": 1.0}


def draw_masks(
    probabilities: Tensor, shape: Sequence[int], pixel_mm: float, remove_islands: bool, steady_frames: bool
) -> tuple[np.ndarray, list[float]]:
    """Probabilities (T, classes, x, y, z) as uint8 labels (*shape, T), whose pixels measure `pixel_mm` along X.

    Probabilities are interpolated, so edges fall between the network's pixels. Also returns each frame's uncertainty:
    the expected share of wrong labels among the heart's voxels, from 0 to 1. A frame with no heart has 1.

    Args:
        remove_islands: drop stray pieces. See `islands`.
        steady_frames: first make the frames agree. See `steady`.
    """
    masks = np.zeros((*shape, len(probabilities)), np.uint8, order="F")
    box = _extent(probabilities[:, 0].amin(0) < 0.9)
    matrices, parts = zip(*map(_linear, probabilities.shape[2:], shape, box), strict=True)
    inside, uncertainty = probabilities[:, :, *box].cpu(), []
    if steady_frames and inside.shape[1] > len(STRUCTURES):
        inside = steady_long_axis(inside)
    elif steady_frames:
        inside = steady(inside, pixel_mm * shape[0] / probabilities.shape[2])
    for index, frame in enumerate(inside):
        masks[(*parts, index)], doubt = _frame(frame.float(), matrices, remove_islands)
        uncertainty.append(doubt)
    return masks, uncertainty


def islands(mask: np.ndarray) -> np.ndarray:
    """The stray voxels of labels (X, Y, Z): all but the heart, and each structure's lesser pieces.

    The heart is the connected part with the most myocardium and LV.
    """
    mask = np.ascontiguousarray(mask.transpose(2, 0, 1))  # labelling is fastest along long rows
    stray, inside = np.zeros(mask.shape, bool), mask > 0
    parts, count = ndimage.label(inside, TOUCHING)
    if count > 1:
        weights = np.where(mask[inside] == RV, 0.1, 1)
        stray[inside] = parts[inside] != np.bincount(parts[inside], weights).argmax()
    for name, label in list(STRUCTURES.items())[: mask.max()]:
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


def _frame(probabilities: Tensor, matrices: Sequence[Tensor], remove_islands: bool) -> tuple[np.ndarray, float]:
    scores = probabilities[1:]
    for matrix in matrices:
        scores = torch.tensordot(scores, matrix, dims=([1], [0]))
    scores = torch.cat([1 - scores.sum(0, keepdim=True), scores])
    mask = likeliest(scores)
    heart = float(scores[1:].sum()) if mask.any() else 0.0
    if remove_islands and (stray := islands(mask)).any():
        # A speck inside another structure takes its second-best label, so that it leaves no hole.
        second = scores[:, torch.from_numpy(stray)].topk(2, dim=0).indices[1].numpy()
        mask[stray] = second
        mask[islands(mask)] = 0
    return mask, min(float((1 - scores.amax(0)).sum()) / heart, 1.0) if heart else 1.0
