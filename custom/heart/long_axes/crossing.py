"""Whether two views show the same heart: where their planes cross, both must find the LV in the same place."""

import numpy as np
from scipy import ndimage

from custom.heart.long_axes.tracing import Trace
from custom.heart.structures import LV, MYOCARDIUM
from custom.heart.view import View

BREATH_MM = 12.0  # how far a heart can lie from where it lay in another breath-hold
_ALONG = np.arange(-120.0, 121.0)  # millimetres on a crossing line, about the heart


def share_space(first: View, second: View) -> bool:
    """Whether both files tell where in the scanner they lie."""
    return bool(first.hand and second.hand)


def normal_of(view: View) -> np.ndarray:
    """The unit vector across the slices, toward the last."""
    normal = np.cross(view.affine[:3, 0], view.affine[:3, 1])
    return normal / np.linalg.norm(normal) * (np.sign(normal @ view.affine[:3, 2]) or 1)


def planes_agree(first: Trace, second: Trace) -> bool:
    """Whether two long axes find the LV equally long, and, if they share a space, at the same place."""
    lengths = np.array([first.length[first.phases], second.length[second.phases]])
    if (lengths.min(0) < [0.85, 0.8] * lengths.max(0)).any():
        return False
    if not share_space(first.view, second.view):
        return True
    if abs(normal_of(first.view) @ normal_of(second.view)) > np.cos(np.radians(12)):  # one plane under two names
        return False
    # The crossing line may graze the apex, so the LV's ends are compared. A plane can miss them by a centimetre.
    ends = [trace.in_space(np.array([trace.base[trace.ed], trace.apex[trace.ed]])) for trace in (first, second)]
    return bool(np.linalg.norm(ends[0] - ends[1], axis=1).max() < BREATH_MM + 10)


def stack_agrees(trace: Trace, stack: View, phases: list[int]) -> bool:
    """Whether most slices find the LV where the long axis does, and as wide. `phases` are the stack's ED and ES."""
    if not share_space(trace.view, stack):
        return True
    if abs(normal_of(trace.view) @ normal_of(stack)) > np.cos(np.radians(50)):
        return False
    for long_frame, short_frame in zip(trace.phases, phases, strict=True):
        errors = []
        for index, line in enumerate(_crossing_lines(trace, stack)):
            long, short = _chord(trace.view, 0, long_frame, line), _chord(stack, index, short_frame, line)
            if (stack.masks[:, :, index, short_frame] == LV).any():
                errors.append(np.nan_to_num(np.abs(long - short), nan=1e3))
        if errors and (np.median(errors, axis=0) > [BREATH_MM, 12, 14]).any():
            return False
    return True


def _crossing_lines(trace: Trace, stack: View) -> np.ndarray:
    """For each slice, the points (Z, N, 3) in RAS at which the long axis's plane cuts it."""
    normals = np.array([normal_of(trace.view), normal_of(stack)])
    along = np.cross(*normals)
    along /= np.linalg.norm(along)
    base = trace.in_space(trace.base[trace.ed])
    origins = stack.affine[:3, 3] + np.arange(stack.masks.shape[2])[:, None] * stack.affine[:3, 2]
    offsets = np.broadcast_arrays(normals[0] @ base, origins @ normals[1], along @ base)
    return np.linalg.solve([*normals, along], offsets).T[:, None] + _ALONG[:, None] * along


def _chord(view: View, index: int, frame: int, line: np.ndarray) -> np.ndarray:
    """On a `line` in one slice: the LV's middle, its width with the wall, and its cavity's width. NaN without it."""
    origin = view.affine[:3, 3] + index * view.affine[:3, 2]
    pixels = np.linalg.pinv(view.affine[:3, :2]) @ (line - origin).T
    labels = ndimage.map_coordinates(view.masks[:, :, index, frame], pixels, order=0)
    inside = _ALONG[np.isin(labels, (LV, MYOCARDIUM))]
    return np.array([inside.mean(), len(inside), np.count_nonzero(labels == LV)]) if len(inside) else np.full(3, np.nan)
