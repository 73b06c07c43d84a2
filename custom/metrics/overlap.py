"""How well an outline matches the true one, on the scan's own grid."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from monai.metrics import compute_hausdorff_distance
from scipy import ndimage

from custom.heart.structures import STRUCTURES


def dice(found: np.ndarray, truth: np.ndarray) -> float:
    """Of two bool arrays, not both empty."""
    return float(2 * np.count_nonzero(found & truth) / (np.count_nonzero(found) + np.count_nonzero(truth)))


def hd95(found: np.ndarray, truth: np.ndarray, spacing: Sequence[float]) -> float:
    """The larger of the two directed 95th-percentile surface distances of bool (X, Y, Z), in mm.

    One slice is scored in its plane. If either is empty, it is the image's diagonal, the worst that there can be.
    """
    if not found.any() or not truth.any():
        return float(np.linalg.norm(np.multiply(truth.shape, spacing)))
    (box,) = ndimage.find_objects((found | truth).view(np.uint8))
    axes = 2 if truth.shape[2] == 1 else 3
    ours, theirs = (torch.tensor(mask[box].reshape(1, 1, *mask[box].shape[:axes])) for mask in (found, truth))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # MONAI warns of an argument that it passes itself
        sizes = [float(size) for size in spacing[:axes]]
        return float(compute_hausdorff_distance(ours, theirs, include_background=True, percentile=95, spacing=sizes))


def present_structures(
    found: np.ndarray, truth: np.ndarray, structures: Iterable[str]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Both masks of each structure that either has. A missed or an invented one stays, and so scores as a failure."""
    pairs = {name: (found == STRUCTURES[name], truth == STRUCTURES[name]) for name in structures}
    return {name: pair for name, pair in pairs.items() if pair[0].any() or pair[1].any()}
