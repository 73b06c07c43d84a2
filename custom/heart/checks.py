"""What must be true of a short-axis stack's masks and values. Each check answers with names from `reasons`."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from custom.heart import cycle
from custom.heart.continuity import end_flags
from custom.heart.given import Given
from custom.heart.measures import MEASURES
from custom.heart.reasons import Raised, blanked
from custom.heart.shapes import around_heart, lv_width, ring_shares
from custom.heart.structures import LV, MYOCARDIUM, RV


def shape_flags(masks: np.ndarray, spacing: Sequence[float]) -> dict[str, bool]:
    """From the labels (X, Y, Z, 2) of end-diastole and end-systole, base first."""
    rim = np.concatenate([masks[[0, -1]].ravel(), masks[:, [0, -1]].ravel()])
    lv, rv, wall = (np.count_nonzero(masks == label, axis=(0, 1)) for label in (LV, RV, MYOCARDIUM))  # (Z, 2)
    flags = {"cut_off": bool((rim >= MYOCARDIUM).any()), "rv_cut_off": bool((rim == RV).any())}
    flags |= {"missing_slice": _has_gap(lv), "rv_missing_slice": _has_gap(rv), "no_myocardium": not wall.any(0).all()}
    if not lv[:, 0].any():
        return flags
    # The ring is open where blood leaves the base, and a few pixels at the apex have none to speak of.
    inner = (np.cumsum(lv > 0, 0) > max(round(min(lv_width(masks, spacing) / 5, 10) / spacing[2]), 1)) & (
        np.cumsum(lv[::-1] > 0, 0)[::-1] > 1
    )
    flags["broken_ring"] = bool(wall.any() and (ring_shares(masks)[inner & (lv > 0.2 * lv.max(0))] < 0.8).any())
    return flags | end_flags(around_heart(masks), list(spacing))


def _has_gap(areas: np.ndarray) -> bool:
    """Whether areas (Z, T) have an empty slice between two that hold more than a speck."""
    large = areas > 0.15 * areas.max(0)
    return bool(((areas == 0) & (np.cumsum(large, 0) > 0) & (np.cumsum(large[::-1], 0)[::-1] > 0)).any())


def timing_flags(lv: np.ndarray, clock: cycle.Clock) -> dict[str, bool]:
    """What the cine's timing cannot give, from the LV's size (T,) in each frame."""
    flags = {"no_cine": len(lv) == 2, "no_timing": not clock.step}
    flags["coarse_frames"] = (clock.step or 0) > cycle.COARSEST_FRAME_S
    flags["open_cycle"] = not cycle.closes(lv) or clock.too_brief(len(lv))
    return flags | {"no_heart_rate": flags["open_cycle"] and not clock.beat}


def curve_flags(curves: Mapping[str, np.ndarray], chosen: list[int], clock: cycle.Clock) -> dict[str, bool]:
    """From the volume curves, and the frames that were `chosen` as end-diastole and end-systole."""
    flags = timing_flags(curves["lv"], clock)
    for side, prefix in (("lv", ""), ("rv", "rv_")):
        jumps = cycle.jumps(curves[side])
        flags[f"{prefix}jagged_curve"] = bool(jumps[chosen].any())
        flags[f"{prefix}rough_curve"] = bool(jumps.any() and not jumps[chosen].any())
    return flags


def value_flags(values: Mapping[str, float], myocardium: np.ndarray, raised: Raised, given: Given) -> dict[str, bool]:
    """What is wrong with the values that no other check has spoken against. `myocardium` is its ml in both phases."""
    blank = blanked(raised, given.confirmed)
    kept = {name: math.nan if name in blank else value for name, value in values.items()}
    outside = {name for name, value in kept.items() if MEASURES[name].impossible(value, given.surface)}
    flags = {"out_of_range": any(name.startswith("lv") for name in outside), "wrong_size": "lv_edv_ml" in outside}
    flags["mass_not_conserved"] = "lv_mass_g" not in blank and bool(myocardium.max() > 1.6 * myocardium.min())
    left, right = math.nan if any(flags.values()) else kept["lv_sv_ml"], kept["rv_sv_ml"]
    feeble = right < (0.6 if raised.get("doubtful_base") else 0.4) * left
    feeble = feeble and "unequal_strokes" not in given.confirmed
    flags["rv_out_of_range"] = feeble or any(name.startswith("rv") for name in outside)
    flags["unequal_strokes"] = not flags["rv_out_of_range"] and (right > 2 * left or left > 2 * right)
    return flags
