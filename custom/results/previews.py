"""Small pictures of a scan around its heart, saved so that a report needs neither the scan nor the network."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from custom.files import write_npz
from custom.metrics.ventricles import extreme_frames

MARGIN_MM = 15
MAX_SIDE = 160
MAX_FRAMES = 60


def write_preview(
    path: Path, frames: np.ndarray, masks: np.ndarray, outlines: Mapping[int, np.ndarray], spacing: np.ndarray
) -> None:
    """From `frames` and `masks` (X, Y, Z, T), slices last, and the true `outlines` by frame.

    `image`, `mask` and `truth` hold every slice of the frames listed in `frames`: two outlined ones, else those of the
    largest and smallest LV. `cine_image` and `cine_mask` hold a basal, a middle and an apical slice over time.
    """
    shown = list(outlines)[:: max(len(outlines) - 1, 1)] or list(dict.fromkeys(extreme_frames(masks).values()))
    truth = {"truth": np.stack([outlines[frame] for frame in shown], axis=3)} if outlines else {}
    heart = masks[..., shown].any(3) | (truth["truth"].any(3) if truth else False)
    heart = heart if heart.any() else ~heart
    x, y, z = (np.flatnonzero(np.any(heart, others)) for others in ((1, 2), (0, 2), (0, 1)))
    margins = np.rint(MARGIN_MM / spacing).astype(int)
    step = max(np.ptp(x), np.ptp(y)) // MAX_SIDE + 1
    box = tuple(
        slice(max(axis[0] - margin, 0), axis[-1] + margin + 1, step)
        for axis, margin in zip((x, y), margins, strict=False)
    )
    frames, masks = frames[box], masks[box]
    low, high = np.percentile(frames[..., shown], [1, 99.5])

    def grey(values: np.ndarray) -> np.ndarray:
        return (np.clip((values - low) / (high - low or 1), 0, 1) * 255).astype(np.uint8)

    arrays = {"image": grey(frames[..., shown]), "mask": masks[..., shown]} | {k: v[box] for k, v in truth.items()}
    if frames.shape[3] > 2:
        slices = np.unique(np.quantile(z, [0.2, 0.5, 0.8], method="nearest")).astype(int)
        times = slice(None, None, frames.shape[3] // (MAX_FRAMES + 1) + 1)
        arrays |= {"cine_image": grey(frames[:, :, slices, times]), "cine_mask": masks[:, :, slices, times]}
    write_npz(path, frames=np.add(shown, 1), spacing=spacing[:2] * step, **arrays)
