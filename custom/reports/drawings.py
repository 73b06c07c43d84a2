"""The numbers behind the SVG on a patient's page: film strips, curves and bull's-eyes."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from contourpy import contour_generator
from PIL import Image

from custom.heart.redrawing import ENCLOSED

Drawing = dict[str, Any]
CHART = (46, 10, 404, 190)  # left, top, width and height of the curves' axes
_SHADES = {  # of a bull's-eye, from its lowest value to its highest
    "mm": [(247, 251, 255), (158, 202, 225), (49, 130, 189), (8, 48, 107)],
    "%": [(178, 62, 39), (250, 220, 190), (199, 233, 215), (16, 110, 90)],
}


def regions(mask: np.ndarray) -> dict[str, np.ndarray]:
    """What each outline that the labels have encloses. The myocardium's outline is the epicardium."""
    return {name: region for name, labels in ENCLOSED.items() if (region := np.isin(mask, labels)).any()}


def film_strip(frames: np.ndarray, masks: np.ndarray) -> Drawing:
    """One slice's uint8 frames (X, Y, T) side by side as a JPEG, and its outlines as paths in half pixels."""
    picture, labels = (array.transpose(1, 2, 0).reshape(array.shape[1], -1) for array in (frames, masks))
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=85)
    outlines = {name: _outline(region) for name, region in regions(labels).items()}
    return {"jpeg": base64.b64encode(buffer.getvalue()).decode(), "outlines": outlines}


def _outline(region: np.ndarray) -> str:
    parts = []
    for line in contour_generator(z=np.pad(region, 1).astype(float), line_type="Separate").lines(0.5):
        points = np.rint(2 * np.asarray(line)[:-1] - 1).astype(int)
        points = points[::2] if len(points) > 16 else points  # which also rounds the pixels' steps
        steps = " ".join(map(str, np.diff(points, axis=0).ravel().tolist())).replace(" -", "-")
        parts.append(f"M{points[0, 0]} {points[0, 1]}l{steps}z")
    return "".join(parts)


def chart(times: Sequence[float], curves: Mapping[str, Sequence[float]], marks: Mapping[str, int]) -> Drawing:
    """Points within `CHART`, the ticks of both axes, and the places of the frames in `marks`."""
    left, top, width, height = CHART
    lowest, highest = min(map(min, curves.values())), max(map(max, curves.values()))
    levels = _ticks(max(highest, -lowest) or 1)
    if -lowest > highest:  # strain hangs from 0
        levels = [-level for level in levels[::-1]] + levels[1 : 1 + (highest > 0.1 * levels[1])]

    def x(time: float) -> float:
        return round(left + width * (time - times[0]) / (times[-1] - times[0]), 1)

    def y(value: float) -> float:
        return round(top + height * (levels[-1] - value) / (levels[-1] - levels[0]), 1)

    return {
        "curves": {name: list(zip(map(x, times), map(y, curve), strict=True)) for name, curve in curves.items()},
        "times": [(x(time), time) for time in _ticks(times[-1]) if times[0] <= time <= times[-1]],
        "levels": [(y(level), level) for level in levels],
        "marks": {name: x(times[frame]) for name, frame in marks.items()},
    }


def _ticks(highest: float) -> list[int]:
    """Round whole numbers from 0 to `highest` or just beyond."""
    step = next(size * 10**power for power in range(12) for size in (1, 2, 5) if highest <= 6 * size * 10**power)
    return list(range(0, int(np.ceil(highest / step)) * step + 1, step))


def bulls_eye(values: Sequence[float], unit: str, highest: float) -> Drawing:
    """The 16 AHA segments in a circle of radius 100, seen from the apex: anterior above, the septum on the left."""
    places = [(ring, index, count) for ring, count in enumerate((6, 6, 4)) for index in range(count)]
    shades, segments = np.array(_SHADES[unit]), []

    def point(radius: float, turn: float) -> str:
        return f"{-radius * np.sin(turn):.1f} {-radius * np.cos(turn):.1f}"

    def shade(share: float) -> list[int]:
        return [round(np.interp(share, np.linspace(0, 1, len(shades)), channel)) for channel in shades.T]

    for value, (ring, index, count) in zip(values, places, strict=True):
        outer, inner = 100 - 28 * ring, 72 - 28 * ring
        start, middle, end = 2 * np.pi * (index + np.array([-0.5, 0, 0.5])) / count
        path = f"M{point(outer, start)}A{outer} {outer} 0 0 0 {point(outer, end)}"
        path += f"L{point(inner, end)}A{inner} {inner} 0 0 1 {point(inner, start)}z"
        colour = shade(value / highest)
        text = f"{value:z.0f}".replace("-", "−") if unit == "%" else f"{value:.1f}"
        dark = np.dot(colour, (0.3, 0.59, 0.11)) < 130
        segments.append({"path": path, "at": point(outer - 14, middle), "text": text, "fill": colour, "dark": dark})
    return {"segments": segments, "scale": [shade(share) for share in np.linspace(0, 1, 20)], "highest": highest}
