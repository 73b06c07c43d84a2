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
from custom.files import read_csv, read_npz
from custom.reports.page import Page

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
        frames = [(preview, index) for preview in chosen for index in range(len(preview["frames"]))]
        score = f", Dice {row['dice']:.3f}, HD95 {row['hd95']:.1f} mm" if "dice" in row else ""
        caption = f"{name}: {row['subject']}{score}."
        if stacks := [frame for frame in frames if frame[0]["image"].shape[2] > 1]:
            page.figure(_grid(stacks[:4], columns=1), f"contours_{number}", caption)
        if planes := [frame for frame in frames if frame[0]["image"].shape[2] == 1]:
            page.figure(_grid(planes[:18], min(len(planes), 6)), f"contours_{number}_planes", caption)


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


def _grid(frames: list[tuple[Preview, int]], columns: int) -> Figure:
    """A panel for each frame, with its slices side by side."""
    across = columns * min(frames[0][0]["image"].shape[2], MAX_SLICES)
    side, rows = min(11 / across, 2.4), -(-len(frames) // columns)
    figure = Figure(figsize=(max(side * across, 4.8), (side + 0.25) * rows + 0.35))
    for place, (preview, frame) in enumerate(frames, start=1):
        _draw(figure.add_subplot(rows, columns, place), preview, frame)
    keys = [Line2D([], [], color=COLOURS[name], label=text) for name, text in NAMES.items()]
    if "truth" in frames[0][0]:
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


def _draw(axes: Axes, preview: Preview, frame: int) -> None:
    slices = np.unique(np.linspace(0, preview["image"].shape[2] - 1, MAX_SLICES).round().astype(int))

    def strip(key: str) -> np.ndarray:
        return np.hstack([np.pad(preview[key][:, :, index, frame].T, 1) for index in slices])

    across, down = preview["spacing"]
    axes.imshow(strip("image"), cmap="gray", vmin=0, vmax=255, aspect=down / across, interpolation="none")
    for key in ("mask", "truth") if "truth" in preview else ("mask",):
        for name, region in _regions(strip(key)).items():
            if region.any():
                colour, style, width = (COLOURS[name], "-", 0.8) if key == "mask" else ("#f0e442", "--", 0.45)
                axes.contour(region, [0.5], colors=colour, linestyles=style, linewidths=width)
    number = f", frame {preview['frames'][frame]}" if len(preview["frames"]) > 1 else ""
    axes.set_title(str(preview["stem"])[-24:] + number, fontsize=7, loc="left", pad=2)
    axes.set_axis_off()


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
