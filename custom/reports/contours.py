"""Outlines drawn over the scans of a few subjects, for the cohort's page."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from custom.data.names import safe_name
from custom.files import read_csv, read_npz
from custom.heart.measures import MAIN
from custom.heart.structures import COLOURS
from custom.reports.drawings import regions
from custom.reports.page import Page

NAMES = {"rv": "RV", "myocardium": "Myocardium", "lv": "LV", "la": "LA", "ra": "RA"}
MAX_SLICES, EXAMPLES = 10, 3
Preview = Mapping[str, np.ndarray]


def doubtful_first(folder: Path) -> pd.DataFrame:
    """`measurements.csv`: the flagged subjects, by how many values they lack, and then the rest by uncertainty."""
    table = read_csv(folder / "measurements.csv")
    table = table.assign(flagged=table["flags"].notna(), blank=table[list(MAIN)].isna().sum(axis=1))
    return table.sort_values(["flagged", "blank", "uncertainty"], ascending=False, kind="stable")


def folder_of(row: pd.Series) -> Path:
    """Where a subject's results lie within a run's. A pooled study keeps them in its folds."""
    return Path(f"fold{int(row['fold'])}" if "fold" in row else "", safe_name(row["subject"]))


def examples(folder: Path) -> list[tuple[str, pd.Series]]:
    """Subjects to show, with why: the most doubtful, and with true masks the worst, median and best by Dice."""
    table = doubtful_first(folder)
    names = {True: "Flagged", False: "Least certain" if len(table) > EXAMPLES else "Not flagged"}
    shown = [(names[row["flagged"]], row) for _, row in table.head(EXAMPLES).iterrows()]
    if not (folder / "scores.csv").exists():
        return shown
    scores = read_csv(folder / "scores.csv").sort_values("dice")
    places = {len(scores) // 2: "Median", len(scores) - 1: "Best", 0: "Worst" if len(scores) > 1 else "Subject"}
    ranked = [(name, scores.iloc[place]) for place, name in sorted(places.items())]
    others = [(name, row) for name, row in shown if all(row["subject"] != scored["subject"] for _, scored in ranked)]
    return [*((name, row) for name, row in others if row["flagged"]), *ranked]


def contour_plots(page: Page) -> None:
    """Each example's slices with their outlines, beside the true ones where there are some."""
    page.heading("Outlines")
    for number, (name, row) in enumerate(examples(page.folder), start=1):
        previews = _previews(page.folder, row)
        chosen = [p for p in previews if "truth" in p] or [p for p in previews if len(p["frames"]) > 1] or previews
        frames = [(preview, index) for preview in chosen for index in range(len(preview["frames"]))]
        score = f", Dice {row['dice']:.3f}, HD95 {row['hd95']:.1f} mm" if "dice" in row else ""
        caption = f"{name}: {row['subject']}{score}."
        if stacks := [frame for frame in frames if frame[0]["image"].shape[2] > 1]:
            page.figure(_grid(stacks[:4], columns=1), f"contours_{number}", caption)
        if planes := [frame for frame in frames if frame[0]["image"].shape[2] == 1]:
            page.figure(_grid(planes[:18], min(len(planes), 6)), f"contours_{number}_planes", caption)


def _previews(folder: Path, row: pd.Series) -> list[Preview]:
    """A subject's previews, the deepest stack first."""
    files = sorted((folder / folder_of(row)).glob("*_preview.npz"))
    previews = [read_npz(file) | {"stem": np.array(file.name.removesuffix("_preview.npz"))} for file in files]
    return sorted(previews, key=lambda preview: -preview["image"].shape[2])


def _grid(frames: list[tuple[Preview, int]], columns: int) -> Figure:
    """A panel for each frame, with its slices side by side."""
    across = columns * min(frames[0][0]["image"].shape[2], MAX_SLICES)
    side, rows = min(11 / across, 2.4), -(-len(frames) // columns)
    figure = Figure(figsize=(max(side * across, 4.8), (side + 0.25) * rows + 0.35))
    for place, (preview, frame) in enumerate(frames, start=1):
        _draw(figure.add_subplot(rows, columns, place), preview, frame)
    shown = max(3, *(int(preview["mask"].max()) for preview, _ in frames))  # the atria only where there are some
    keys = [Line2D([], [], color=COLOURS[name], label=text) for name, text in list(NAMES.items())[:shown]]
    if "truth" in frames[0][0]:
        keys.append(Line2D([], [], color="#d4c400", linestyle="--", label="True outlines"))
    figure.legend(handles=keys, loc="outside upper center", ncols=6)
    return figure


def _draw(axes: Axes, preview: Preview, frame: int) -> None:
    slices = np.unique(np.linspace(0, preview["image"].shape[2] - 1, MAX_SLICES).round().astype(int))

    def strip(key: str) -> np.ndarray:
        return np.hstack([np.pad(preview[key][:, :, index, frame].T, 1) for index in slices])

    across, down = preview["spacing"]
    axes.imshow(strip("image"), cmap="gray", vmin=0, vmax=255, aspect=down / across, interpolation="none")
    draw_outlines(axes, strip("mask"), strip("truth") if "truth" in preview else None)
    number = f", frame {preview['frames'][frame]}" if len(preview["frames"]) > 1 else ""
    axes.set_title(str(preview["stem"])[-24:] + number, fontsize=7, loc="left", pad=2)
    axes.set_axis_off()


def draw_outlines(axes: Axes, mask: np.ndarray, truth: np.ndarray | None) -> None:
    """The model's outlines in their structures' colours, and the true ones dashed in yellow."""
    for name, region in regions(mask).items():
        axes.contour(region, [0.5], colors=COLOURS[name], linewidths=0.8)
    for region in regions(truth).values() if truth is not None else ():
        axes.contour(region, [0.5], colors="#f0e442", linestyles="--", linewidths=0.45)
