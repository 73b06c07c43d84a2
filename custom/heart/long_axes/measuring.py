"""A study's long-axis measures, from those views that pass their checks and agree with each other and the stack."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from custom.heart.long_axes.checks import view_flags
from custom.heart.long_axes.crossing import planes_agree, stack_agrees
from custom.heart.long_axes.tracing import Trace, area_length_ml, trace_view
from custom.heart.reasons import VIEW_FAULTS
from custom.heart.view import View

_BIPLANE = ("2ch", "4ch")


class Stack(NamedTuple):
    """A short-axis stack whose LV is in no doubt."""

    view: View
    phases: list[int]  # the frames of ED and ES


class LongAxes(NamedTuple):
    values: dict[str, float]  # by the names in `MEASURES`, before any is left blank
    raised: dict[str, bool]  # by the names in `REASONS`
    sound: dict[str, Trace]  # by kind, the views that nothing speaks against


def measure_long_axes(
    views: Sequence[tuple[View, Mapping[str, int]]], stack: Stack | None = None, confirmed: Collection[str] = ()
) -> LongAxes:
    """`views` holds one view of each kind with its stated phases. `confirmed` flags are overruled."""
    traces, raised = {}, dict[str, bool]()
    for view, stated in views:
        traces[str(view.kind)] = trace = trace_view(view, stated)
        raised |= view_flags(trace, len(stated) == 2, confirmed)

    def holds(*names: str) -> bool:
        return any(raised.get(name) and name not in confirmed for name in names)

    sound = {kind: trace for kind, trace in traces.items() if not holds(*(f"{kind}_{fault}" for fault in VIEW_FAULTS))}
    main = [sound[kind] for kind in _BIPLANE if kind in sound]
    raised["views_disagree"] = not all(_agrees(trace, main[:index], stack) for index, trace in enumerate(main))
    raised["3ch_disagrees"] = "3ch" in sound and not raised["views_disagree"] and not _agrees(sound["3ch"], main, stack)
    if holds("3ch_disagrees"):
        del sound["3ch"]
    used = {kind: trace for kind, trace in traces.items() if kind in _BIPLANE or kind in sound}
    values, gaps = _values(used)
    raised |= gaps
    if len(main) == 2 and not raised["no_la"]:
        small, large = sorted(trace.areas["la"].max() for trace in main)
        raised["atria_disagree"] = bool(large > 2 * small)
    return LongAxes(values, raised, {} if holds("views_disagree") else sound)


def matches_stack(traces: Mapping[str, Trace], edv: float, ef: float) -> bool:
    """Whether the 2ch and 4ch, or the one that there is, give about the stack's LV volume and ejection fraction."""
    planes = [traces[kind] for kind in _BIPLANE if kind in traces]
    if not planes or np.isnan(edv + ef):
        return True
    full, empty = _lv_volumes(planes[0], planes[-1])
    factor, points = (1.45, 18) if len(planes) == 2 else (1.7, 25)
    return bool(edv / factor < full < edv * factor and abs(100 * (1 - empty / full) - ef) < points)


def _agrees(trace: Trace, others: Sequence[Trace], stack: Stack | None) -> bool:
    return all(planes_agree(trace, other) for other in others) and (not stack or stack_agrees(trace, *stack))


def _values(traces: Mapping[str, Trace]) -> tuple[dict[str, float], dict[str, bool]]:
    """What these views give, and why they give no more."""
    if not traces:  # a 3ch alone, which has failed its checks
        return {}, {"no_long_axis": True}
    two, four = traces.get("2ch"), traces.get("4ch")
    planes = [trace for trace in (two, four) if trace]
    gaps = {"no_2ch": not two, "no_4ch": not four, "no_la": not all(trace.areas["la"].any() for trace in planes)}
    hinges = [trace.descent(hinge)[trace.es] for trace in planes or traces.values() for hinge in trace.mitral.T]
    values = {"gls_pct": np.mean([trace.strain[trace.es] for trace in traces.values()]), "mapse_mm": np.mean(hinges)}
    if four:
        gaps |= {"no_tricuspid": not four.areas["rv"].any(), "no_ra": not four.areas["ra"].any()}
        values["tapse_mm"] = four.descent(four.tricuspid[:, 1])[four.es]
        values["ra_max_cm2"] = four.areas["ra"].max() / 100 or np.nan
    if two and four:
        (full, empty), (largest, smallest) = _lv_volumes(two, four), _la_volumes(two, four)
        values |= {"lv_edv_biplane_ml": full, "lv_esv_biplane_ml": empty, "lv_ef_biplane": 100 * (1 - empty / full)}
        values |= {"la_max_ml": largest, "la_min_ml": smallest, "la_ef": 100 * (1 - smallest / largest)}
    return {name: float(value) for name, value in values.items()}, gaps


def _lv_volumes(*planes: Trace) -> np.ndarray:
    """At end-diastole and end-systole, by the longer of the two planes' lengths."""
    first, second = (trace.areas["lv"][trace.phases] for trace in planes)
    return area_length_ml(first, second, np.max([trace.length[trace.phases] for trace in planes], axis=0))


def _la_volumes(*planes: Trace) -> np.ndarray:
    """At its largest and its smallest, by the shorter of the two planes' lengths."""
    frames = [(trace, [trace.areas["la"].argmax(), trace.areas["la"].argmin()]) for trace in planes]
    first, second = (trace.areas["la"][chosen] for trace, chosen in frames)
    return area_length_ml(first, second, np.min([trace.atrium_mm[chosen] for trace, chosen in frames], axis=0))
