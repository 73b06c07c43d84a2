"""A heart's measurements from its masks. Each value is right as far as the checks can tell, or NaN with a reason."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from custom.data.anatomy import LV, MYOCARDIUM, apex_first, around_heart, handedness, shows_heart
from custom.data.body import body_of
from custom.data.image import Image
from custom.data.masks import STRUCTURES
from custom.data.outlines import LONG_AXES, slices_last
from custom.metrics import cycle
from custom.metrics.flags import FLAGS, OF_RV, REASONS, VALUES, shape_flags
from custom.metrics.wall import SEGMENTS, measure_wall, ray_angles, strains

MYOCARDIUM_G_PER_ML = 1.05
MEASURES = ("lv_edv_ml", "lv_esv_ml", "lv_ef", "rv_edv_ml", "rv_esv_ml", "rv_ef", "lv_mass_g")
INDEXED = tuple(name for name in dict.fromkeys((*MEASURES, *VALUES)) if name.endswith(("_ml", "_g", "_l_min")))
_RANGES = {"lv_edv_ml": (20, 700), "lv_ef": (3, 93), "lv_mass_g": (15, 600), "rv_edv_ml": (20, 700), "rv_ef": (10, 90)}


class Findings(NamedTuple):
    row: dict[str, Any]  # of measurements.csv
    segments: np.ndarray  # (16, 2): each AHA segment's mm at end-diastole and end-systole
    reasons: dict[str, list[str]]  # the values that each of `REASONS` left blank


def volume_curves(masks: np.ndarray, spacing: Sequence[float]) -> dict[str, np.ndarray]:
    """Each structure's millilitres (T,) in labels (X, Y, Z, T), by summing slices; `spacing` is centre to centre."""
    voxel_ml = math.prod(map(float, spacing)) / 1000
    masks = around_heart(masks)
    return {name: np.count_nonzero(masks == label, axis=(0, 1, 2)) * voxel_ml for name, label in STRUCTURES.items()}


def extreme_frames(masks: np.ndarray) -> dict[str, int]:
    """End-diastole and end-systole: the frames of labels (X, Y, Z, T) with the largest and the smallest LV."""
    return _extremes(volume_curves(masks, (1, 1, 1))["lv"])


def body_surface(height: Any, weight: Any) -> float:
    """Mosteller's area in m², or NaN unless both are a person's. A height under 3 can only be in metres."""
    if not isinstance(height, int | float) or not isinstance(weight, int | float):
        return math.nan
    centimetres = height * 100 if height < 3 else height
    # The body mass index gives inches away, and most pounds of the heavy.
    human = 40 <= centimetres <= 250 and 7 <= weight / (centimetres / 100) ** 2 <= 90
    return math.sqrt(centimetres * weight / 3600) if human else math.nan


def body_note(height: Any, weight: Any) -> str:
    """Why there is no body surface although both are given."""
    given = all(isinstance(value, int | float) and value > 0 for value in (height, weight))
    refused = given and math.isnan(body_surface(height, weight))
    return "The height and weight are no person's in cm and kg, so nothing is indexed." if refused else ""


def measure_heart(*arguments: Any, **settings: Any) -> dict[str, Any]:
    """A row of `measurements.csv`, for the arguments of `examine_heart`."""
    return examine_heart(*arguments, **settings).row


def examine_scan(voxels: np.ndarray, image: Image, subject: Mapping[str, Any], view: str | None = None) -> Findings:
    """`examine_heart` for labels (X, Y, Z, T) in `image`'s voxel order, with what is known of the subject."""
    body = body_of(subject.get("covariates", {}))
    return examine_heart(
        slices_last(voxels, image),
        slices_last(image.spacing, image).tolist(),
        subject.get("phases"),
        body.height,
        body.weight,
        frame_seconds=image.frame_seconds,
        beat_seconds=image.beat_seconds,
        hand=handedness(image),
        long_axis=view in LONG_AXES,
    )


def examine_heart(
    masks: np.ndarray,
    spacing: Sequence[float],
    phases: Mapping[str, int] | None = None,
    height: Any = None,
    weight: Any = None,
    *,
    frame_seconds: float | None = None,
    beat_seconds: float | None = None,
    hand: int | None = None,
    long_axis: bool = False,
) -> Findings:
    """Measure and check short-axis labels (X, Y, Z, T) or (X, Y, Z).

    Args:
        masks: 1 RV, 2 myocardium, 3 LV, with the slices along Z in either order.
        spacing: mm between voxel centres.
        phases: the 0-based frames of `ED` and `ES`; by default those of the largest and smallest LV.
        height: in cm. With `weight` in kg, volumes and mass are also indexed to Mosteller's body surface area.
        frame_seconds: the time between frames, for the heart rate, outputs and peak rates.
        beat_seconds: the time between R waves, for a cine that stops before the next.
        hand: the grid's `handedness`, where it is real.
        long_axis: the view is no short axis, so only its phases are found.
    """
    masks = masks.reshape(*masks.shape[:3], -1)
    frames, curves = masks.shape[3], volume_curves(masks, spacing)
    stated = dict(phases or {}) if frames > 1 else {}
    raised = {"single_slice": long_axis or masks.shape[2] == 1, "single_frame": frames == 1}
    raised["phases_outside"] = not all(0 <= frame < frames for frame in stated.values())
    phases = _extremes(curves["lv"]) | ({} if raised["phases_outside"] else stated)
    chosen = [phases["ED"], phases["ES"]]
    pair = masks[..., chosen]
    if apex_first(pair):
        pair, hand = pair[:, :, ::-1], hand and -hand
    clock = cycle.Clock.believed(frame_seconds, beat_seconds, frames)

    used = chosen if len(stated) == 2 else slice(None)
    raised["empty_mask"] = not curves["lv"][used].all()
    outlined = (pair == MYOCARDIUM).any() or not (pair == LV).any()  # a model may outline the cavities alone
    raised["no_heart"] = not long_axis and outlined and not shows_heart(pair)
    if frames > 1 and len(stated) < 2 and not raised["no_heart"]:
        broken = raised["empty_mask"] or cycle.jumps(curves["lv"]).any()
        curve = curves["rv"] if broken and curves["rv"].all() else curves["lv"]
        raised["partial_cycle"] = clock.too_brief(frames) or not cycle.holds_both_phases(curve)

    values, segments = dict.fromkeys(VALUES, math.nan), np.full((len(SEGMENTS), 2), np.nan)
    if not (raised["single_slice"] or raised["no_heart"]):
        raised |= shape_flags(pair, spacing) | _curve_flags(curves, chosen, clock)
        raised["rv_empty_mask"] = not curves["rv"][used].all()
        values |= _volumes(curves, chosen, clock)
        pair = around_heart(pair)
        if (angles := ray_angles(pair[..., 0], spacing, hand)) is None:
            raised["no_septum"] = True
        else:
            ed, es = (measure_wall(pair[..., index], spacing, angles) for index in (0, 1))
            segments = np.stack([ed.thickness, es.thickness], axis=1)
            raised["few_rings"] = bool(np.isnan(segments).any())
            values |= dict(zip(("gcs_pct", "grs_pct"), strains(ed, es), strict=True))
            values["max_wall_mm"] = float(ed.thickness.max())
        raised |= _value_flags(values, curves["myocardium"][chosen], raised)
        if len(stated) < 2 and _blanked(raised) & {"lv_ef", "rv_ef"} == {"lv_ef"}:
            raised["rv_out_of_phase"] = bool(values["rv_sv_ml"] < 0.85 * np.ptp(curves["rv"]))

    blank = _blanked(raised)
    values |= dict.fromkeys(blank, math.nan)
    segments[:, ["max_wall_mm" in blank, "grs_pct" in blank]] = np.nan
    void = any(map(raised.get, ("no_heart", "single_frame", "partial_cycle", "phases_outside")))
    area, reasons = body_surface(height, weight), _reasons(raised)
    row: dict[str, Any] = {name: values[name] for name in MEASURES} | {
        f"{phase.lower()}_frame": math.nan if void or not curves["lv"].any() else phases[phase] + 1
        for phase in ("ED", "ES")
    }
    row |= values | {"bsa_m2": area} | {f"{name}_m2": values[name] / area for name in INDEXED}
    row["flags"] = " ".join(name for name in FLAGS if raised.get(name))
    row["notes"] = " ".join([*(REASONS[name].text for name in reasons), body_note(height, weight)]).strip()
    return Findings(row, segments, reasons)


def _extremes(curve: np.ndarray) -> dict[str, int]:
    # A frame where the LV was missed is a failure, not the strongest contraction.
    found = np.where(curve > 0, curve, np.inf) if np.count_nonzero(curve) > 1 else curve
    return {"ED": int(curve.argmax()), "ES": int(found.argmin())}


def _volumes(curves: Mapping[str, np.ndarray], chosen: list[int], clock: cycle.Clock) -> dict[str, float]:
    frames, step = len(curves["lv"]), clock.step
    rate = 60 / (clock.beat or frames * (step or math.nan))
    values = {"lv_mass_g": float(curves["myocardium"][chosen[0]]) * MYOCARDIUM_G_PER_ML, "heart_rate_bpm": rate}
    for side in ("lv", "rv"):
        full, empty = (float(volume) or math.nan for volume in curves[side][chosen])
        stroke = full - empty
        own = {"edv_ml": full, "esv_ml": empty, "sv_ml": stroke, "ef": 100 * stroke / full}
        own["co_l_min"] = stroke * rate / 1000
        if step and frames > 2:
            own["per_ml_s"], own["pfr_ml_s"] = cycle.peak_rates(curves[side], step)
        values |= {f"{side}_{name}": value for name, value in own.items()}
    return values


def _curve_flags(curves: Mapping[str, np.ndarray], chosen: list[int], clock: cycle.Clock) -> dict[str, bool]:
    frames, step = len(curves["lv"]), clock.step
    flags = {"no_cine": frames == 2, "no_timing": not step, "coarse_frames": (step or 0) > cycle.COARSEST_FRAME_S}
    flags["open_cycle"] = not cycle.closes(curves["lv"]) or clock.too_brief(frames)
    flags["no_heart_rate"] = flags["open_cycle"] and not clock.beat
    for side, prefix in (("lv", ""), ("rv", "rv_")):
        jumps = cycle.jumps(curves[side])
        flags[f"{prefix}jagged_curve"] = bool(jumps[chosen].any())
        flags[f"{prefix}rough_curve"] = bool(jumps.any() and not jumps[chosen].any())
    return flags


def _value_flags(values: Mapping[str, float], myocardium: np.ndarray, raised: Mapping[str, bool]) -> dict[str, bool]:
    """What is wrong with the values that no other check has spoken against."""
    blank = _blanked(raised)
    kept = {name: math.nan if name in blank else value for name, value in values.items()}
    outside = {name for name, (low, high) in _RANGES.items() if kept[name] < low or kept[name] > high}
    flags = {"out_of_range": any(name.startswith("lv") for name in outside), "wrong_size": "lv_edv_ml" in outside}
    flags["mass_not_conserved"] = "lv_mass_g" not in blank and bool(myocardium.max() > 1.6 * myocardium.min())
    left, right = math.nan if any(flags.values()) else kept["lv_sv_ml"], kept["rv_sv_ml"]
    flags["rv_out_of_range"] = (
        bool(outside & set(OF_RV)) or right < (0.6 if raised.get("doubtful_base") else 0.4) * left
    )
    flags["unequal_strokes"] = not flags["rv_out_of_range"] and (right > 2 * left or left > 2 * right)
    return flags


def _blanked(raised: Mapping[str, bool]) -> set[str]:
    return {value for name, is_raised in raised.items() if is_raised for value in REASONS[name].blanks}


def _reasons(raised: Mapping[str, bool]) -> dict[str, list[str]]:
    """Every flag, and each gap that explains something more. A value stands under the first reason against it."""
    reasons: dict[str, list[str]] = {}
    for name in filter(raised.get, REASONS):
        own = [value for value in REASONS[name].blanks if not any(value in told for told in reasons.values())]
        if own or name in FLAGS:
            reasons[name] = own
    return reasons
