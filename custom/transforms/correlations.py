"""From region time series (T, N) to a graph's edges and node features."""

from functools import lru_cache

import numpy as np
from scipy.ndimage import gaussian_filter1d

ALFF_BANDS = ((0.01, 0.027), (0.027, 0.073), (0.01, 0.08))  # Hz


def centred(series: np.ndarray) -> np.ndarray:
    """Each region less its mean; exactly zero where it is constant or has a gap."""
    usable = np.isfinite(series).all(0) & (series != series[0]).any(0)
    series = np.where(usable, series, 0).astype(float)
    return series - series.mean(0)


def _standardised(series: np.ndarray) -> np.ndarray:
    series = centred(series)
    spread = series.std(0)
    return series / np.where(spread > 0, spread, 1)


@lru_cache(maxsize=8)
def _band_pass(frames: int, tr: float) -> np.ndarray:
    """(T, T): a Gaussian of 2 s less one of 40 s, which passes about 0.005 to 0.07 Hz."""
    return gaussian_filter1d(np.eye(frames), 2 / tr, axis=0) - gaussian_filter1d(np.eye(frames), 40 / tr, axis=0)


def denoised(series: np.ndarray, tr: float | None) -> np.ndarray:
    """Keep the slow fluctuations, if `tr` is known, and give every frame one size, so that no jolt dominates."""
    series = centred(series)
    if tr:
        series = _band_pass(len(series), tr) @ series
    series = _standardised(series)
    sizes = np.linalg.norm(series, axis=1, keepdims=True)
    return series / np.where(sizes > 0, sizes, 1)


def pearson(series: np.ndarray, ledoit_wolf: bool = False) -> np.ndarray:
    """(N, N) correlations with a zero diagonal. A constant region keeps its place, and has no edges."""
    series = _standardised(series)
    edges = series.T @ series / len(series)
    if ledoit_wolf:
        from sklearn.covariance import ledoit_wolf_shrinkage

        edges *= 1 - ledoit_wolf_shrinkage(series)
    np.fill_diagonal(edges, 0)
    return edges


def alff(series: np.ndarray, tr: float) -> np.ndarray:
    """(N, 3): the mean Fourier amplitude in each band, over the brain's mean, since scanners' units are arbitrary.

    A band that a short or slow series does not resolve takes the nearest frequency that it has.
    """
    frequencies = np.fft.rfftfreq(len(series), tr)[1:]
    amplitudes = np.abs(np.fft.rfft(centred(series), axis=0))[1:]
    bands = []
    for low, high in ALFF_BANDS:
        distances = np.maximum(np.maximum(low - frequencies, frequencies - high), 0)
        bands.append(amplitudes[distances == distances.min()].mean(0))
    features = np.stack(bands, axis=1)
    means = features[features.any(1)].mean(0)
    return features / np.where(means > 0, means, 1)
