"""The signs of disease that MoViD's anatomy branch classifies: of the whole heart, and of each view's slice.

A sign that cannot be measured is NaN.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from custom.heart.shapes import CLOSED, ring_shares
from custom.heart.structures import LV, MYOCARDIUM, RV
from custom.heart.study import Findings
from custom.heart.wall import sector_thickness

PHASES = ("ed", "es")
_LEAST_RING = 0.5  # of the LV's rim is myocardium, or the slice shows no heart
_CUT_MM = 10  # a structure that runs along the picture's edge for longer goes on beyond it


class Sign(NamedTuple):
    name: str
    title: str
    logarithmic: bool = False  # whether classes differ in it by a factor
    unless: str | None = None  # a sign that says it better; where that is known, this one is not used


SIZES = {
    "lv_edv_ml": "LV end-diastolic volume, ml",
    "lv_esv_ml": "LV end-systolic volume, ml",
    "rv_edv_ml": "RV end-diastolic volume, ml",
    "rv_esv_ml": "RV end-systolic volume, ml",
    "lv_mass_g": "LV mass, g",
}
_WALL = {"mean": "Mean wall", "max": "Thickest segment", "sd": "Wall's SD over segments"}
_OF_HEART = (
    *(Sign(name, title, True, f"{name}_m2") for name, title in SIZES.items()),
    *(Sign(f"{name}_m2", f"{title}/m²", True) for name, title in SIZES.items()),
    Sign("lv_ef", "LV ejection fraction, %"),
    Sign("rv_ef", "RV ejection fraction, %"),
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


def list_signs(views: Sequence[str]) -> list[Sign]:
    """Those of a model with these views, in the order in which its weights are saved.

    A slice near the base or the apex changes much with its place, so it only stands in for a missing volume.
    """
    return [*_OF_HEART] + [
        Sign(f"{view}_{name}", f"{view.capitalize()} slice: {title}", False, "lv_ef" if rough else None)
        for view in views
        for rough in [view in ("basal", "apical")]
        for name, title in _OF_SLICE.items()
    ]


def heart_signs(findings: Findings) -> dict[str, float]:
    """From what `examine_heart` found, and so absent wherever its checks speak against a value."""
    row = findings.row
    signs = {name: row[name] for name in (*SIZES, "lv_ef", "rv_ef")}
    for phase, wall in zip(PHASES, findings.segments.T, strict=True):
        signs[f"rv_over_lv_{phase}"] = row[f"rv_{phase}v_ml"] / row[f"lv_{phase}v_ml"]
        signs[f"mass_over_lv_{phase}"] = row["lv_mass_g"] / row[f"lv_{phase}v_ml"]
        signs |= {
            f"wall_{kind}_{phase}_mm": v for kind, v in zip(_WALL, (wall.mean(), wall.max(), wall.std()), strict=True)
        }
    return signs | {"thickening_sd_mm": np.diff(findings.segments).std()}


def slice_signs(pair: np.ndarray, spacing: Sequence[float]) -> dict[str, float]:
    """Of one slice's labels (X, Y, 2) at end-diastole and end-systole, with `spacing` mm between its pixels."""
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
