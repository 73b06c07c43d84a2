"""The long axes' curves on a patient's page."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from custom.reports.drawings import Drawing, chart

_VIEW_COLOURS = {"2ch": "blue", "3ch": "quiet", "4ch": "myocardium"}


def long_axis_charts(frames: Sequence[Mapping[str, Any]], reasons: Mapping[str, Any]) -> list[Drawing]:
    """From the rows of `volumes.csv`: each view's strain, and the chambers' areas, where their checks have passed."""
    views: dict[str, list[Mapping[str, Any]]] = {}
    for frame in frames:
        if frame.get("strain_pct") is not None:
            views.setdefault(frame["view"], []).append(frame)
    views = {view: rows for view, rows in sorted(views.items()) if len(rows) > 2}
    strains = {view: (_VIEW_COLOURS[view], False, [row["strain_pct"] for row in rows]) for view, rows in views.items()}
    areas = {
        f"{name.upper()} {view}": (name, view == "2ch", [row[name] for row in rows])
        for name in ("lv", "la", "ra")
        for view, rows in views.items()
        if view != "3ch" and rows[0][name] and f"{view}_{name}" not in reasons
    }
    return [
        _over_the_beat(curves) | {"across": "Share of the cine (%)", "up": title}
        for title, curves in (("Longitudinal strain (%)", strains), ("Outlined area (cm²)", areas))
        if curves
    ]


def _over_the_beat(curves: Mapping[str, tuple[str, bool, list[float]]]) -> Drawing:
    """Each curve has a colour, dashes or none, and values. Each view has a heartbeat of its own, so time is a share."""
    times = np.linspace(0, 100, max(len(values) for *_, values in curves.values()))
    even = {name: np.interp(times, np.linspace(0, 100, len(one[2])), one[2]).tolist() for name, one in curves.items()}
    return chart(times.tolist(), even, {}) | {"styles": {name: one[:2] for name, one in curves.items()}}
