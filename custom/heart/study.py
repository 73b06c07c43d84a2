"""The one way from a study's masks to its measurements. Each is right as far as the checks can tell, or NaN."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from custom.heart.given import Given
from custom.heart.measures import MAIN, MEASURES
from custom.heart.reasons import FLAGS, REASONS, blanked, explain
from custom.heart.shapes import extreme_frames
from custom.heart.stack import measure_stack
from custom.heart.structures import LONG_AXES
from custom.heart.view import View

PHASES = ("ED", "ES")


class Findings(NamedTuple):
    row: dict[str, Any]  # of measurements.csv
    segments: np.ndarray  # (16, 2): each AHA segment's mm at end-diastole and end-systole
    reasons: dict[str, list[str]]  # the measures that each of `REASONS` left blank
    view: View  # the one that was measured
    phases: dict[str, int]  # where ED and ES lie among its frames; empty if they cannot be told


def examine(views: Sequence[View], given: Given) -> Findings:
    """Measure a study from all its outlined scans, check the values, and leave blank those in doubt."""
    view, stated = main_view(views, given.phases)
    # Each kind of view adds its values to `measured`, and what its checks found to `raised`.
    measured, raised, phases, segments = measure_stack(view, replace(given, phases=stated))

    blank, reasons = blanked(raised, given.confirmed), explain(raised, given.confirmed)
    values = {name: math.nan if name in blank else measured.get(name, math.nan) for name in (*MAIN, *MEASURES)}
    segments[:, ["max_wall_mm" in blank, "grs_pct" in blank]] = np.nan
    frames = view.frames or range(view.masks.shape[3])
    row: dict[str, Any] = {name: values[name] for name in MAIN}
    row |= {f"{phase.lower()}_frame": frames[phases[phase]] + 1 if phases else math.nan for phase in PHASES}
    row |= values | {"bsa_m2": given.surface}
    row |= {f"{name}_m2": value / given.surface for name, value in values.items() if MEASURES[name].indexed}
    row["flags"] = " ".join(name for name in reasons if name in FLAGS)
    row["notes"] = " ".join([*(REASONS[name].text for name in reasons), *given.notes])
    return Findings(row | {"scan": view.name}, segments, reasons, view, phases)


def main_view(views: Sequence[View], stated: Mapping[str, int]) -> tuple[View, Mapping[str, int]]:
    """The short-axis cine with the most slices, else its ED and ES frames stored by themselves; an edited one first.

    Also returns the phases among that view's frames, as far as they are known.
    """

    def worth(view: View) -> tuple[int, ...]:
        slices, frames = view.masks.shape[2:]
        beats = frames > 1 or bool(view.phase)
        return view.kind not in LONG_AXES, slices > 1, beats, view.edited, frames > 1, slices, frames

    best = max(views, key=worth)
    stills = {view.phase: view for view in views if view.kind == best.kind and view.masks.shape == best.masks.shape}
    untimed: dict[str, Any] = {"frame_seconds": None, "beat_seconds": None}
    if best.masks.shape[3] == 1 and set(PHASES) <= set(stills):
        masks = np.concatenate([stills[phase].masks for phase in PHASES], axis=3)
        frames = tuple(stated.get(phase, math.nan) for phase in PHASES)
        return replace(stills["ED"], masks=masks, frames=frames, **untimed), {"ED": 0, "ES": 1}
    if best.frames:  # whoever outlines only some frames has picked the two phases
        among = {phase: best.frames.index(frame) for phase, frame in stated.items() if frame in best.frames}
        return replace(best, **untimed), extreme_frames(best.masks) | among
    return best, stated
