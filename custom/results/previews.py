"""Small pictures of a scan around its heart, saved so that a report needs neither the scan nor the network."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from custom.files import read_npz, write_npz
from custom.heart.shapes import extreme_frames, shows_heart
from custom.heart.structures import LV

MARGIN_MM = 20
MAX_SIDE = 160


def write_preview(
    path: Path, frames: np.ndarray, masks: np.ndarray, outlines: Mapping[int, np.ndarray], spacing: np.ndarray
) -> None:
    """From `frames` and `masks` (X, Y, Z, T), slices last, and the true `outlines` by frame.

    `cine` and `cine_mask` hold every slice and frame. `image`, `mask` and `truth` hold the frames listed in `frames`:
    two outlined ones, else those of the largest and smallest LV.
    """
    shown = list(outlines)[:: max(len(outlines) - 1, 1)] or _extremes(masks)
    truth = {"truth": np.stack([outlines[frame] for frame in shown], axis=3)} if outlines else {}
    heart = (truth["truth"].any(3) if truth else False) | masks[..., shown].any(3)
    heart = heart if truth or shows_heart(masks[..., shown]) or masks[..., shown].max() > LV else np.ones_like(heart)
    x, y = (np.flatnonzero(np.any(heart, others)) for others in ((1, 2), (0, 2)))
    step = max(np.ptp(x), np.ptp(y)) // MAX_SIDE + 1
    margins = np.rint(MARGIN_MM / spacing[:2]).astype(int)
    box = [
        (max(axis[0] - margin, 0), axis[-1] + margin + 1, step) for axis, margin in zip((x, y), margins, strict=True)
    ]
    frames = _cut(frames, box)
    low, high = np.percentile(frames[..., shown], [1, 99.5])
    cine = (np.clip((frames - np.float32(low)) / np.float32(high - low or 1), 0, 1) * 255).astype(np.uint8)
    arrays = {"cine": cine, "box": np.array(box), "spacing": spacing[:2] * step}
    _save(path, arrays | {key: _cut(value, box) for key, value in truth.items()}, masks, shown)


def redraw_preview(path: Path, masks: np.ndarray) -> None:
    """Put other masks on the same pictures."""
    arrays = read_npz(path) if path.is_file() else {}
    if "cine" in arrays:
        _save(path, arrays, masks, (arrays["frames"] - 1).tolist() if "truth" in arrays else _extremes(masks))
    else:  # format 1 did not keep where its pictures were cut
        path.unlink(missing_ok=True)


def _extremes(masks: np.ndarray) -> list[int]:
    return list(dict.fromkeys(extreme_frames(masks).values()))


def _cut(array: np.ndarray, box: Iterable[Iterable[Any]]) -> np.ndarray:
    return array[tuple(slice(*part) for part in box)]


def _save(path: Path, arrays: dict[str, np.ndarray], masks: np.ndarray, shown: list[int]) -> None:
    masks = _cut(masks, arrays["box"])
    stills = {"frames": np.add(shown, 1), "image": arrays["cine"][..., shown], "mask": masks[..., shown]}
    write_npz(path, **arrays | stills | {"cine_mask": masks})
