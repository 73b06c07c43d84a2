"""MoViD's report sections: what the encoder saw, where it looked, and what each view is worth."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from einops import rearrange
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from custom.files import read_npz
from custom.reports.page import Page, with_interval
from custom.results.cines import EXAMPLES, OVERVIEW_SIDE
from custom.targets import target_of
from custom.targets.scored import read_predictions

_PHASES = 4
# Each score of a part: its title, and the key of its interval.
_PART_SCORES = {
    "auroc": ("AUROC (95% interval)", "interval"),
    "accuracy": ("Accuracy", "accuracy_interval"),
    "mae": ("Mean error (95% interval)", "interval"),
    "correlation": ("Correlation", "correlation_interval"),
}
_MOSAIC = "rows columns h w -> (rows h) (columns w)"


def example_titles(page: Page, subjects: np.ndarray) -> list[str]:
    table = read_predictions(page.folder)[0].drop_duplicates("subject").set_index("subject").loc[subjects]
    cells = table.reindex(columns=[target_of(page.metrics).key, "prediction"]).map(_brief, na_action="ignore")
    return [
        f"{name[:20]}\n" + ("" if pd.isna(truth) else f"{truth[:20]}\n") + f"called {called[:14]}"
        for name, (truth, called) in zip(subjects, cells.to_numpy(), strict=True)
    ]


def _brief(cell: str | float) -> str:
    return cell if isinstance(cell, str) else f"{cell:.3g}"


def _sheet(tiles: np.ndarray, rows: Sequence[str], columns: Sequence[str], inches: float) -> tuple[Figure, Axes]:
    """Grey tiles (rows, columns, h, w) as one labelled picture, which is drawn far faster than as many axes."""
    height, width = tiles.shape[2:]
    figure = Figure(figsize=(1.2 + inches * len(columns) * width / height, 0.4 + inches * len(rows)))
    axes = figure.subplots()
    axes.imshow(rearrange(tiles, _MOSAIC), cmap="gray", vmin=0, vmax=255)
    axes.set_xticks((np.arange(len(columns)) + 0.5) * width, columns)
    axes.set_yticks((np.arange(len(rows)) + 0.5) * height, rows)
    axes.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=8)
    axes.vlines(np.arange(1, len(columns)) * width - 0.5, 0, len(rows) * height - 1, "white", linewidth=2)
    axes.hlines(np.arange(1, len(rows)) * height - 0.5, 0, len(columns) * width - 1, "white", linewidth=2)
    axes.set(frame_on=False, autoscale_on=False)
    return figure, axes


def crop_examples(page: Page) -> None:
    """The network's field of view, drawn on each view's first frame."""
    if not (page.folder / EXAMPLES).exists():
        return
    examples, side = read_npz(page.folder / EXAMPLES), OVERVIEW_SIDE
    names = [name[:20] for name in examples["subject"]]
    figure, axes = _sheet(examples["overview"].swapaxes(0, 1), page.metrics["views"], names, 1.5)
    for number, view in np.ndindex(examples["box"].shape[:2]):
        start, size = examples["box"][number, view].reshape(2, 2)[:, ::-1]
        corner, (first, last) = side * np.array([number, view]), np.clip([start, start + size], 2, side - 3)
        if size.any():
            axes.add_patch(Rectangle(corner + first, *(last - first), fill=False, edgecolor="#e69f00"))
        else:
            axes.text(corner[0] + side / 2, corner[1] + side / 2, "absent", ha="center", color="grey")
    page.heading("The crop")
    page.figure(
        figure,
        "crops",
        "The first frame of each view, in the file's own orientation. The box is the network's field of view, and "
        "should hold both ventricles. A scan that is smaller than it is padded with black.",
    )


def heat_maps(page: Page) -> None:
    """Grad-CAM over the cycle, and how much of it lies on the labelled heart."""
    examples = read_npz(page.folder / EXAMPLES) if (page.folder / EXAMPLES).exists() else {}
    views = page.metrics["views"]
    if "heat" not in examples:
        return
    page.heading("Where the encoder looks")
    page.text(
        "Grad-CAM for the prediction. It explains the encoder, not the anatomy branch, and is coarse: a cell is "
        "eight pixels wide. Each subject's folder has its maps on the scan's own grid."
    )
    if shares := page.metrics.get("heat"):
        table = pd.DataFrame(shares).T.reset_index()[["index", "on_heart", "chance"]]
        page.table(
            table.set_axis(["View", "Share of the heat on the labelled heart", "By chance, within the crop"], axis=1)
        )
    frames = np.unique(np.arange(_PHASES) * examples["clips"].shape[4] // _PHASES + examples["clips"].shape[4] // 8)
    titles = example_titles(page, examples["subject"])
    for start in range(0, len(views), 3):
        clips, heat = (
            np.concatenate([examples[key][:, start : start + 3, ..., t] for t in frames], axis=3)
            for key in ("clips", "heat")
        )
        figure, axes = _sheet(clips, titles, views[start : start + 3], 0.8)
        heat = rearrange(heat, _MOSAIC)
        axes.imshow(heat, cmap="inferno", vmin=0, vmax=255, alpha=0.7 * heat / 255)
        page.figure(figure, f"grad_cam_{start // 3 + 1}", f"{len(frames)} frames of each view, over one cycle.")


def view_scores(page: Page) -> None:
    """Scores from each branch alone, and from every subset of the views."""
    if "view_subsets" not in page.metrics:
        return
    rows = [(f"the {branch} branch alone", row) for branch, row in page.metrics["branches"].items()]
    rows += [(" + ".join(row["views"]), row) for row in page.metrics["view_subsets"]]
    page.heading("Scores of the parts")
    page.text(
        "The same model, given only one branch or only some views. A row counts the subjects who have any. "
        "The images' answers are not calibrated here, so they may rank subjects well and still be far off."
    )
    if (page.folder / "explanations.csv").exists():
        page.note("The views' rows are the image branch's, since the anatomy branch reads the whole heart.")
    lines = [
        {"Part": name, "Subjects": row["subjects"]}
        | {title: with_interval(row[key], row[ends]) for key, (title, ends) in _PART_SCORES.items() if key in row}
        for name, row in rows
    ]
    page.table(pd.DataFrame(lines))
