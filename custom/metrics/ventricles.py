"""Volumes, ejection fractions and mass from masks, and the reasons to distrust them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from custom.data.masks import STRUCTURES
from custom.data.outlines import wall_share

RV, MYOCARDIUM, LV = (STRUCTURES[name] for name in ("rv", "myocardium", "lv"))
MYOCARDIUM_G_PER_ML = 1.05
MEASURES = ("lv_edv_ml", "lv_esv_ml", "lv_ef", "rv_edv_ml", "rv_esv_ml", "rv_ef", "lv_mass_g")
FLAGS = {
    "empty_mask": "A structure was not found at end-diastole or end-systole.",
    "broken_ring": "The myocardium does not enclose the LV in a slice between base and apex.",
    "missing_slice": "The LV is absent from a slice between two that have it.",
    "incomplete_stack": "The slices do not cover the ventricles from base to apex, or lie over 20 mm apart.",
    "cut_off": "The heart touches the edge of the image.",
    "jagged_curve": "The LV's volume jumps between frames.",
    "mass_not_conserved": "The myocardium's volume differs by over half between end-diastole and end-systole.",
    "out_of_range": "A value is outside what hearts have: check the mask and the voxel size.",
    "single_frame": "One frame gives no ejection fraction.",
    "single_slice": "One slice, or a long-axis view, gives no volumes.",
}
_RANGES = {"lv_edv_ml": (20, 700), "rv_edv_ml": (20, 700), "lv_ef": (3, 93), "rv_ef": (3, 90), "lv_mass_g": (15, 600)}


def volume_curves(masks: np.ndarray, spacing: Sequence[float]) -> dict[str, np.ndarray]:
    """Each structure's millilitres (T,) in labels (X, Y, Z, T), by summing slices; `spacing` is centre to centre."""
    voxel_ml = math.prod(map(float, spacing)) / 1000
    masks = masks[_heart_box(masks)]
    return {name: np.count_nonzero(masks == label, axis=(0, 1, 2)) * voxel_ml for name, label in STRUCTURES.items()}


def extreme_frames(masks: np.ndarray) -> dict[str, int]:
    """End-diastole and end-systole: the frames of labels (X, Y, Z, T) with the largest and the smallest LV."""
    curve = volume_curves(masks, (1, 1, 1))["lv"]
    # A frame where the LV was missed is a failure, not the strongest contraction.
    found = np.where(curve > 0, curve, np.inf) if np.count_nonzero(curve) > 1 else curve
    return {"ED": int(curve.argmax()), "ES": int(found.argmin())}


def measure_heart(
    masks: np.ndarray,
    spacing: Sequence[float],
    phases: Mapping[str, int] | None = None,
    height: Any = None,
    weight: Any = None,
) -> dict[str, Any]:
    """A row of `measurements.csv` for short-axis labels (X, Y, Z, T) or (X, Y, Z); what cannot be measured is NaN.

    Args:
        masks: 1 RV, 2 myocardium, 3 LV, with the slices along Z.
        spacing: mm between voxel centres.
        phases: the 0-based frames of `ED` and `ES`; by default those of the largest and smallest LV.
        height: in cm. With `weight` in kg, volumes and mass are also indexed to Mosteller's body surface area.
    """
    masks = masks.reshape(*masks.shape[:3], -1)
    row: dict[str, Any] = dict.fromkeys((*MEASURES, "ed_frame", "es_frame"), math.nan)
    phases = phases or extreme_frames(masks)
    curves = volume_curves(masks, spacing)
    ed, es = (
        {name: float(curve[phases[phase]]) or math.nan for name, curve in curves.items()} for phase in ("ED", "ES")
    )
    flags = {"single_slice": masks.shape[2] == 1, "single_frame": masks.shape[3] == 1}
    if not flags["single_frame"] and curves["lv"].any():
        row |= {"ed_frame": phases["ED"] + 1, "es_frame": phases["ES"] + 1}
    if flags["single_slice"]:
        flags["empty_mask"] = not curves["lv"].all()
    else:
        row["lv_mass_g"] = ed["myocardium"] * MYOCARDIUM_G_PER_ML
        for side in () if flags["single_frame"] else ("lv", "rv"):
            row |= {
                f"{side}_edv_ml": ed[side],
                f"{side}_esv_ml": es[side],
                f"{side}_ef": 100 * (1 - es[side] / ed[side]),
            }
        flags |= _shape_flags(masks[..., [phases["ED"], phases["ES"]]], spacing[2])
        flags["empty_mask"] = bool(np.isnan([*ed.values(), *es.values()]).any()) or not curves["lv"].all()
        flags["mass_not_conserved"] = abs(math.log(es["myocardium"] / ed["myocardium"])) > math.log(1.5)
        flags["out_of_range"] = any(row[name] < low or row[name] > high for name, (low, high) in _RANGES.items())
    flags["jagged_curve"] = _jagged(curves["lv"])
    area = body_surface(height, weight)
    indexed = {f"{name}_m2": row[name] / area for name in MEASURES if not name.endswith("_ef")}
    return {**row, "bsa_m2": area, **indexed, "flags": " ".join(name for name in FLAGS if flags.get(name))}


def body_surface(height: Any, weight: Any) -> float:
    """Mosteller's area in m², or NaN unless both are a person's. A height under 3 can only be in metres."""
    if not isinstance(height, int | float) or not isinstance(weight, int | float):
        return math.nan
    centimetres = height * 100 if height < 3 else height
    return math.sqrt(centimetres * weight / 3600) if 40 <= centimetres <= 250 and 1 <= weight <= 400 else math.nan


def _heart_box(masks: np.ndarray) -> tuple[slice, ...]:
    return next(iter(ndimage.find_objects(masks.any(axis=(2, 3)).view(np.uint8))), (slice(0, 1), slice(0, 1)))


def _shape_flags(masks: np.ndarray, slice_mm: float) -> dict[str, bool]:
    """From the labels (X, Y, Z, 2) of end-diastole and end-systole."""
    flags = {"cut_off": bool(masks[[0, -1]].any() or masks[:, [0, -1]].any())}
    masks = np.pad(masks[_heart_box(masks)], ((1, 1), (1, 1), (0, 0), (0, 0)))
    areas = (masks == LV).sum((0, 1))
    if not areas[:, 0].any():
        return flags
    broken, missing = False, False
    for mask, area in zip(np.moveaxis(masks, 3, 0), areas.T, strict=True):
        filled = np.flatnonzero(area)
        # The ring is open where blood leaves the base, and a few pixels at the apex have none to speak of.
        inner = [index for index in filled[1:-1] if area[index] > 0.2 * area.max()]
        broken |= bool((wall_share(mask == LV, mask == MYOCARDIUM)[inner] < 0.9).any())
        missing |= bool((np.diff(filled) > 1).any())
    ends = areas[[0, -1], 0] / areas[:, 0].max()
    spanned = np.count_nonzero(areas[:, 0])
    # A whole LV tapers at one end of the stack. At the base, clinical stacks often begin where it is widest.
    short = spanned < 4 or spanned * slice_mm < 45 or slice_mm > 20 or ends.min() > 0.5
    return flags | {"broken_ring": broken, "missing_slice": missing, "incomplete_stack": bool(short)}


def _jagged(curve: np.ndarray) -> bool:
    """Some frame is far from its neighbours' mean, by more than a beat sampled this coarsely explains."""
    if len(curve) < 8 or not curve.any():
        return False
    bend = np.abs(np.diff(curve, 2)).max() / 2
    return bool(bend > 0.06 * curve.max() + np.ptp(curve) * 20 / len(curve) ** 2)
