"""Filling a cine's hidden patches from its visible pixels, without learning: the masked autoencoder's baseline."""

import torch
from einops import repeat
from torch import Tensor

from custom.networks.cine.patches import indices


def _weights_in_time(visible: Tensor) -> Tensor:
    """(..., T) bool to (..., T, T): each frame as a mix of the nearest visible frames before and after it."""
    frames = visible.shape[-1]
    time = indices(frames, visible)
    since = (time[:, None] - time) % frames
    sides = []
    for distance in (since, since.T):
        distance = torch.where(visible[..., None, :], distance, frames)
        nearest = distance.amin(dim=-1, keepdim=True)
        sides.append((distance == nearest) / nearest.clamp(min=1))
    weights = sides[0] + sides[1]
    return weights / weights.sum(dim=-1, keepdim=True)


def _closeness(length: int, like: Tensor) -> Tensor:
    place = indices(length, like)
    return (1.0 + (place[:, None] - place).abs()) ** -3


def interpolate_hidden(cine: Tensor, visible: Tensor) -> Tensor:
    """A cine (B, H, W, T) with everything outside the `visible` patches (B, h, w, t; bool) replaced.

    A hidden pixel is interpolated linearly in time, around the cycle. One that is hidden in every frame is the mean of
    its frame's other pixels, weighted by closeness.
    """
    _, height, width, frames = cine.shape
    _, h, w, t = visible.shape
    visible = repeat(visible, "b h w t -> b h w (t k)", k=frames // t)
    with torch.autocast("cuda" if cine.is_cuda else "cpu", enabled=False):
        columns = cine.float().reshape(-1, h, height // h, w, width // w, frames)
        columns = torch.where(visible[:, :, None, :, None], columns, 0.0)
        filled = torch.einsum("bhwts,bhxwys->bhxwyt", _weights_in_time(visible), columns)
        filled = filled.reshape(-1, height, width, frames)

        known = repeat(visible.any(dim=-1), "b h w -> b (h x) (w y) 1", x=height // h, y=width // w)
        rows, across = _closeness(height, cine), _closeness(width, cine)
        spread = rows @ torch.cat([filled, known.float()], dim=-1).movedim(3, 1) @ across
        return torch.where(known, filled, (spread[:, :-1] / spread[:, -1:]).movedim(1, 3))
