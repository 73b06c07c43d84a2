"""Outlines drawn over scans, still and beating."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image
from scipy import ndimage

from custom.data.masks import STRUCTURES
from custom.data.names import safe_name
from custom.reports.page import Page
from custom.runs.files import read_csv, read_npz

NAMES = {"rv": "RV", "myocardium": "Myocardium", "lv": "LV"}
COLOURS = {"rv": "#56b4e9", "myocardium": "#00b884", "lv": "#ff7f2a"}
MAX_SLICES = 10
Preview = Mapping[str, np.ndarray]


def examples(folder: Path) -> dict[str, pd.Series]:
    """Subjects to show: the best, median and worst by Dice; without true masks, by the model's own certainty."""
    scored = (folder / "scores.csv").exists()
    if scored:
        table, names = read_csv(folder / "scores.csv").sort_values("dice", ascending=False), ("Best", "Median", "Worst")
    else:
        table = read_csv(folder / "measurements.csv").sort_values("uncertainty")
        names = ("Most certain", "Median", "Least certain")
    places = {0: names[0], len(table) // 2: names[1], len(table) - 1: names[2]} if len(table) > 1 else {0: "Subject"}
    return {name: table.iloc[place] for place, name in places.items()}


def contour_plots(page: Page) -> None:
    """Each example's slices with their outlines, beside the true ones where there are some."""
    page.heading("Outlines")
    for number, (name, row) in enumerate(examples(page.folder).items(), start=1):
        previews = _previews(page.folder, row)
        chosen = [p for p in previews if "truth" in p] or [p for p in previews if "cine_image" in p] or previews
        rows = [(preview, index) for preview in chosen for index in range(len(preview["frames"]))]
        score = f", Dice {row['dice']:.3f}, HD95 {row['hd95']:.1f} mm" if "dice" in row else ""
        stacks = [item for item in rows if item[0]["image"].shape[2] > 1][:4]
        if stacks:
            page.figure(
                _grid([_panels(*item) for item in stacks]), f"contours_{number}", f"{name}: {row['subject']}{score}."
            )
        if planes := [panel for item in rows if item[0]["image"].shape[2] == 1 for panel in _panels(*item)]:
            grid = [planes[start : start + 6] for start in range(0, min(len(planes), 24), 6)]
            page.figure(_grid(grid), f"contours_{number}_planes", f"{name}: {row['subject']}{score}; single slices.")


def beating_cines(page: Page) -> None:
    """The examples' cines as animations."""
    loops = [
        (name, row, preview)
        for name, row in examples(page.folder).items()
        for preview in [preview for preview in _previews(page.folder, row) if "cine_image" in preview][:1]
    ]
    if loops:
        page.heading("The beating heart")
    for name, row, preview in loops:
        page.image(_animation(preview), "image/gif", f"{name}: {row['subject']}, with the model's outlines.")


def _previews(folder: Path, row: pd.Series) -> list[Preview]:
    """A subject's previews, the deepest stack first. A pooled study keeps them in its folds."""
    run = folder / f"fold{int(row['fold'])}" if "fold" in row else folder
    files = sorted((run / safe_name(row["subject"])).glob("*_preview.npz"))
    previews = [read_npz(file) | {"stem": np.array(file.name.removesuffix("_preview.npz"))} for file in files]
    return sorted(previews, key=lambda preview: -preview["image"].shape[2])


Panel = tuple[Preview, int, int]


def _panels(preview: Preview, frame: int) -> list[Panel]:
    slices = np.linspace(0, preview["image"].shape[2] - 1, MAX_SLICES).round().astype(int)
    return [(preview, int(index), frame) for index in np.unique(slices)]


def _grid(rows: list[list[Panel]]) -> Figure:
    columns = max(map(len, rows))
    side = min(11 / columns, 2.4)
    figure = Figure(figsize=(max(side * columns, 4.5), (side + 0.2) * len(rows) + 0.35))
    cells = figure.subplots(len(rows), columns, squeeze=False)
    for axes in cells.flat:
        axes.set_axis_off()
    for row, line in zip(rows, cells, strict=True):
        for (preview, index, frame), axes in zip(row, line, strict=False):
            _draw(axes, preview, index, frame)
            if index == 0:
                title = f"{str(preview['stem'])[-20:]}" + (
                    f", frame {preview['frames'][frame]}" if len(preview["frames"]) > 1 else ""
                )
                axes.set_title(title, fontsize=7, loc="left", pad=2).set_in_layout(False)
    keys = [Line2D([], [], color=COLOURS[name], label=text) for name, text in NAMES.items()]
    if "truth" in rows[0][0][0]:
        keys.append(Line2D([], [], color="#d4c400", linestyle="--", label="True outlines"))
    figure.legend(handles=keys, loc="outside upper center", ncols=4)
    return figure


def _regions(mask: np.ndarray) -> dict[str, np.ndarray]:
    """What each outline encloses: the myocardium's is the epicardium."""
    return {
        "rv": mask == STRUCTURES["rv"],
        "myocardium": mask >= STRUCTURES["myocardium"],
        "lv": mask == STRUCTURES["lv"],
    }


def _draw(axes: Axes, preview: Preview, index: int, frame: int) -> None:
    across, down = preview["spacing"]
    axes.imshow(preview["image"][:, :, index, frame].T, cmap="gray", vmin=0, vmax=255, aspect=down / across)
    for key in ("mask", "truth") if "truth" in preview else ("mask",):
        for name, region in _regions(preview[key][:, :, index, frame].T).items():
            if region.any() and min(region.shape) > 1:
                colour, style, width = (COLOURS[name], "-", 0.9) if key == "mask" else ("#f0e442", "--", 0.5)
                axes.contour(region, [0.5], colors=colour, linestyles=style, linewidths=width)


def _animation(preview: Preview) -> bytes:
    """A GIF of the cine's slices side by side: 253 greys, and a colour for each structure."""
    image, mask = preview["cine_image"], preview["cine_mask"]
    lengths = np.multiply(image.shape[:2], preview["spacing"])
    size = tuple(np.maximum(240 * lengths / lengths.max(), 1).astype(int).tolist())
    colours = [round(255 * part) for name in NAMES for part in to_rgb(COLOURS[name])]
    palette = [*np.linspace(0, 255, 253).astype(int).repeat(3).tolist(), *colours]

    def enlarged(plane: np.ndarray) -> np.ndarray:
        return np.array(Image.fromarray(plane.T.astype(np.uint8)).resize(size, Image.Resampling.BILINEAR))

    def tile(index: int, frame: int) -> np.ndarray:
        pixels = enlarged(image[:, :, index, frame] * (252 / 255))
        for colour, region in enumerate(_regions(mask[:, :, index, frame]).values(), start=253):
            inside = enlarged(region * 255) > 127
            pixels[inside & ~ndimage.binary_erosion(inside)] = colour
        return pixels

    frames = []
    for frame in range(image.shape[3]):
        frames.append(Image.fromarray(np.hstack([tile(index, frame) for index in range(image.shape[2])])))
        frames[-1].putpalette(palette)
    buffer = io.BytesIO()
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:], duration=1200 // len(frames), loop=0)
    return buffer.getvalue()
