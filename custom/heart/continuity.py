"""Whether a stack is one beating heart: its slices beat in step, follow each other, appear once and close at both ends.

Labels run from the base. The limits were set on ACDC's training patients, whole and spoiled on purpose, and
tests/benchmarks/stack_faults.py scores them. All are relative to the heart's size, so that they hold for a child.
"""

import numpy as np
from scipy.ndimage import uniform_filter1d

from custom.heart.shapes import lv_length, lv_width
from custom.heart.structures import LV, MYOCARDIUM, RV

WIDEST_STEP = 20  # mm between slices
_OUT_OF_STEP, _IDLE = 0.065, 0.05  # of the end-diastolic volume; a bulging infarct gives up to 0.04 of either
_SHORTEST, _SHORT, _LONGEST = 0.55, 0.72, 1.3  # an LV's length over its width. The median is 0.82.
_BASE_DOUBTFUL = 2.14


def step_flags(areas: np.ndarray) -> dict[str, bool]:
    """From the LV's areas (Z, T) in the frames that the model drew."""
    if areas.shape[1] < 2:
        return {}
    phases = [areas.sum(0).argmax(), areas.sum(0).argmin()]
    full, empty = areas[:, phases].T
    if not full.sum() > empty.sum() > 0:
        return {}
    # How much the ejection fraction would rise if each slice had phases of its own.
    judged = areas[areas.all(1)] if areas.shape[1] > 2 else areas  # in a cine the end slices come and go
    smooth = uniform_filter1d(judged.astype(float), max(areas.shape[1] // 8, 1), mode="wrap")
    unfilled, unemptied = (smooth.max(1) - smooth[:, phases[0]]).sum(), (smooth[:, phases[1]] - smooth.min(1)).sum()
    gain = (unfilled * empty.sum() / full.sum() + unemptied) / full.sum()
    # And how much if the wide slices that keep still beat as the others do. An infarct stills the apex, not a ring.
    sizes = np.maximum(full, empty)
    wide = (sizes > 0.5 * full.max()) & (empty > 0)
    sizes, shrinking = sizes[wide], (full - empty)[wide] / sizes[wide]
    idle = 0.0
    if wide.sum() > 2:
        usual = np.percentile(shrinking, 75)
        still = (shrinking < 0.2 * usual) & (sizes > 0.72 * sizes.max())
        idle = ((usual - shrinking) * sizes * still)[1:].sum()  # the first may be passing through the valve
    return {"out_of_step": bool(gain > _OUT_OF_STEP or idle > _IDLE * full.sum())}


def order_flags(pair: np.ndarray, spacing: list[float], likeness: np.ndarray) -> dict[str, bool]:
    """From labels (X, Y, Z, 2) of both phases, and the pictures' `slice_likeness` (Z, Z), which may be empty."""
    holds = (pair[..., 0] == LV).any((0, 1))
    inside = np.flatnonzero(holds)
    if len(inside) < 4 or len(likeness) != len(holds):
        return {}
    links, others = np.diagonal(likeness, 1), likeness - np.eye(len(holds))
    within = links[inside[0] : inside[-1]]
    usual, beside = np.median(within), np.maximum(np.r_[0, links[:-1]], np.r_[links[1:], 0])
    # Thin slices are all much alike, so a slice that was acquired again must stand out from the pairs beside it.
    twins = (links > 0.937) & (1 - links < 0.4 * (1 - beside)) & holds[1:] & holds[:-1]
    repeated = twins.any() or others[inside].max() > 0.998
    # A slice is more like one that lies three or more further on than it is like the next.
    known = likeness * (holds[:, None] | holds)
    distant = [
        max(known[z, z + 3 :].max(initial=0), known[z + 1, : max(z - 1, 0)].max(initial=0)) for z in range(len(links))
    ]
    misplaced = (distant - links).max() > 0.12
    strange = others[max(inside[0] - 1, 0) : inside[-1] + 2].max(1).min() < 0.45 * usual
    # Breath-holds also make neighbours unlike, so a weak link counts only as far as the LV is short too.
    gap = within[:-1].min() / usual + 1.28 * _proportion(pair, spacing) < 1.4
    return {"repeated_slice": bool(repeated), "broken_stack": bool(not repeated and (misplaced or strange or gap))}


def end_flags(pair: np.ndarray, spacing: list[float]) -> dict[str, bool]:
    """Whether labels (X, Y, Z, 2) with an LV at end-diastole hold all of it, from base to apex."""
    lv, rv, wall = (np.count_nonzero(pair == label, axis=(0, 1)) for label in (LV, RV, MYOCARDIUM))  # (Z, 2)
    inside, width, proportion = np.flatnonzero(lv[:, 0]), lv_width(pair[..., 0], spacing), _proportion(pair, spacing)
    flags = {"too_long": bool(wall.any() and proportion > _LONGEST and lv[:, 0].sum() >= lv[:, 1].sum())}
    # Whole stacks often begin where the LV is widest. But in systole the tricuspid valve descends out of their first
    # slice, and the RV with it.
    if rv[0, 1] > 0.5 * rv[:, 1].max() and lv[0].all() and wall.any(0).all():
        flags["missing_base"] = proportion < _SHORTEST
        short = _SHORTEST <= proportion < _SHORT
        flags["doubtful_base"] = short and _begins_low(lv + wall, wall, rv, spacing[2] / width)
    last, stops = lv[inside[-1], 0] / lv[:, 0].max(), inside[-1] == len(lv) - 1
    short = (len(inside) < 4 or len(inside) * spacing[2] < 0.6 * width) and not flags.get("missing_base")
    flags["incomplete_stack"] = bool(spacing[2] > WIDEST_STEP or last > (0.5 if stops else 0.6) or short)
    return flags | {"open_apex": bool(stops and last > 0.25 and not flags["incomplete_stack"])}


def _begins_low(left: np.ndarray, wall: np.ndarray, rv: np.ndarray, step: float) -> bool:
    """Whether a short LV looks cut, from areas (Z, 2) of slices that lie `step` of its width apart.

    In a cut stack the centre is near, the first slice has the fullest wall and RV of systole, and little of the RV is
    left. A logistic regression weighs these. The RV ends before the apex, so what is left of it lies high.
    """
    depth, rv_depth = (np.average(np.arange(len(part)) + 0.5, weights=part[:, 0] + 1e-6) for part in (left, rv))
    share = rv[:, 0].sum() / left[:, 0].sum()
    cues = np.log(depth * step), wall[0, 1] / wall[:, 1].max(), rv[0, 1] / rv[:, 1].max(), np.log(share + 1e-3)
    return bool(np.dot(cues, (-1, 0.66, 0.47, -0.15)) > _BASE_DOUBTFUL and rv_depth < 0.95 * depth)


def _proportion(pair: np.ndarray, spacing: list[float]) -> float:
    return lv_length(pair[..., 0], spacing) / lv_width(pair[..., 0], spacing)
