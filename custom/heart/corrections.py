"""How the frames that a reader has corrected are obeyed.

Readers correct end-diastole and end-systole, and leave the other frames as the model drew them. So the corrected frames
stay the phases, their volumes stand, and the rest of each curve is scaled to meet them.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from custom.heart import cycle
from custom.heart.checks import shape_flags
from custom.heart.continuity import WIDEST_STEP
from custom.heart.shapes import extreme_frames, volume_curves
from custom.heart.structures import LONG_AXES, LV, VENTRICLES
from custom.heart.view import View

Curves = dict[str, np.ndarray]  # each structure's millilitres (T,)
_NEAR = 0.1  # of the stroke volume: a frame this near to the largest or the smallest LV can be its phase
_NEGLIGIBLE = 0.01  # of the largest volume: a smaller correction leaves the other frames as they are


def voxel_counts(masks: np.ndarray) -> list[list[int]]:
    """For `View.drafted`: in each frame of labels (X, Y, Z, T), the size of each of `VENTRICLES`."""
    return np.rint(list(volume_curves(masks, (10, 10, 10)).values())).astype(int).T.tolist()


def find_phases(view: View) -> dict[str, int]:
    """The frames of the largest and the smallest LV. A corrected frame that is near to being one comes first."""
    phases, drawn = extreme_frames(view.masks), view.curves["lv"]
    corrected = [frame for frame in view.corrected if drawn[frame]]
    if not corrected or len(view.corrected) == len(drawn):
        return phases
    steady, draft = (np.where(curve > 0, curve, np.nan) for curve in (_steady(view)["lv"], _draft(view)["lv"]))
    if np.isnan(steady).all():
        return phases
    for phase, sign in (("ED", 1), ("ES", -1)):
        best = np.nanmax(sign * steady)
        short = (best - sign * steady) / (best - np.nanmin(sign * steady) or 1)  # 0 at the extreme, 1 at the other
        models = np.nan_to_num(sign * draft, nan=-np.inf).argmax()
        near = [f for f in corrected if f == phases[phase] or short[f] <= (0.5 if f == models else _NEAR)]
        phases[phase] = max(near, key=lambda frame: sign * drawn[frame], default=int(np.nanargmin(short)))
    return phases


def followed_curves(view: View, chosen: Sequence[int]) -> Curves:
    """The volume curves, with the model's frames scaled to meet the corrections of the `chosen` ED and ES."""
    curves, ends = dict(view.curves), list(chosen)[::-1]
    for name, steady in _steady(view).items() if view.corrected else ():
        offsets = (curves[name] - steady)[ends]
        if np.abs(offsets).max() > _NEGLIGIBLE * steady.max():
            # The wall keeps its volume over the beat, so the LV's curve tells how far a frame is from each phase.
            level = _steady(view)["lv"] if name == "myocardium" else steady
            scaled = np.where(steady > 0, (steady + np.interp(level, level[ends], offsets)).clip(0), 0)
            scaled[list(view.corrected)] = curves[name][list(view.corrected)]
            curves[name] = scaled if level[ends[0]] < level[ends[1]] else curves[name]
    return curves


def spare_corrected(view: View, chosen: Sequence[int], raised: Mapping[str, bool]) -> dict[str, bool]:
    """Turn `jagged_curve` into the milder `rough_curve` where the jump is only the step to a reader's frame."""
    flags: dict[str, bool] = {}
    untouched = [frame for frame in chosen if frame not in view.corrected]
    for side, prefix in (("lv", ""), ("rv", "rv_")) if view.corrected else ():
        if raised.get(f"{prefix}jagged_curve") and not cycle.jumps(_steady(view)[side])[untouched].any():
            flags |= {f"{prefix}jagged_curve": False, f"{prefix}rough_curve": True}
    return flags


def overruled(view: View, phases: Mapping[str, int]) -> set[str]:
    """The flags that would only doubt what the reader drew. They are still listed, but blank nothing."""
    if not view.corrected:
        return set()
    chosen = [frame for frame in {**find_phases(view), **phases}.values() if 0 <= frame < view.masks.shape[3]]
    untouched = [frame for frame in chosen if frame not in view.corrected]
    if untouched == chosen:
        return set()
    if view.kind in LONG_AXES:
        smooth = not untouched or not cycle.jumps(_steady(view)["lv"])[untouched].any()
        # Only the step at a corrected phase is excused.
        smooth = smooth and not cycle.jumps(_between(view.curves["lv"], sorted({*chosen} - {*untouched}))).any()
        return {f"{view.kind}_unsteady"} if smooth else set()
    # However short a reader makes the LV, the stack covers it if there is a slice beyond each end.
    covered = chosen[0] in view.corrected and LV not in view.masks[:, :, [0, -1], chosen[0]]
    excused = {"incomplete_stack"} if covered and view.spacing[2] <= WIDEST_STEP else set()
    if not untouched:
        return excused | {"broken_ring", "mass_not_conserved", "unequal_strokes"}
    rest = view.masks[..., untouched * 2]
    ring = shape_flags(rest[:, :, ::-1] if view.apex_first(chosen) else rest, view.spacing).get("broken_ring")
    walls = _draft(view)["myocardium"][chosen]
    models = {"broken_ring": ring, "mass_not_conserved": walls.max() > 1.6 * walls.min()}
    small, large = sorted(-np.diff(_draft(view)[side][chosen]).item() for side in ("lv", "rv"))
    models["unequal_strokes"] = large > 2 * small
    return excused | {name for name, raised in models.items() if not raised}


def _draft(view: View) -> Curves:
    """The model's curves. Where they were not kept, each corrected frame is put between its neighbours."""
    if view.drafted:
        return dict(zip(VENTRICLES, np.transpose(view.drafted) * np.prod(view.spacing) / 1000, strict=True))
    return {name: _between(curve, view.corrected) for name, curve in view.curves.items()}


def _steady(view: View) -> Curves:
    """The model's curves, without the slips in single frames that the reader has mended."""
    curves, corrected = {}, np.isin(np.arange(view.masks.shape[3]), view.corrected)
    for name, draft in _draft(view).items():
        drawn, between = view.curves[name], _between(view.curves[name], view.corrected)
        slipped = np.abs(drawn - between) < np.abs(drawn - draft) / 2
        curves[name] = np.select([~corrected, slipped], [drawn, between], draft)
    return curves


def _between(curve: np.ndarray, corrected: Sequence[int]) -> np.ndarray:
    others = np.setdiff1d(np.arange(len(curve)), corrected)
    return np.interp(np.arange(len(curve)), others, curve[others], period=len(curve)) if len(others) else curve
