"""The signs of disease that MoViD's anatomy branch classifies: of the whole heart, and of each view's slice.

A sign that cannot be measured is NaN.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from custom.heart.given import Given
from custom.heart.measures import MEASURES
from custom.heart.reasons import FLAGS, GAPS
from custom.heart.shapes import CLOSED, ring_shares
from custom.heart.structures import LEVELS, LONG_AXES, LV, MYOCARDIUM, RV
from custom.heart.study import Findings, examine
from custom.heart.view import View
from custom.heart.wall import sector_thickness

PHASES = ("ed", "es")
_LEAST_RING = 0.5  # of the LV's rim is myocardium, or the slice shows no heart
_CUT_MM = 10  # a structure that runs along the picture's edge for longer goes on beyond it


class Sign(NamedTuple):
    name: str
    title: str
    logarithmic: bool = False  # whether classes differ in it by a factor
    unless: str | None = None  # a sign that says it better; where that is known, this one is not used


SIZES = ("lv_edv_ml", "lv_esv_ml", "rv_edv_ml", "rv_esv_ml", "lv_mass_g")
_TITLES = {name: f"{measure.title}, {measure.unit}" for name, measure in MEASURES.items()}
_WALL = {"mean": "Mean wall", "max": "Thickest segment", "sd": "Wall's SD over segments"}
_OF_HEART = (
    *(Sign(name, _TITLES[name], True, f"{name}_m2") for name in SIZES),
    *(Sign(f"{name}_m2", f"{_TITLES[name]}/m²", True) for name in SIZES),
    *(Sign(name, _TITLES[name]) for name in ("lv_ef", "rv_ef")),
    *(Sign(f"rv_over_lv_{phase}", f"RV over LV at {phase.upper()}", True) for phase in PHASES),
    *(Sign(f"mass_over_lv_{phase}", f"LV mass over volume at {phase.upper()}, g/ml", True) for phase in PHASES),
    *(
        Sign(f"wall_{kind}_{phase}_mm", f"{title} at {phase.upper()}, mm", True)
        for phase in PHASES
        for kind, title in _WALL.items()
    ),
    Sign("thickening_sd_mm", "Thickening's SD over segments, mm", True),
)
_PARTS = {"rv": ("RV", RV), "myocardium": ("myocardium", MYOCARDIUM), "lv": ("LV", LV)}
_OF_SLICE = {
    **{f"{part}_{p}_cm2": f"{title} at {p.upper()}, cm²" for part, (title, _) in _PARTS.items() for p in PHASES},
    **{f"{side}_area_change": f"{side.upper()} area change" for side in ("lv", "rv")},
    **{f"rv_share_{phase}": f"RV's share of both cavities at {phase.upper()}" for phase in PHASES},
    "myocardium_share_ed": "myocardium's share of the LV at ED",
    **{f"wall_{phase}_mm": f"wall at {phase.upper()}, mm" for phase in PHASES},
    **{f"wall_sd_{phase}_mm": f"wall's SD at {phase.upper()}, mm" for phase in PHASES},
    "thickening_sd_mm": "thickening's SD, mm",
}
_LONG_SIZES = ("lv_edv_biplane_ml", "lv_esv_biplane_ml", "la_max_ml")
_OF_LONG_AXES = (
    *(Sign(name, _TITLES[name], True, f"{name}_m2") for name in _LONG_SIZES),
    *(Sign(f"{name}_m2", f"{_TITLES[name]}/m²", True) for name in _LONG_SIZES),
    *(Sign(name, _TITLES[name]) for name in ("gls_pct", "mapse_mm", "tapse_mm", "lv_ef_biplane", "la_ef")),
    Sign("ra_max_cm2", _TITLES["ra_max_cm2"], True),
)
# Of one long axis, so that a study which lacks the others still has signs.
_OF_PLANE = {
    **{f"cavity_{phase}_cm2": f"LV area at {phase.upper()}, cm²" for phase in PHASES},
    "cavity_change": "LV area change",
    "length_mm": "LV length at ED, mm",
    **{f"thickness_{phase}_mm": f"mean wall at {phase.upper()}, mm" for phase in PHASES},
}
_OF_4CH = {"rv_over_lv": "RV over LV area at ED", "rv_change": "RV area change"}


def sign_names(views: Sequence[str]) -> list[str]:
    """The signs of a new model with these views. A trained bundle stores its list, so this one may grow."""
    tables = dict.fromkeys(LONG_AXES, _OF_PLANE) | {"4ch": _OF_PLANE | _OF_4CH}
    of_study = _OF_HEART + _OF_LONG_AXES * any(view in LONG_AXES for view in views)
    return [sign.name for sign in of_study] + [f"{v}_{name}" for v in views for name in tables.get(v, _OF_SLICE)]


def format_2_signs(views: Sequence[str]) -> list[str]:
    """The signs of a bundle of format 2, which did not store them. Later ones are added at the two tables' ends."""
    return [sign.name for sign in _OF_HEART[:23]] + [f"{v}_{name}" for v in views for name in list(_OF_SLICE)[:16]]


def describe_sign(name: str) -> Sign:
    if found := next((sign for sign in _OF_HEART + _OF_LONG_AXES if sign.name == name), None):
        return found
    view, _, of_slice = name.partition("_")
    if title := (_OF_PLANE | _OF_4CH).get(of_slice):
        return Sign(name, f"{view}: {title}")
    # A slice near the base or the apex changes much with its place, so it only stands in for a missing volume.
    unless = "lv_ef" if view in ("basal", "apical") else None
    return Sign(name, f"{view.capitalize()} slice: {_OF_SLICE[of_slice]}", unless=unless)


def study_signs(
    views: Sequence[View], given: Given, slices: Mapping[str, tuple[str | None, int]], long_axes: Sequence[str] = ()
) -> tuple[dict[str, float], list[str]]:
    """A study's signs by name, and why any are absent.

    `slices` has, for each of the model's views that the study shows, the kind of its scan and the slice's number.
    Those that are `long_axes` are named apart.
    """
    study = examine(views, given)
    signs, notes = _long_axis_signs(study, long_axes) if long_axes else ({}, [])
    for kind in dict.fromkeys(kind for kind, _ in slices.values()):
        found = study if kind == study.view.kind else examine([view for view in views if view.kind == kind], Given())
        numbers = {name: number for name, (of_scan, number) in slices.items() if of_scan == kind}
        spoiled = [FLAGS[name].text for name in FLAGS if found.reasons.get(name) and kind not in LONG_AXES]
        if not found.phases or "wrong_size" in found.reasons:
            notes += spoiled or [FLAGS["empty_mask"].text]
            continue
        notes += spoiled
        pair = found.view.masks[..., [found.phases["ED"], found.phases["ES"]]]
        pair = np.where(pair > LV, 0, pair)
        if LEVELS.keys() & numbers.keys() and pair.shape[2] > 1:
            signs |= heart_signs(found)
            notes += [GAPS[name].text for name in ("no_septum", "few_rings") if name in found.reasons]
            if not math.isnan(signs["lv_ef"]):
                numbers |= {name: number for name, number in _levels(found).items() if name in numbers}
        for name, number in numbers.items():
            of_slice = slice_signs(pair[:, :, min(number, pair.shape[2] - 1)], found.view.spacing)
            signs |= {f"{name}_{key}": value for key, value in of_slice.items()}
            if np.isnan(list(of_slice.values())).any():
                notes.append(f"The {name} slice has no closed ring of myocardium, or the picture cuts the heart.")
    return signs, notes


def _long_axis_signs(study: Findings, views: Sequence[str]) -> tuple[dict[str, float], list[str]]:
    signs = {sign.name: study.row[sign.name] for sign in _OF_LONG_AXES}
    for view in filter(study.traces.__contains__, views):
        trace = study.traces[view]
        lv, wall, rv = (trace.areas[name][trace.phases] for name in ("lv", "myocardium", "rv"))
        values = [*lv / 100, 1 - lv[1] / lv[0], trace.length[trace.ed], *wall / trace.wall_mm[trace.phases]]
        found = dict(zip(_OF_PLANE, values, strict=True))
        if view == "4ch" and rv.all() and "4ch_rv" not in study.reasons:
            found |= {"rv_over_lv": rv[0] / lv[0], "rv_change": 1 - rv[1] / rv[0]}
        signs |= {f"{view}_{name}": float(value) for name, value in found.items()}
    # The stack's flags that blank nothing here are told with its signs.
    told = (name for name, blanks in study.reasons.items() if name[:3] in views or signs.keys() & blanks)
    return signs, [FLAGS[name].text for name in told if name in FLAGS]


def _levels(found: Findings) -> dict[str, int]:
    """The slices of a whole heart that stand for the levels, however far the stack goes on beyond it."""
    inside = np.flatnonzero((found.view.masks[..., found.phases["ED"]] == LV).any((0, 1)))
    inside = inside[::-1] if found.view.apex_first(list(found.phases.values())) else inside
    return {name: int(inside[round(share * (len(inside) - 1))]) for name, share in LEVELS.items()}


def heart_signs(findings: Findings) -> dict[str, float]:
    """The signs of the whole heart. They are NaN wherever a check has blanked a value that they need."""
    row = findings.row
    signs = {sign.name: row[sign.name] for sign in _OF_HEART if sign.name in row}
    for phase, wall in zip(PHASES, findings.segments.T, strict=True):
        signs[f"rv_over_lv_{phase}"] = row[f"rv_{phase}v_ml"] / row[f"lv_{phase}v_ml"]
        signs[f"mass_over_lv_{phase}"] = row["lv_mass_g"] / row[f"lv_{phase}v_ml"]
        signs |= {
            f"wall_{kind}_{phase}_mm": v for kind, v in zip(_WALL, (wall.mean(), wall.max(), wall.std()), strict=True)
        }
    return signs | {"thickening_sd_mm": np.diff(findings.segments).std()}


def slice_signs(pair: np.ndarray, spacing: Sequence[float]) -> dict[str, float]:
    """The signs of one slice, from its labels (X, Y, 2) at end-diastole and end-systole. `spacing` is in mm."""
    rings = ring_shares(pair)
    if not rings[0] >= _LEAST_RING:
        return dict.fromkeys(_OF_SLICE, math.nan)
    areas = {}
    for part, (_, label) in _PARTS.items():
        inside = pair == label
        edge = max(inside[[0, -1]].sum(1).max() * spacing[1], inside[:, [0, -1]].sum(0).max() * spacing[0])
        areas[part] = inside.sum((0, 1)) * (spacing[0] * spacing[1] / 100 if edge <= _CUT_MM else math.nan)
    rv, wall, lv = areas.values()
    whole = (rings >= CLOSED) & ~np.isnan(wall)
    sectors = np.array(
        [sector_thickness(pair[..., t], spacing) if whole[t] else np.full(8, math.nan) for t in range(2)]
    )
    # The added square centimetre steadies ratios at the apex and the base, where a cavity can vanish.
    changes = [(area[0] - area[1]) / (area[0] + 1) for area in (lv, rv)]
    shares = [*rv / (rv + lv + 1), wall[0] / (wall[0] + lv[0] + 1)]
    values = [*rv, *wall, *lv, *changes, *shares, *sectors.mean(1), *sectors.std(1), np.diff(sectors, axis=0).std()]
    return dict(zip(_OF_SLICE, map(float, values), strict=True))
