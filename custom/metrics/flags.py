"""The reasons to distrust a heart's masks, and the values that each of them leaves blank."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from custom.data.anatomy import LV, MYOCARDIUM, RV, ring_shares

LV_RATES, RV_RATES = (("lv_per_ml_s", "lv_pfr_ml_s"), ("rv_per_ml_s", "rv_pfr_ml_s"))
OF_LV, OF_RV = (
    (f"{side}_edv_ml", f"{side}_esv_ml", f"{side}_sv_ml", f"{side}_ef", f"{side}_co_l_min", *rates)
    for side, rates in (("lv", LV_RATES), ("rv", RV_RATES))
)
STRAINS = ("gcs_pct", "grs_pct")
OF_WALL = ("lv_mass_g", "max_wall_mm", *STRAINS)
_OF_BEAT, _FILLING = ("heart_rate_bpm", "lv_co_l_min", "rv_co_l_min"), ("lv_pfr_ml_s", "rv_pfr_ml_s")
VALUES = (*OF_LV, *OF_RV, *OF_WALL, "heart_rate_bpm")
_LEFT, _MOVING = (*OF_LV, *OF_WALL), (*OF_LV, *OF_RV, *STRAINS, "heart_rate_bpm")


class Reason(NamedTuple):
    text: str
    blanks: tuple[str, ...] = ()


FLAGS = {
    "no_heart": Reason("No heart was found: no ring of myocardium lies around an LV. Check the scan.", VALUES),
    "single_slice": Reason("One slice, or a long-axis view, gives no volumes.", VALUES),
    "single_frame": Reason("One frame shows no heartbeat.", _MOVING),
    "phases_outside": Reason("The cine has no such frames as ed_frame and es_frame state. Correct them.", VALUES),
    "partial_cycle": Reason(
        "The frames cover only part of a heartbeat. Give the whole cine, or state ed_frame and es_frame.",
        (*_MOVING, *OF_WALL),
    ),
    "incomplete_stack": Reason(
        "The slices do not cover the ventricles from base to apex, or lie over 20 mm apart.", VALUES[:-1]
    ),
    "missing_base": Reason("The stack begins below the base of the ventricles. Give its basal slices.", VALUES[:-1]),
    "doubtful_base": Reason(
        "The RV fills the first slice throughout, and the LV is short for its width. If basal slices are missing, "
        "the volumes are too small."
    ),
    "empty_mask": Reason("The LV was not found in every frame.", _LEFT),
    "no_myocardium": Reason("The myocardium was not found at end-diastole or end-systole.", OF_WALL),
    "broken_ring": Reason("The myocardium does not enclose the LV in a slice between base and apex.", _LEFT),
    "missing_slice": Reason("The LV is absent from a slice between two that have it.", _LEFT),
    "cut_off": Reason("The LV touches the edge of the image.", _LEFT),
    "jagged_curve": Reason("The LV's volume jumps at end-diastole or end-systole.", _LEFT),
    "rough_curve": Reason("The LV's volume jumps between frames.", LV_RATES),
    "mass_not_conserved": Reason("The myocardium's volume differs by over 60% between the two phases.", _LEFT),
    "out_of_range": Reason("The LV has a value that no heart has. Check its mask.", _LEFT),
    "wrong_size": Reason("The heart is too large or too small to be one. Check the voxel size.", VALUES[:-1]),
    "rv_empty_mask": Reason("The RV was not found in every frame.", OF_RV),
    "rv_missing_slice": Reason("The RV is absent from a slice between two that have it.", OF_RV),
    "rv_cut_off": Reason("The RV touches the edge of the image.", OF_RV),
    "rv_jagged_curve": Reason("The RV's volume jumps at end-diastole or end-systole.", OF_RV),
    "rv_out_of_phase": Reason("The LV's faults hide end-diastole and end-systole. State ed_frame and es_frame.", OF_RV),
    "rv_out_of_range": Reason(
        "The RV has a value that no heart has, or ejects far less than the LV. Check its base.", OF_RV
    ),
    "unequal_strokes": Reason(
        "One ventricle ejects over twice what the other does. Check the basal slices; if they are right, "
        "a valve leaks or blood is shunted."
    ),
}
# Why a value can be absent from a heart that is in no doubt.
GAPS = {
    "no_cine": Reason("Only end-diastole and end-systole were given.", (*_OF_BEAT, *LV_RATES, *RV_RATES)),
    "no_timing": Reason("The file does not give the time between frames.", (*_OF_BEAT, *LV_RATES, *RV_RATES)),
    "open_cycle": Reason("The cine stops before the heartbeat ends, as with prospective gating.", _FILLING),
    "no_heart_rate": Reason("The file does not give the heart rate, and the frames span no whole beat.", _OF_BEAT),
    "coarse_frames": Reason("Frames over 65 ms apart miss the peak rates.", (*LV_RATES, *RV_RATES)),
    "rv_rough_curve": Reason("The RV's volume jumps between frames.", RV_RATES),
    "no_septum": Reason("No RV lies against the LV to place the segments by.", ("max_wall_mm", *STRAINS)),
    "few_rings": Reason("Too few slices have a closed ring of myocardium.", ("max_wall_mm", *STRAINS)),
}
REASONS = FLAGS | GAPS
# An LV's length over its width, with its wall. The shortest among ACDC's training patients whose RV reaches the first
# slice has 0.57, the median of all is 0.83, and each missing centimetre takes off about 0.11.
_BASE_MISSING, _BASE_DOUBTFUL = 0.55, 0.72


def shape_flags(masks: np.ndarray, spacing: Sequence[float]) -> dict[str, bool]:
    """From the labels (X, Y, Z, 2) of end-diastole and end-systole, base first."""
    rim = np.concatenate([masks[[0, -1]].ravel(), masks[:, [0, -1]].ravel()])
    lv, rv, wall = (np.count_nonzero(masks == label, axis=(0, 1)) for label in (LV, RV, MYOCARDIUM))  # (Z, 2)
    flags = {"cut_off": bool((rim >= MYOCARDIUM).any()), "rv_cut_off": bool((rim == RV).any())}
    flags |= {"missing_slice": _has_gap(lv), "rv_missing_slice": _has_gap(rv), "no_myocardium": not wall.any(0).all()}
    if not lv[:, 0].any():
        return flags
    # The ring is open where blood leaves the base, and a few pixels at the apex have none to speak of.
    inner = (np.cumsum(lv > 0, 0) > max(round(10 / spacing[2]), 1)) & (np.cumsum(lv[::-1] > 0, 0)[::-1] > 1)
    flags["broken_ring"] = bool(wall.any() and (ring_shares(masks)[inner & (lv > 0.2 * lv.max(0))] < 0.8).any())
    spanned = np.count_nonzero(lv[:, 0])
    # Whole stacks often begin where the LV is widest. But in systole the tricuspid valve descends out of their first
    # slice, and the RV with it.
    if rv[0, 1] > 0.5 * rv[:, 1].max() and lv[0].all() and wall.any():
        areas = (lv + wall)[:, 0] * spacing[0] * spacing[1]
        length, width = areas.sum() * spacing[2] / areas.max(), 2 * np.sqrt(areas.max() / np.pi)
        flags["missing_base"] = bool(length < _BASE_MISSING * width)
        flags["doubtful_base"] = bool(_BASE_MISSING <= length / width < _BASE_DOUBTFUL)
    short = spanned < 4 or spanned * spacing[2] < 45
    flags["incomplete_stack"] = bool(
        spacing[2] > 20 or lv[-1, 0] > 0.5 * lv[:, 0].max() or (short and not flags.get("missing_base"))
    )
    return flags


def _has_gap(areas: np.ndarray) -> bool:
    """Of (Z, T) areas: an empty slice between two that hold more than a speck."""
    large = areas > 0.15 * areas.max(0)
    return bool(((areas == 0) & (np.cumsum(large, 0) > 0) & (np.cumsum(large[::-1], 0)[::-1] > 0)).any())
