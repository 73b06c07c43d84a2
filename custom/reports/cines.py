"""MoViD's report sections: what the network saw, where it looked, and what it measured."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from custom.reports.page import Page, with_interval
from custom.runs.cine_results import EXAMPLES
from custom.runs.classification import read_predictions
from custom.runs.files import read_csv, read_npz

_STRUCTURES = {"lv_cm2": "LV cavity", "rv_cm2": "RV cavity", "myocardium_cm2": "Myocardium"}
_READINGS = {
    "lv_ed_cm2": "LV at ED, cm²",
    "lv_area_change": "LV area change",
    "rv_ed_cm2": "RV at ED, cm²",
    "rv_area_change": "RV area change",
    "wall_ed_mm": "Wall at ED, mm",
    "thickening_sd_mm": "Thickening SD, mm",
}
_LISTED = 200
_PHASES = 4


def _titles(page: Page, subjects: np.ndarray) -> list[str]:
    table = read_predictions(page.folder)[0].drop_duplicates("subject").set_index("subject").loc[subjects]
    return [
        f"{name[:20]}\n" + ("" if pd.isna(row.label) else f"{row.label[:12]}, ") + f"called {row.prediction[:12]}"
        for name, row in zip(subjects, table.itertuples(), strict=True)
    ]


def crop_examples(page: Page) -> None:
    """The network's field of view, drawn on each view's first frame."""
    examples, views = read_npz(page.folder / EXAMPLES), page.metrics["views"]
    figure = Figure(figsize=(0.4 + 1.6 * len(examples["subject"]), 0.4 + 1.6 * len(views)))
    grid = figure.subplots(len(views), len(examples["subject"]), squeeze=False)
    for (view, number), axes in np.ndenumerate(grid):
        axes.set(xticks=[], yticks=[], frame_on=False, ylabel="" if number else views[view])
        axes.set_title("" if view else examples["subject"][number][:20], fontsize=8)
        row, column, height, width = examples["box"][number, view]
        if not height:
            axes.text(0.5, 0.5, "absent", ha="center", color="grey")
            continue
        axes.imshow(examples["overview"][number, view], cmap="gray", vmin=0, vmax=255)
        axes.add_patch(Rectangle((column, row), width, height, fill=False, edgecolor="#e69f00"))
    page.heading("The crop")
    page.figure(
        figure,
        "crops",
        "The first frame of each view, in the file's own orientation. The box is the network's field of view, and "
        "should hold both ventricles; on a scan that is smaller than the box, it runs off the picture.",
    )


def heat_maps(page: Page) -> None:
    """Grad-CAM over the cycle, and how much of it lies on the labelled heart."""
    examples, views = read_npz(page.folder / EXAMPLES), page.metrics["views"]
    if "heat" not in examples:
        return
    page.heading("Where the encoder looks")
    page.text(
        "Grad-CAM for the predicted class. It explains the encoder, not the anatomy branch, and is coarse: a cell is "
        "eight pixels wide. Each subject's folder has its maps on the scan's own grid."
    )
    if shares := page.metrics.get("heat"):
        table = pd.DataFrame(shares).T.reset_index()[["index", "on_heart", "chance"]]
        page.table(
            table.set_axis(["View", "Share of the heat on the labelled heart", "By chance, within the crop"], axis=1)
        )
    frames = np.unique(np.arange(_PHASES) * examples["clips"].shape[4] // _PHASES + examples["clips"].shape[4] // 8)
    titles = _titles(page, examples["subject"])
    for start in range(0, len(views), 3):
        shown = range(start, min(start + 3, len(views)))
        figure = Figure(figsize=(1 + 3.1 * len(shown), 0.4 + 0.85 * len(titles)))
        for (number, column), axes in np.ndenumerate(figure.subplots(len(titles), len(shown), squeeze=False)):
            clip, heat = (
                np.hstack(examples[key][number, shown[column]].transpose(2, 0, 1)[frames]) for key in ("clips", "heat")
            )
            axes.imshow(clip, cmap="gray", vmin=0, vmax=255)
            axes.imshow(heat, cmap="inferno", vmin=0, vmax=255, alpha=0.7 * heat / 255)
            axes.set(xticks=[], yticks=[], frame_on=False, title="" if number else views[shown[column]])
            axes.set_ylabel("" if column else titles[number], rotation=0, ha="right", va="center", fontsize=7)
        page.figure(figure, f"grad_cam_{start // 3 + 1}", f"{len(frames)} frames of each view, over one cycle.")


def area_curves(page: Page) -> None:
    """The areas that the anatomy branch measured: examples over the cycle, and every subject's readings."""
    if not (page.folder / "areas.csv").exists():
        return
    areas, subjects = read_csv(page.folder / "areas.csv"), read_npz(page.folder / EXAMPLES)["subject"]
    calls = read_predictions(page.folder)[0].drop_duplicates("subject").set_index("subject")
    curves = areas.groupby(["subject", "phase"])[list(_STRUCTURES)].mean()
    figure = Figure(figsize=(0.6 + 1.6 * len(subjects), 5.2))
    grid = figure.subplots(len(_STRUCTURES), len(subjects), sharex=True, sharey="row", squeeze=False)
    for line, (column, name) in zip(grid, _STRUCTURES.items(), strict=True):
        usual = curves[column].groupby("phase").quantile(np.array([0.1, 0.9])).unstack()
        for axes, subject in zip(line, subjects, strict=True):
            axes.fill_between(usual.index, *usual.to_numpy().T, color="0.9")
            own = areas[areas["subject"] == subject].groupby(["view", "phase"])[column].mean()
            for number, view in enumerate(page.metrics["views"]):
                axes.plot(own.get(view, pd.Series(dtype=float)), ".-", color=f"C{number}", linewidth=1, label=view)
        line[0].set(ylabel=f"{name}, cm²", ylim=(0, None))
    for axes, title in zip(grid[0], _titles(page, subjects), strict=True):
        axes.set_title(title, fontsize=8)
    figure.supxlabel("share of the cardiac cycle", fontsize=9)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=7)
    page.heading("What the anatomy branch measured")
    page.text(
        "Areas on single slices, from the network's own outlines; they are no clinical volumes. areas.csv has every "
        "subject's curves, and anatomy.csv the measurements that are classified."
    )
    page.figure(figure, "areas", "The grey band holds the middle 80% of these subjects, each averaged over its views.")
    readings = read_csv(page.folder / "anatomy.csv").groupby("subject", sort=False)[list(_READINGS)].mean()
    table = calls[["label", "prediction"]].dropna(axis=1, how="all").join(readings.rename(columns=_READINGS))
    page.text(
        f"The mean over each subject's views, for up to {_LISTED} subjects. Area change is (ED − ES) / (ED + 1 cm²)."
    )
    page.table(table.reset_index()[:_LISTED])


def view_scores(page: Page) -> None:
    """AUROC from every subset of the views, and from each branch alone."""
    if "view_subsets" not in page.metrics:
        return
    rows = [(" + ".join(row["views"]), row) for row in page.metrics["view_subsets"]]
    rows += [(f"all views, {branch} branch alone", row) for branch, row in page.metrics["branches"].items()]
    page.heading("Scores with fewer views")
    page.text("The same model, given only some views. A row counts the subjects who have at least one of them.")
    cells = [(name, row["subjects"], with_interval(row["auroc"], row["interval"])) for name, row in rows]
    page.table(pd.DataFrame(cells, columns=["Views", "Subjects", "AUROC (95% interval)"]))
