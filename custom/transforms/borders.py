"""Cuts what surrounds an X-ray: margins, frames, collimation, and captions that stand apart from it."""

import numpy as np
from scipy import ndimage

_EVEN = 0.04  # how far a border's greys may differ along a line, as a share of the picture's contrast
_STRAY = 0.05  # at each end of a line's greys, the share that may be lettering or noise
_CAPTION = 0.12  # a band narrower than this share of the widest is no part of the picture
_GRAIN, _SMALLEST = 7, 16  # pixels: noise is averaged over the first, and no picture is cut to less than the second


def _span(picture: np.ndarray, stray: float) -> slice:
    """The rows from the first to the last wide band of rows that are not even."""
    rows, columns = picture.shape
    contrast = np.ptp(np.quantile(picture[rows // 4 : -rows // 4, columns // 4 : -columns // 4], [0.02, 0.98]))
    low, high = np.quantile(ndimage.uniform_filter1d(picture, _GRAIN), [stray, 1 - stray], axis=1)
    bands = [band for (band,) in ndimage.find_objects(ndimage.label(high - low > _EVEN * contrast)[0])]
    widest = max((band.stop - band.start for band in bands), default=0)
    bands = [band for band in bands if band.stop - band.start >= _CAPTION * widest]
    return slice(bands[0].start, bands[-1].stop) if widest >= _SMALLEST else slice(0, rows)


def inside_borders(picture: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns that are left once even lines, of any grey, are cut from all four sides.

    Wholly even lines go first, so a picture gives the same pixels with and without an added margin.
    """
    rows, columns = range(picture.shape[0]), range(picture.shape[1])
    for stray in (0, _STRAY):
        before = None
        while before != (before := picture.shape):
            down, across = _span(picture, stray), _span(picture.T, stray)
            picture, rows, columns = picture[down, across], rows[down], columns[across]
    return slice(rows.start, rows.stop), slice(columns.start, columns.stop)
