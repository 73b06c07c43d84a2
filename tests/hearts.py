"""A heart of discs with known areas, and its scan on disk."""

import nibabel as nib
import numpy as np

from custom.heart.given import Given
from custom.heart.study import examine
from custom.heart.view import View


def disc_heart(shape=(70, 56), centre=(40, 25), radii=(11, 11, 10, 9, 7, 4), wall=4):
    """Labels (X, Y, Z): an LV of these radii in pixels, its wall, and an RV on the side of low X."""
    x, y = np.indices(shape)[..., None]
    radii, distance = np.asarray(radii), np.hypot(x - centre[0], y - centre[1])
    beside = np.hypot(x - centre[0] + radii + wall, y - centre[1])
    return np.select([distance < radii, distance < radii + wall, beside < radii + 1], [3, 2, 1]).astype(np.uint8)


def beating_heart(frames=20):
    """Labels (X, Y, 7, T), at their largest in the first frame and their smallest after 40% of the beat."""
    squeeze = np.sin(np.pi / 2 * np.interp(np.arange(frames), [0, 0.4 * frames, frames], [0, 1, 2])) ** 2
    radii = np.array([13, 13, 12.5, 12, 10, 8, 5])
    return np.stack([disc_heart((70, 56), (45, 28), radii * (1 - 0.3 * s), 4 + s) for s in squeeze], axis=3)


def examine_heart(masks, spacing, phases=None, height=None, weight=None, confirmed=(), **timing):
    """The findings for one stack of labels (X, Y, Z) or (X, Y, Z, T) on a straight grid."""
    view = View(masks.reshape(*masks.shape[:3], -1), np.diag([*spacing, 1]), **timing)
    return examine([view], Given(phases or {}, height, weight, frozenset(confirmed)))


def measure_heart(*arguments, **settings):
    return examine_heart(*arguments, **settings).row


def picture(labels):
    """Grey values that tell each label apart, over a gently varying background."""
    ramp = np.linspace(1, 9, labels.shape[0]).reshape(-1, *[1] * (labels.ndim - 1))
    return np.where(labels > 0, labels * 100.0, ramp).astype(np.float32)


def save(path, array, spacing=(1.5, 1.5, 10.0)):
    nib.save(nib.Nifti1Image(array, np.diag([*spacing, 1])), path)
    return str(path)
