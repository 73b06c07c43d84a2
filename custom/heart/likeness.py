"""How alike a stack's slices look around the heart. Masks cannot show a slice that is repeated or out of place."""

import numpy as np
from scipy import fft, ndimage

from custom.heart.shapes import lv_width
from custom.heart.structures import LV, MYOCARDIUM

_SIDE, _LV_WIDTH = 64, 18  # samples across the window, and across the LV with its wall
_REACH = 4  # samples by which a breath-hold may move a slice


def slice_likeness(pictures: np.ndarray, masks: np.ndarray, spacing: np.ndarray) -> list[list[float]]:
    """The correlation (Z, Z) of each two slices of (X, Y, Z, T) at their best shift; empty without a stack or an LV."""
    left = ((masks == LV) | (masks == MYOCARDIUM)).any(3)
    if masks.shape[2] < 4 or not left.any():
        return []
    step = lv_width(masks, spacing.tolist()) / _LV_WIDTH / spacing[:2]
    still = ndimage.gaussian_filter(pictures.mean(3), [*0.7 * step, 0])
    offsets = (np.mgrid[:_SIDE, :_SIDE] - _SIDE / 2) * step[:, None, None]
    places = offsets + np.argwhere(left).mean(0)[:2, None, None]
    planes = np.moveaxis(still, 2, 0)
    windows = np.stack([ndimage.map_coordinates(plane, places, order=1, mode="mirror") for plane in planes])
    windows = np.sqrt(windows - windows.min())
    windows -= ndimage.gaussian_filter(windows, 4, axes=(1, 2))  # a coil's shading is alike in all slices
    windows *= np.sqrt(np.outer(np.hanning(_SIDE), np.hanning(_SIDE)))
    spectra = fft.rfft2(windows / (np.linalg.norm(windows, axis=(1, 2), keepdims=True) + 1e-6))
    near = np.arange(-_REACH, _REACH + 1)
    rows = [fft.irfft2(one * spectra.conj())[:, near[:, None], near].max((1, 2)) for one in spectra]
    return np.round(np.array(rows, float), 3).tolist()
