"""A picture's mark: 32 bytes by which it is known again after resizing, compression or a slight crop.

They are the signs of 256 fixed sums over the fine structure of the picture's middle. Brightness and outline are taken
out first, and there is less than half a bit for each of the 576 points sampled, so no picture can be drawn from a mark.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product

import numpy as np
from scipy.ndimage import gaussian_filter

SIDE = 64  # of the thumbnails
_BITS, _POINTS = 256, 24
_MIDDLE = np.linspace(0.16, 0.84, _POINTS)
_CUTS = (-0.04, 0, 0.04, 0.08, 0.12)  # shares of a side that a crop may have taken; it may also have been wider
_NEARBY = (-0.015, 0, 0.015)
_CANDIDATES = 4
_NEIGHBOURS = 1000  # the pictures that each one is compared with, so that the cost grows in step with a cohort
_ALIKE = 0.71  # real copies reach 0.74 to 0.82, and other people's chests up to 0.66


def mark_of(thumbnail: np.ndarray) -> str:
    """From grey values (SIDE, SIDE)."""
    return np.packbits(_sums(_structure(thumbnail), [(0, 0)], [(0, 0)])[0] > 0).tobytes().hex()


def signs_of(marks: Sequence[str]) -> np.ndarray:
    """The marks as unit rows (marks, bits)."""
    bits = np.unpackbits(np.frombuffer(bytes.fromhex("".join(marks)), np.uint8)).reshape(-1, _BITS)
    return (2 * bits.astype(np.float32) - 1) / _BITS**0.5


def originals_of(thumbnail: np.ndarray, signs: np.ndarray) -> list[int]:
    """The rows of `signs` that this picture is a copy of. Crops are tried coarsely on all, then finely on the best."""
    structure, cuts = _structure(thumbnail), list(product(_CUTS, _CUTS))
    scores, found = signs @ _sums(structure, cuts, cuts).T, []
    for row in np.argsort(scores.max(1))[-_CANDIDATES:]:
        coarse = (cuts[index] for index in divmod(int(scores[row].argmax()), len(cuts)))
        down, across = ([(a + da, b + db) for da, db in product(_NEARBY, _NEARBY)] for a, b in coarse)
        if (_sums(structure, down, across) @ signs[row]).max() > _ALIKE:
            found.append(int(row))
    return found


def cropped_pairs(thumbnails: Sequence[np.ndarray]) -> Iterator[tuple[int, int]]:
    """The places of each copy and its original, which is looked for among the pictures that look most like it."""
    signs = signs_of([mark_of(thumbnail) for thumbnail in thumbnails])
    looks = np.stack([one.reshape(4, SIDE // 4, 4, -1).mean((1, 3), np.float32).ravel() for one in thumbnails])
    looks = (looks - looks.mean(1, keepdims=True)) / (looks.std(1, keepdims=True) + 1e-9)
    for copy, thumbnail in enumerate(thumbnails):
        nearest = np.argsort(looks @ looks[copy])[-_NEIGHBOURS:]
        others = nearest[nearest != copy]
        yield from ((copy, int(others[row])) for row in originals_of(thumbnail, signs[others]))


def _structure(thumbnail: np.ndarray) -> np.ndarray:
    """Ribs and vessels count as much as the diaphragm, which all chests share."""
    grey = thumbnail.astype(np.float32)
    detail = gaussian_filter(grey, 0.9) - gaussian_filter(grey, 1.6)
    return detail / (gaussian_filter(np.abs(detail), 2) + 0.3 * np.abs(detail).mean() + 1e-9)


def _sums(
    structure: np.ndarray, down: Sequence[tuple[float, float]], across: Sequence[tuple[float, float]]
) -> np.ndarray:
    """Unit rows (crops, bits), as if the picture had lost each pair of shares `down` and each pair `across`."""
    samples = _sampling(down) @ structure @ _sampling(across).T
    samples = samples.reshape(len(down), _POINTS, len(across), _POINTS).swapaxes(1, 2).reshape(-1, _POINTS**2)
    sums = samples @ _weights()
    return sums / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-9)


def _sampling(cuts: Sequence[tuple[float, float]]) -> np.ndarray:
    """(cuts × points, SIDE): interpolates a thumbnail where the middle of the uncut picture lies."""
    places = np.concatenate([(_MIDDLE - start) / (1 - start - end) for start, end in cuts]) * SIDE - 0.5
    return (1 - np.abs(places[:, None] - np.arange(SIDE))).clip(0).astype(np.float32)


@cache
def _weights() -> np.ndarray:
    """(points², bits) of ±1, from a hash, since no release of a library may change them."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_256(b"marks").digest(_POINTS**2 * _BITS // 8), np.uint8))
    return 2 * bits.reshape(-1, _BITS).astype(np.float32) - 1
