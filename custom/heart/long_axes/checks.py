"""What must be true of one long-axis view by itself. Each check answers with names from `reasons`."""

from collections.abc import Collection

import numpy as np
from scipy import ndimage

from custom.heart import cycle
from custom.heart.long_axes.tracing import Trace
from custom.heart.shapes import around_heart
from custom.heart.structures import STRUCTURES


def view_flags(trace: Trace, stated: bool, confirmed: Collection[str] = ()) -> dict[str, bool]:
    """The faults of the LV's outline up to the first that is not `confirmed`, and without one those of the others.

    `stated` says whether both phases were given.
    """
    view, areas = trace.view, trace.areas
    frames = view.masks.shape[3]
    clock = cycle.Clock.believed(view.frame_seconds, view.beat_seconds, frames)
    faults = {
        "no_ventricle": lambda: not _is_ventricle(trace),
        "misnamed": lambda: _shows_other_view(trace),
        "cut_off": lambda: _touches_edge(trace, "lv") or _touches_edge(trace, "myocardium"),
        "unsteady": lambda: (
            _jumps(areas["lv"], 0.06) or _jumps(trace.wall_mm, 0.05) or _jumps(areas["myocardium"], 0.12)
        ),
        "partial_cycle": lambda: (
            frames == 1 or (not stated and (clock.too_brief(frames) or not cycle.holds_both_phases(areas["lv"])))
        ),
        "implausible": lambda: not _beats_like_a_heart(trace),
    }
    flags = {}
    for fault, holds in faults.items():
        flags[name := f"{view.kind}_{fault}"] = holds()
        if flags[name] and name not in confirmed:
            return flags
    if view.kind != "3ch" and areas["la"].any():
        flags[f"{view.kind}_la"] = not _is_atrium(trace, "la") or not np.isfinite(trace.atrium_mm).all()
    if view.kind == "4ch" and areas["ra"].any():
        flags["4ch_ra"] = not _is_atrium(trace, "ra")
    if view.kind == "4ch" and areas["rv"].any():
        distance = np.abs(trace.tricuspid[:, 1] - trace.apex[trace.ed])
        steady = np.isfinite(distance).all() and not _jumps(distance, 0.05)
        steady = steady and -3 < distance[trace.ed] - distance[trace.es] < 45
        flags["4ch_rv"] = not (steady and _is_whole(trace, "rv")) or _jumps(areas["rv"], 0.1)
    return flags


def _is_ventricle(trace: Trace) -> bool:
    """Whether every frame has one cavity, longer than wide, in a wall that is open only at a valve."""
    valve = np.abs(np.diff(trace.mitral, axis=1))
    length = trace.length[trace.ed]
    shaped = 45 < length < 150 and length**2 > 1.25 * trace.areas["lv"][trace.ed]
    return bool(shaped and (trace.walled > 0.8).all() and ((valve > 8) & (valve < 80)).all() and _is_whole(trace, "lv"))


def _shows_other_view(trace: Trace) -> bool:
    """A 2ch shows no right heart, and only a 4ch shows the right atrium."""
    size = {name: area.mean() for name, area in trace.areas.items()}
    right_atrium, right_ventricle = size["ra"] > 0.2 * size["la"], size["rv"] > 0.15 * size["lv"]
    if trace.view.kind == "4ch":
        outflow = trace.walled.mean() < 0.95  # the aortic valve of a 3ch is a gap in the wall
        return bool(size["la"] and not right_atrium and (outflow or not right_ventricle))
    return bool(right_atrium or (right_ventricle and trace.view.kind == "2ch"))


def _beats_like_a_heart(trace: Trace) -> bool:
    """Whether the wall shortens as the cavity shrinks, with a thickness that walls have, and keeps its muscle."""
    relaxed, contracted = trace.areas["myocardium"][trace.phases]
    full, empty = trace.areas["lv"][trace.phases]
    kept = 0.7 * relaxed < contracted < 2 * relaxed and 2.5 < relaxed / trace.wall_mm[trace.ed] < 30
    return bool(kept and -45 < trace.strain[trace.es] < 1 and 0.15 * full < empty < 0.99 * full)


def _is_atrium(trace: Trace, name: str) -> bool:
    """Whether it is there throughout, is steady, and does not empty while the ventricles do."""
    area = trace.areas[name]
    sized = area.min() > 200 and 500 < area.max() < 9000
    steady = not _jumps(area, 0.1) and area[trace.es] > 0.9 * area[trace.ed]
    return bool(sized and steady and _is_whole(trace, name) and not _touches_edge(trace, name))


def _is_whole(trace: Trace, name: str) -> bool:
    """Whether in each frame the chamber is nearly all one piece, with next to no holes."""
    for region in np.moveaxis(around_heart(trace.view.masks == STRUCTURES[name])[:, :, 0], 2, 0):
        pieces, outside = (np.bincount(ndimage.label(part)[0].ravel())[1:] for part in (region, ~region))
        if not len(pieces) or pieces.sum() - pieces.max() + outside[1:].sum() > 0.06 * pieces.sum():
            return False
    return True


def _touches_edge(trace: Trace, name: str) -> bool:
    masks, label = trace.view.masks, STRUCTURES[name]
    return bool((masks[[0, -1]] == label).any() or (masks[:, [0, -1]] == label).any())


def _jumps(curve: np.ndarray, share: float) -> bool:
    """Whether a frame lies further from its neighbours' mean than this `share` of the largest value.

    More is allowed where the beat has few frames.
    """
    allowed = share * curve.max() + np.ptp(curve) * 20 / len(curve) ** 2
    return len(curve) >= 8 and bool(np.abs(np.diff(curve, 2)).max() / 2 > allowed)
