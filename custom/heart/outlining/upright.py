"""Outline a long-axis cine by finding the heart, and turning it upright before the network looks closely.

A small network learns the heart's shape far better in one pose than in all. A place is a complex number, in pixels.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from custom.heart.long_axes.landmarks import heart_pose, points_of
from custom.heart.outlining.masks import islands, likeliest
from custom.heart.structures import LA, LV, MYOCARDIUM, OF_VIEW, RA, RV

PIXEL_MM = 2.0  # the network's
BOX = (96, 112)  # its pixels across and along the heart
_FRAMES_AT_ONCE = 8

Network = Callable[[Tensor], Tensor]


class _Pose(NamedTuple):
    """A box in the picture."""

    centre: complex
    step: complex  # one of the network's pixels across the heart; a quarter turn from it lies the apex
    size: tuple[int, int] = BOX

    def to_picture(self, places: np.ndarray) -> np.ndarray:
        return self.centre + self.step * (places - _middle(self.size))

    def to_box(self, places: np.ndarray) -> np.ndarray:
        return _middle(self.size) + (places - self.centre) / self.step


@torch.no_grad()
def outline_long_axis(frames: Tensor, pixel_mm: float, network: Network, view: str) -> Tensor:
    """Frames (T, X, Y) to probabilities (T, 6, X, Y). `network` takes (N, 1, X, Y, 1), and gives logits."""
    pose = _find(frames, PIXEL_MM / pixel_mm, network)
    upright = _cut(frames, pose)
    # Each frame is seen with its mirror image.
    found = (_predict(upright, network) + _predict(upright.flip(1), network).flip(2)) / 2
    # Slivers of a chamber that the view lacks are dropped. A whole one stays, to show that the view is misnamed.
    for name, right, left in (("rv", RV, LV), ("ra", RA, LA)):
        if name not in OF_VIEW[view] and found[:, right].sum() < 0.2 * found[:, left].sum():
            found[:, right] = 0
    inside = _sample(found[:, 1:], pose.to_box(_places(frames.shape[1:])), "bilinear")
    return torch.cat([(1 - inside.sum(1, keepdim=True)).clamp(min=0), inside], dim=1)


def _find(frames: Tensor, step: float, network: Network) -> _Pose:
    """The heart is looked for in the whole picture, turned four ways. Of what that finds, the surest upright wins."""
    side = int(-(-max(frames.shape[1:]) / step // 16) * 16)
    key = frames[:: -(-len(frames) // 2)]  # about the two ends of the beat
    motion = ndimage.gaussian_filter(frames.std(0, correction=0).cpu().numpy(), 3 * step) + 1e-6
    best, score = _Pose(_middle(frames.shape[1:]), step), 0.0
    for turn in (1, 1j, -1, -1j):
        pose, sureness = _look(key[:1], _Pose(_middle(frames.shape[1:]), step * turn, (side, side)), network, motion)
        if sureness and abs(pose.centre - best.centre) + 40 * abs(pose.step - best.step) > 15 * step * bool(score):
            pose, sureness = _look(key, _look(key[:1], pose, network, motion)[0], network, motion)
            best, score = (pose, sureness) if sureness > score else (best, score)
    return best


def _look(frames: Tensor, pose: _Pose, network: Network, motion: np.ndarray) -> tuple[_Pose, float]:
    """The upright pose of the heart that the network sees in this box, and how much it is like a beating heart."""
    poses, sureness = [], 0.0
    for found in _predict(_cut(frames, pose), network):
        mask = likeliest(found)
        mask[islands(mask[..., None])[..., 0]] = 0
        if not (seen := heart_pose(mask, (1, 1))):
            continue
        poses.append((pose.to_picture(np.array(seen[0])), seen[1]))
        places = pose.to_picture(points_of(mask > 0, (1, 1)))
        moving = ndimage.map_coordinates(motion, [places.real, places.imag], order=0).mean() / motion.max()
        sure = found.amax(0).cpu().numpy() ** 8
        sureness += moving * np.prod([sure[mask == label].sum() + 1 for label in (MYOCARDIUM, LV, LA)]) ** (1 / 3)
    if not poses:
        return pose._replace(size=BOX), 0.0
    centre, axis = np.array(poses).mean(0)
    return _Pose(centre, pose.step * np.exp(1j * np.angle(axis)) / 1j), sureness


def _cut(frames: Tensor, pose: _Pose) -> Tensor:
    """(T, X, Y) to what lies in the box."""
    return scale_box(_sample(frames[:, None], pose.to_picture(_places(pose.size)), "bicubic")[:, 0])


def scale_box(frames: Tensor) -> Tensor:
    """(T, X, Y) as the network takes them, with their 99th percentile at 1."""
    frames = frames.clamp(min=0)
    return (frames / (float(np.percentile(frames[:, ::2, ::2].cpu(), 99)) or 1)).clamp(max=1.5)


def _predict(pictures: Tensor, network: Network) -> Tensor:
    return torch.cat([network(part[:, None, ..., None])[..., 0].softmax(1) for part in pictures.split(_FRAMES_AT_ONCE)])


def _sample(maps: Tensor, places: np.ndarray, mode: str) -> Tensor:
    """(T, C, X, Y) at `places` (x, y), as (T, C, x, y). Beyond the maps lies 0."""
    grid = (2 * np.stack([places.imag, places.real], axis=-1) + 1) / maps.shape[:1:-1] - 1
    planes = functional.grid_sample(
        maps.flatten(0, 1)[None], torch.from_numpy(grid)[None].to(maps), mode, "zeros", False
    )
    return planes[0].unflatten(0, maps.shape[:2])


def _places(size: tuple[int, ...]) -> np.ndarray:
    return np.arange(size[0])[:, None] + 1j * np.arange(size[1])


def _middle(size: tuple[int, ...]) -> complex:
    return complex(size[0] - 1, size[1] - 1) / 2
