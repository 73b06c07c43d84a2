"""Measuring a short-axis stack: the ventricles' volumes and rates, and the LV's wall."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from custom.heart import cycle
from custom.heart.checks import curve_flags, shape_flags, value_flags
from custom.heart.continuity import order_flags, step_flags
from custom.heart.corrections import find_phases, followed_curves, spare_corrected
from custom.heart.given import Given
from custom.heart.reasons import blanked
from custom.heart.shapes import around_heart, shows_heart
from custom.heart.structures import LONG_AXES, LV, MYOCARDIUM
from custom.heart.view import View
from custom.heart.wall import SEGMENTS, measure_wall, ray_angles, strains

MYOCARDIUM_G_PER_ML = 1.05


class Measured(NamedTuple):
    """A stack's values before any is left blank, and what the checks say of them."""

    values: dict[str, float]  # by the names in `MEASURES`
    raised: dict[str, bool]  # by the names in `REASONS`
    phases: dict[str, int]  # where ED and ES lie among the view's frames; empty if they cannot be told
    segments: np.ndarray  # (16, 2): each AHA segment's mm at end-diastole and end-systole


def measure_stack(view: View, given: Given) -> Measured:
    """The phases are the `given` ones, else those that `find_phases` finds.

    Of a single slice or a long axis, only the phases are found.
    """
    view = replace(view, masks=np.where(view.masks > LV, 0, view.masks)) if view.masks.max() > LV else view
    masks, spacing, long_axis = view.masks, view.spacing, view.kind in LONG_AXES
    frames = masks.shape[3]
    stated = dict(given.phases) if frames > 1 else {}
    raised = {"single_slice": long_axis or masks.shape[2] == 1, "single_frame": frames == 1}
    raised["phases_outside"] = not all(0 <= frame < frames for frame in stated.values())
    phases = find_phases(view) | ({} if raised["phases_outside"] else stated)
    chosen = [phases["ED"], phases["ES"]]
    curves, pair, hand = followed_curves(view, chosen), masks[..., chosen], view.hand
    likeness = np.array(view.likeness)
    if view.apex_first(chosen):
        pair, hand, likeness = pair[:, :, ::-1], hand and -hand, np.flip(likeness)
    clock = cycle.Clock.believed(view.frame_seconds, view.beat_seconds, frames)

    # A reader who outlines a phase has chosen it.
    if frames > 1 and all(phase in stated or frame in view.corrected for phase, frame in phases.items()):
        stated = phases
    used = chosen if len(stated) == 2 else slice(None)
    raised["empty_mask"] = not curves["lv"][used].all()
    outlined = (pair == MYOCARDIUM).any() or not (pair == LV).any()  # a model may outline the cavities alone
    raised["no_heart"] = not long_axis and outlined and not shows_heart(pair)
    if frames > 1 and len(stated) < 2 and not raised["no_heart"]:
        broken = raised["empty_mask"] or cycle.jumps(curves["lv"]).any()
        curve = curves["rv"] if broken and curves["rv"].all() else curves["lv"]
        raised["partial_cycle"] = clock.too_brief(frames) or not cycle.holds_both_phases(curve)
    if any(map(raised.get, ("no_heart", "single_frame", "partial_cycle", "phases_outside"))) or not curves["lv"].any():
        phases = {}
    if raised["single_slice"] or raised["no_heart"]:
        return Measured({}, raised, phases, np.full((len(SEGMENTS), 2), np.nan))

    raised |= shape_flags(pair, spacing) | curve_flags(curves, chosen, clock)
    raised |= order_flags(around_heart(pair), spacing, likeness)
    raised |= step_flags(np.delete(np.count_nonzero(around_heart(masks) == LV, axis=(0, 1)), view.corrected, axis=1))
    raised |= spare_corrected(view, chosen, raised)
    raised["rv_empty_mask"] = not curves["rv"][used].all()
    wall, gaps, segments = _wall(around_heart(pair), spacing, hand)
    values = _volumes(curves, chosen, clock) | wall
    raised |= gaps
    raised |= value_flags(values, curves["myocardium"][chosen], raised, given)
    if len(stated) < 2 and blanked(raised, given.confirmed) & {"lv_ef", "rv_ef"} == {"lv_ef"}:
        raised["rv_out_of_phase"] = bool(values["rv_sv_ml"] < 0.85 * np.ptp(curves["rv"]))
    return Measured(values, raised, phases, segments)


def _volumes(curves: Mapping[str, np.ndarray], chosen: list[int], clock: cycle.Clock) -> dict[str, float]:
    frames, step = len(curves["lv"]), clock.step
    rate = clock.rate(frames)
    values = {"lv_mass_g": float(curves["myocardium"][chosen[0]]) * MYOCARDIUM_G_PER_ML, "heart_rate_bpm": rate}
    for side in ("lv", "rv"):
        full, empty = (float(volume) or math.nan for volume in curves[side][chosen])
        stroke = full - empty
        of_side = {"edv_ml": full, "esv_ml": empty, "sv_ml": stroke, "ef": 100 * stroke / full}
        of_side["co_l_min"] = stroke * rate / 1000
        if step and frames > 2:
            of_side["per_ml_s"], of_side["pfr_ml_s"] = cycle.peak_rates(curves[side], step)
        values |= {f"{side}_{name}": value for name, value in of_side.items()}
    return values


def _wall(
    pair: np.ndarray, spacing: list[float], hand: int | None
) -> tuple[dict[str, float], dict[str, bool], np.ndarray]:
    """The wall's values, why they are absent, and its segments, from both phases' labels (X, Y, Z, 2), base first."""
    if (angles := ray_angles(pair[..., 0], spacing, hand)) is None:
        return {}, {"no_septum": True}, np.full((len(SEGMENTS), 2), np.nan)
    ed, es = (measure_wall(pair[..., index], spacing, angles) for index in (0, 1))
    segments = np.stack([ed.thickness, es.thickness], axis=1)
    values = dict(zip(("gcs_pct", "grs_pct"), strains(ed, es), strict=True))
    return values | {"max_wall_mm": float(ed.thickness.max())}, {"few_rings": bool(np.isnan(segments).any())}, segments
