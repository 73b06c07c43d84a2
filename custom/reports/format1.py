"""The report section of a MoViD of format 1, whose anatomy branch measures areas over the cycle."""

import numpy as np
from matplotlib.figure import Figure

from custom.files import read_csv, read_npz
from custom.reports.cines import example_titles
from custom.reports.page import LISTED, Page
from custom.results.cines import EXAMPLES
from custom.targets.scored import read_predictions

_STRUCTURES = {"lv_cm2": "LV cavity", "rv_cm2": "RV cavity", "myocardium_cm2": "Myocardium"}
_READINGS = {
    "lv_ed_cm2": "LV at ED, cm²",
    "lv_area_change": "LV area change",
    "rv_ed_cm2": "RV at ED, cm²",
    "rv_area_change": "RV area change",
    "wall_ed_mm": "Wall at ED, mm",
    "thickening_sd_mm": "Thickening SD, mm",
}


def area_curves(page: Page) -> None:
    """The areas that the anatomy branch measured: examples over the cycle, and every subject's readings."""
    if not (page.folder / "areas.csv").exists():
        return
    areas, subjects = read_csv(page.folder / "areas.csv"), read_npz(page.folder / EXAMPLES)["subject"]
    calls = read_predictions(page.folder)[0].drop_duplicates("subject").set_index("subject")
    curves = areas.groupby(["subject", "phase"])[list(_STRUCTURES)].mean()
    figure = Figure(figsize=(1 + 1.6 * len(subjects), 5.2))
    grid = figure.subplots(len(_STRUCTURES), sharex=True)
    for axes, (column, name) in zip(grid, _STRUCTURES.items(), strict=True):
        usual = curves[column].groupby("phase").quantile(np.array([0.1, 0.9])).unstack()
        for place, subject in enumerate(subjects):  # side by side, a cycle each
            axes.fill_between(place + usual.index, *usual.to_numpy().T, color="0.9")
            for view, rows in areas[areas["subject"] == subject].groupby("view"):
                curve, colour = rows.groupby("phase")[column].mean(), f"C{page.metrics['views'].index(view)}"
                axes.plot(place + curve.index, curve, ".-", color=colour, linewidth=1, label=view)
        axes.set(ylabel=f"{name}, cm²", ylim=(0, None))
    grid[-1].set_xticks(np.arange(len(subjects)) + 0.45, example_titles(page, subjects), fontsize=8)
    lines = {line.get_label(): line for line in grid[0].lines}
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=7)
    page.heading("What the anatomy branch measured")
    page.text(
        "Areas on single slices, from the network's own outlines; they are no clinical volumes. areas.csv has every "
        "subject's curves, and anatomy.csv the measurements that are classified."
    )
    page.figure(
        figure,
        "areas",
        "A cycle of each example. The grey band holds the middle 80% of all subjects' means over views.",
    )
    readings = read_csv(page.folder / "anatomy.csv").groupby("subject", sort=False)[list(_READINGS)].mean()
    table = calls[["label", "prediction"]].dropna(axis=1, how="all").join(readings.rename(columns=_READINGS))
    page.text(
        f"The mean over each subject's views, for up to {LISTED} subjects. Area change is (ED − ES) / (ED + 1 cm²)."
    )
    page.table(table.reset_index()[:LISTED])
