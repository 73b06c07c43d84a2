"""Where the long axes put the mitral and tricuspid valves in the short-axis stack.

A height is in millimetres from the centre of the stack's most basal slice, away from the apex.
"""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from custom.heart.long_axes.crossing import normal_of, share_space
from custom.heart.long_axes.tracing import Trace
from custom.heart.structures import LV, MYOCARDIUM, RV
from custom.heart.view import View

_SLACK_MM = 4.0  # along the heart's axis, between two breath-holds


def base_flags(stack: View, traces: Mapping[str, Trace]) -> dict[str, bool]:
    """Whether the stack stops short of the mitral valve at end-diastole. Empty if the long axes cannot tell."""
    planes = _placed(stack, traces)
    if not planes:
        return {}
    valve = np.mean([_heights(stack, trace, trace.base)[trace.ed] for trace in planes])
    # A slice stands for half the way to the next one.
    beyond = valve - stack.spacing[2] / 2
    return {"missing_base": bool(beyond > _SLACK_MM)} | ({"doubtful_base": False} if beyond < 0 else {})


def without_atria(stack: View, phases: list[int], traces: Mapping[str, Trace]) -> np.ndarray:
    """The stack's labels, less each ventricle in the slices and frames that lie clearly beyond its valve.

    `phases` are the stack's frames of end-diastole and end-systole.
    """
    masks, planes = stack.masks.copy(), _placed(stack, traces)
    if not planes:
        return masks
    levels = _slice_heights(stack, planes[0])[:, None]

    def highest(trace: Trace, hinges: np.ndarray) -> np.ndarray:
        return _on_clock(_heights(stack, trace, hinges).max(1), trace, phases, masks.shape[3])

    # A ring of wall is no atrium, so the LV is cut only above its highest hinge.
    mitral = np.max([highest(trace, trace.mitral) for trace in planes], axis=0)
    masks[np.isin(masks, (LV, MYOCARDIUM)) & (levels > mitral + _SLACK_MM)] = 0
    if (four := traces.get("4ch")) in planes and np.isfinite(four.tricuspid).all():
        # The outflow tract rises above the tricuspid valve too, but the 4ch's plane passes below it.
        for index, frame in np.argwhere(levels > highest(four, four.tricuspid) + _SLACK_MM):
            pieces = ndimage.label(masks[:, :, index, frame] == RV)[0]
            crossed = pieces[(pieces > 0) & _near_plane(stack, index, four.view)]
            masks[:, :, index, frame][np.isin(pieces, crossed)] = 0
    return masks


def _near_plane(stack: View, index: int, view: View) -> np.ndarray:
    """Which pixels (X, Y) of a slice lie in the plane of `view`."""
    places = np.moveaxis(np.indices(stack.masks.shape[:2]), 0, 2) @ stack.affine[:3, :2].T
    return np.abs((places + _slice_origins(stack)[index] - view.affine[:3, 3]) @ normal_of(view)) < _SLACK_MM


def _placed(stack: View, traces: Mapping[str, Trace]) -> list[Trace]:
    return [trace for kind, trace in traces.items() if kind != "3ch" and share_space(stack, trace.view)]


def _upward(stack: View, trace: Trace) -> np.ndarray:
    apex, base = trace.in_space(np.array([trace.apex[trace.ed], trace.base[trace.ed]]))
    return normal_of(stack) * np.sign(normal_of(stack) @ (base - apex))


def _slice_origins(stack: View) -> np.ndarray:
    return stack.affine[:3, 3] + np.arange(stack.masks.shape[2])[:, None] * stack.affine[:3, 2]


def _slice_heights(stack: View, trace: Trace) -> np.ndarray:
    heights = _slice_origins(stack) @ _upward(stack, trace)
    return heights - heights.max()


def _heights(stack: View, trace: Trace, points: np.ndarray) -> np.ndarray:
    up = _upward(stack, trace)
    return trace.in_space(points) @ up - (_slice_origins(stack) @ up).max()


def _on_clock(curve: np.ndarray, trace: Trace, phases: list[int], frames: int) -> np.ndarray:
    """A long axis's `curve` at the stack's frames, with end-diastole and end-systole matched."""
    ed, es = phases
    length = len(curve)
    since = np.interp(
        (np.arange(frames) - ed) % frames, [0, (es - ed) % frames, frames], [0, (trace.es - trace.ed) % length, length]
    )
    return np.interp(trace.ed + since, np.arange(length), curve, period=length)
