"""Other ways to prepare a real scan. Each takes an array, and gives what another group might have saved."""

import io

import numpy as np
import PIL.Image
import PIL.ImageDraw
from scipy import ndimage, signal, stats
from skimage import exposure

from custom.transforms.correlations import pearson


def _order(count, moved):
    """The regions' places with a share of them shuffled."""
    rng, places = np.random.default_rng(0), np.arange(count)
    chosen = rng.permutation(count)[: round(moved * count)]
    places[chosen] = np.roll(chosen, 1)
    return places


def _regressed(series, signals):
    signals = np.column_stack([signals, np.ones(len(series))])
    return series - signals @ np.linalg.lstsq(signals, series)[0]


def _standard(series):
    return np.nan_to_num(stats.zscore(series))


def _smoothed(series):
    """Each region takes up some of the three that it follows most closely."""
    return series + 0.5 * series[:, np.argsort(-pearson(series), axis=1)[:, :3]].mean(2)


def _band(series, tr, low, high):
    return signal.sosfiltfilt(signal.butter(2, [low, high], "bandpass", fs=1 / tr, output="sos"), series, axis=0)


def _partial(edges):
    precision = np.linalg.inv(0.9 * edges + np.eye(len(edges)))
    return np.eye(len(edges)) - precision / np.sqrt(np.outer(*[precision.diagonal()] * 2))


# From region series (T, N) and their repetition time.
SERIES = {
    "regions shuffled": lambda x, tr: x[:, _order(x.shape[1], 1)],
    "a third of the regions shuffled": lambda x, tr: x[:, _order(x.shape[1], 1 / 3)],
    "a tenth of the regions shuffled": lambda x, tr: x[:, _order(x.shape[1], 0.1)],
    "regions sorted as text": lambda x, tr: x[:, np.argsort(np.arange(1, x.shape[1] + 1).astype(str))],
    "regions shifted by one": lambda x, tr: np.roll(x, 1, axis=1),
    "global signal regressed": lambda x, tr: _regressed(x, x.mean(1)),
    "global signal subtracted": lambda x, tr: x - x.mean(1, keepdims=True),
    "first component regressed": lambda x, tr: _regressed(x, np.linalg.svd(_standard(x), False)[0][:, 0]),
    "half the global signal regressed": lambda x, tr: (x + _regressed(x, x.mean(1))) / 2,
    "band-passed at 0.01-0.1 Hz": lambda x, tr: _band(x, tr, 0.01, 0.1),
    "band-passed at 0.03-0.07 Hz": lambda x, tr: _band(x, tr, 0.03, 0.07),
    "each region standardised": lambda x, tr: _standard(x),
    "smoothed across regions": lambda x, tr: _smoothed(x),
    "drift left in": lambda x, tr: x + np.outer(np.linspace(-2, 2, len(x)), x.std(0)),
    "first frames dropped": lambda x, tr: x[5:],
    "thermal noise added": lambda x, tr: x + x.std() * np.random.default_rng(0).normal(size=x.shape),
}
# From correlations (N, N) with a zero diagonal.
MATRICES = {
    "Fisher's z": np.arctanh,
    "absolute values": np.abs,
    "negative edges dropped": lambda r: r.clip(0),
    "strongest fifth kept": lambda r: r * (r > np.quantile(r, 0.8)),
    "partial correlations": _partial,
    "shrunk by a third": lambda r: r / 1.5,
    "regions shuffled": lambda r: r[np.ix_(*[_order(len(r), 1)] * 2)],
}


def _jpeg(film, quality):
    PIL.Image.fromarray(film.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(PIL.Image.open(file), float)


def _captioned(film):
    picture = PIL.Image.fromarray(np.pad(film, ((36, 10), (30, 30))).astype(np.uint8))
    PIL.ImageDraw.Draw(picture).text((34, 8), "CHEST PA  120 kV  W 2048 L 1024", 255)
    return np.asarray(picture, float)


def _resized(film, rows, columns):
    return np.asarray(PIL.Image.fromarray(film.astype(np.float32)).resize((columns, rows), PIL.Image.LANCZOS))


# From grey values from 0 to 255.
FILMS = {
    "black margin": lambda x: np.pad(x, 20),
    "white margin on two sides": lambda x: np.pad(x, ((0, 0), (50, 15)), constant_values=255),
    "margin with a caption, as JPEG": lambda x: _jpeg(_captioned(x), 90),
    "margin, then enlarged": lambda x: _resized(np.pad(x, 20), 512, 512).clip(0, 255),
    "stretched": lambda x: _resized(x, 400, 330),
    "JPEG of quality 60": lambda x: _jpeg(x, 60),
    "half the resolution": lambda x: _resized(x, 112, 112),
    "gamma 0.6": lambda x: 255 * (x / 255) ** 0.6,
    "gamma 1.6": lambda x: 255 * (x / 255) ** 1.6,
    "histogram equalised": lambda x: 255 * exposure.equalize_hist(x),
    "CLAHE": lambda x: 255 * exposure.equalize_adapthist(x / 255),
    "sharpened": lambda x: (2 * x - ndimage.gaussian_filter(x, 1.5)).clip(0, 255),
    "mirrored": lambda x: x[:, ::-1],
    "inverted": lambda x: 255 - x,
    "turned": np.rot90,
    "upside down": lambda x: x[::-1],
    "one lung only": lambda x: x[:, : x.shape[1] // 2],
    "abdomen only": lambda x: x[x.shape[0] // 2 :],
}
