"""Whether a scan over time shows a heartbeat: one part of the picture moves and comes back, and the rest keeps still.

The limits lie outside what real cines give, whole or cropped; tests/benchmarks/cine_checks.py measures that.
"""

import numpy as np
from einops import reduce
from scipy import ndimage
from scipy.spatial.distance import pdist, squareform

_CELL_MM = 4  # averaging over this much leaves the motion, and little of the noise
_WHOLE_BODY_MM = 200


def doubt_heartbeat(planes: np.ndarray, pixel_size: np.ndarray) -> str | None:
    """Why (slices, H, W, T) is no cine of a heartbeat, to follow the scan's name; None if it may be one."""
    cell = np.clip(np.round(_CELL_MM / pixel_size), 1, planes.shape[1:3]).astype(int)
    height, width = planes.shape[1:3] // cell * cell
    cells = reduce(planes[:, :height, :width], "s (h a) (w b) t -> s h w t", "mean", a=int(cell[0]), b=int(cell[1]))
    cells = cells - cells.min()
    bright, change = np.percentile(cells, 99.5), cells.std(axis=3)
    share = np.sqrt(np.mean(change**2) / (cells.var() or 1))
    change = ndimage.gaussian_filter(change, 1, axes=(1, 2))
    usual, most = np.percentile(change[cells.max(axis=3) >= 0.15 * bright], [50, 99])
    # Only a picture that is cropped to the heart is filled by its motion.
    widespread = most < 3.5 * usual and min(planes.shape[1:3] * pixel_size) >= _WHOLE_BODY_MM
    if share > (0.27 if widespread else 0.6):
        return "is no cine of a heart: the whole picture changes from frame to frame, as through a volume's slices"
    if np.percentile(change, 99.5) - np.median(change) <= 0.015 * bright:
        return "is no cine of a heart: nothing in it beats"
    apart = squareform(pdist(cells.reshape(-1, cells.shape[3]).T))
    # Two or three far-apart frames, such as ED and ES, are a whole beat's extremes.
    gradual = np.diagonal(apart, 1).mean() < 0.58 * apart.max()
    if gradual and (np.diff(apart[0]) > 0).all() and (np.diff(apart[-1]) < 0).all():
        return "is no cine of a whole heartbeat: what moves in it never turns back"
    return None
