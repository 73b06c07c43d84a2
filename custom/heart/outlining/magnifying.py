"""Showing a child's heart to a network at the size of the adults' that it has learned."""

from collections.abc import Callable
from functools import partial

import numpy as np
from torch import Tensor
from torch.nn import functional

from custom.heart.shapes import CLOSED, lv_width, ring_shares
from custom.heart.structures import LV

Network = Callable[[Tensor], Tensor]
SMALL = 0.74  # of the usual width; no adult that the starter has learned from is narrower
_SEARCH, _MOST = 2.0, 3.0  # magnifications


def fitted_to_heart(
    network: Network, look: Callable[[Network], np.ndarray], usual_width: float | None
) -> tuple[Network, np.ndarray]:
    """The network, magnified if the heart is small, and the labels (X, Y, Z, 1) that `look` gets from it."""
    masks = look(network)
    if not usual_width or (
        lv_width(masks, (1, 1)) > SMALL * usual_width and _ringed(masks) > 0.5 * (masks == LV).sum()
    ):
        return network, masks
    closer = look(partial(magnified, network, _SEARCH))
    width = lv_width(closer, (1, 1))
    if not 0 < width < SMALL * usual_width or _ringed(closer) < 0.7 * max(_ringed(masks), (closer == LV).sum()):
        return network, masks
    return partial(magnified, network, min(usual_width / width, _MOST)), closer


def magnified(network: Network, zoom: float, images: Tensor) -> Tensor:
    """Logits (N, classes, X, Y, Z) for `images` (N, 1, X, Y, Z), which the network sees `zoom` times larger."""

    def resized(maps: Tensor, size: list[int], mode: str) -> Tensor:
        planes = functional.interpolate(maps.movedim(4, 2).flatten(1, 2), size, mode=mode, antialias=True)
        return planes.unflatten(1, (maps.shape[1], -1)).movedim(2, 4)

    size = list(images.shape[2:4])
    larger = resized(images, [round(zoom * side) for side in size], "bicubic")
    return resized(network(larger).softmax(1), size, "bilinear").clamp(min=1e-6).log()


def _ringed(masks: np.ndarray) -> int:
    """How many of the LV's voxels lie in closed rings of myocardium."""
    return int(np.count_nonzero(masks == LV, axis=(0, 1))[ring_shares(masks) >= CLOSED].sum())
