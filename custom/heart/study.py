"""The one way from a study's masks to its measurements. Each is right as far as the checks can tell, or NaN."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from custom.heart.checks import timing_flags
from custom.heart.corrections import Curves, find_phases, followed_curves, overruled
from custom.heart.cycle import Clock
from custom.heart.given import Given
from custom.heart.long_axes.measuring import LongAxes, Stack, matches_stack, measure_long_axes
from custom.heart.long_axes.tracing import Trace
from custom.heart.long_axes.valves import base_flags, without_atria
from custom.heart.measures import MAIN, MEASURES
from custom.heart.reasons import FLAGS, REASONS, blanked, explain
from custom.heart.shapes import extreme_frames
from custom.heart.stack import Measured, measure_stack
from custom.heart.structures import LONG_AXES
from custom.heart.view import View

PHASES = ("ED", "ES")


class Findings(NamedTuple):
    row: dict[str, Any]  # of measurements.csv
    segments: np.ndarray  # (16, 2): each AHA segment's mm at end-diastole and end-systole
    reasons: dict[str, list[str]]  # the measures that each of `REASONS` left blank
    view: View  # the one that was measured
    phases: dict[str, int]  # where ED and ES lie among its frames; empty if they cannot be told
    traces: dict[str, Trace]  # by kind, the long axes that nothing speaks against

    @property
    def curves(self) -> Curves:
        """The measured view's volumes, with the model's frames scaled to meet a reader's corrections."""
        return followed_curves(self.view, [self.phases[one] for one in PHASES]) if self.phases else self.view.curves


def examine(views: Sequence[View], given: Given) -> Findings:
    """Measure a study from all its outlined scans, check the values, and leave blank those in doubt."""
    view, stated = main_view(views, given.phases)
    planes = (overruled(other, {}) for other in views if other.kind in LONG_AXES)
    given = replace(given, confirmed=given.confirmed.union(overruled(view, stated), *planes))
    stack = measure_stack(view, replace(given, phases=stated))
    long_axes = _long_axes(views, view, stack, given)
    if view.kind in LONG_AXES:
        stack = _without_stack(stack, long_axes.sound.get(view.kind) or next(iter(long_axes.sound.values()), None))
    measured, phases, segments = stack.values | long_axes.values, stack.phases, stack.segments
    raised = stack.raised | long_axes.raised
    raised["rejected"] = given.rejected

    blank, reasons = blanked(raised, given.confirmed), explain(raised, given.confirmed)
    values = {name: math.nan if name in blank else measured.get(name, math.nan) for name in (*MAIN, *MEASURES)}
    segments[:, ["max_wall_mm" in blank, "grs_pct" in blank]] = np.nan
    frames = view.frames or range(view.masks.shape[3])
    row: dict[str, Any] = {name: values[name] for name in MAIN}
    row |= {f"{phase.lower()}_frame": frames[phases[phase]] + 1 if phases else math.nan for phase in PHASES}
    row |= values | {"bsa_m2": given.surface}
    row |= {f"{name}_m2": value / given.surface for name, value in values.items() if MEASURES[name].indexed}
    row["flags"] = " ".join(name for name in reasons if name in FLAGS)
    absent = {"no_long_axis": not any(view.kind in LONG_AXES for view in views), "no_body": math.isnan(given.surface)}
    row["gaps"] = " ".join([*(name for name in reasons if name not in FLAGS), *filter(absent.get, absent)])
    row["notes"] = " ".join([*(REASONS[name].text for name in reasons), *given.notes])
    return Findings(row | {"scan": view.name}, segments, reasons, view, phases, long_axes.sound)


def settle_base(views: Sequence[View], given: Given) -> list[View]:
    """The views, with what the long axes show to be atrium taken out of a short-axis cine's ventricles."""
    view, stated = main_view(views, given.phases)
    if view.kind in LONG_AXES or view.phase or not any(other.kind in LONG_AXES for other in views):
        return list(views)
    stack = measure_stack(view, replace(given, phases=stated))
    if not _reference(view, stack) or stack.phases["ED"] == stack.phases["ES"]:
        return list(views)
    traces = _long_axes(views, view, stack._replace(values={}), given).sound
    masks = without_atria(view, [stack.phases[phase] for phase in PHASES], traces)
    return [replace(view, masks=masks) if other is view else other for other in views]


def _long_axes(views: Sequence[View], main: View, stack: Measured, given: Given) -> LongAxes:
    """Their measures, and what they and the `stack`, which was measured on the `main` view, say of each other."""
    chosen = []
    for kind in LONG_AXES:
        if planes := [view for view in views if view.kind == kind and view.masks.shape[2] == 1]:
            # Stated frames are those of the main view, and fit only a cine of its length.
            fitting = any(view.frames or view.masks.shape[3] in (1, main.masks.shape[3]) for view in planes)
            plane, stated = main_view(planes, given.phases if fitting else {})
            corrected = {phase: frame for phase, frame in find_phases(plane).items() if frame in plane.corrected}
            chosen.append((plane, corrected | dict(stated)))
    if not chosen:
        return LongAxes({}, {"no_long_axis": main.kind in LONG_AXES}, {})
    reference = _reference(main, stack)
    values, raised, sound = measure_long_axes(chosen, reference, given.confirmed)
    if reference:
        base = base_flags(main, sound)
        # The stack's own reasons to think it short stand.
        base |= {"missing_base": True} if stack.raised.get("missing_base") else {}
        edv, ef = (stack.values.get(name, math.nan) for name in ("lv_edv_ml", "lv_ef"))
        if "lv_ef" in blanked(stack.raised | base, given.confirmed) or matches_stack(sound, edv, ef):
            return LongAxes(values, raised | base, sound)
        return LongAxes(values, raised | {"views_disagree": True}, sound if "views_disagree" in given.confirmed else {})
    return LongAxes(values, raised, sound)


def _without_stack(stack: Measured, trace: Trace | None) -> Measured:
    """What stands for the stack in a study of long axes alone: the heart rate, if one has passed its checks."""
    if not trace:
        return stack._replace(raised={"no_stack": True})
    view, lv = trace.view, trace.areas["lv"]
    clock = Clock.believed(view.frame_seconds, view.beat_seconds, len(lv))
    raised = timing_flags(lv, clock) | {"no_stack": True}
    return stack._replace(values={"heart_rate_bpm": clock.rate(len(lv))}, raised=raised)


def _reference(view: View, stack: Measured) -> Stack | None:
    """The stack, if long axes can be held against it. It may be short, but its LV must be where its masks say."""
    doubts = ("single_slice", "empty_mask", "no_myocardium", "cut_off", "wrong_size")
    sound = stack.phases and not any(map(stack.raised.get, doubts))
    return Stack(view, [stack.phases[phase] for phase in PHASES]) if sound else None


def main_view(views: Sequence[View], stated: Mapping[str, int]) -> tuple[View, Mapping[str, int]]:
    """The short-axis cine with the most slices, else its ED and ES frames stored by themselves; an edited one first.

    Also returns the phases among that view's frames, as far as they are known.
    """

    def worth(view: View) -> tuple[int, ...]:
        slices, frames = view.masks.shape[2:]
        beats = frames > 1 or bool(view.phase)
        return (
            view.kind not in LONG_AXES,
            slices > 1,
            beats,
            view.kind == "4ch",
            bool(view.corrected),
            frames > 1,
            slices,
            frames,
        )

    best = max(views, key=worth)
    stills = {view.phase: view for view in views if view.kind == best.kind and view.masks.shape == best.masks.shape}
    untimed: dict[str, Any] = {"frame_seconds": None, "beat_seconds": None}
    if best.masks.shape[3] == 1 and set(PHASES) <= set(stills):
        masks = np.concatenate([stills[phase].masks for phase in PHASES], axis=3)
        frames = tuple(stated.get(phase, math.nan) for phase in PHASES)
        corrected = tuple(index for index, phase in enumerate(PHASES) if stills[phase].corrected)
        drafted = [*stills["ED"].drafted, *stills["ES"].drafted] if all(stills[p].drafted for p in PHASES) else ()
        pair = replace(stills["ED"], masks=masks, frames=frames, corrected=corrected, drafted=drafted, **untimed)
        return pair, {"ED": 0, "ES": 1}
    if best.frames:  # whoever outlines only some frames has picked the two phases
        among = {phase: best.frames.index(frame) for phase, frame in stated.items() if frame in best.frames}
        return replace(best, **untimed), extreme_frames(best.masks) | among
    return best, stated
