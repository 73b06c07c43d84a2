"""Families of faults that a short-axis stack can have.

Each takes pictures (X, Y, Z, T) that run from the base, the slices that hold the LV, and a random generator. It returns
the spoiled pictures, and may add a factor for the size of the voxels.
"""

import numpy as np
from scipy import ndimage


def _pick(rng, lv, count=1):
    """Neighbouring slices from within the LV, clear of its ends."""
    return lv[1] + rng.integers(max(len(lv) - 1 - count, 1)) + np.arange(count)


def _delayed(stack, delays):
    return np.stack([np.roll(stack[:, :, z], delay, axis=2) for z, delay in enumerate(delays)], axis=2)


def ungated(stack, lv, rng):
    return _delayed(stack, rng.integers(stack.shape[3], size=stack.shape[2]))


def some_out_of_step(stack, lv, rng):
    late, frames = _pick(rng, lv, rng.integers(1, 4)), stack.shape[3]
    return _delayed(stack, np.isin(range(stack.shape[2]), late) * max(round(rng.uniform(0.25, 0.75) * frames), 1))


def frozen_slices(stack, lv, rng):
    still, stack = _pick(rng, lv, rng.integers(1, 4)), stack.copy()
    stack[:, :, still] = stack[:, :, still, :1]
    return stack


def two_packages(stack, lv, rng):
    return np.concatenate([stack[:, :, ::2], stack[:, :, 1::2]], axis=2)


def shuffled(stack, lv, rng):
    return stack[:, :, rng.permutation(stack.shape[2])]


def halves_swapped(stack, lv, rng):
    return np.roll(stack, -_pick(rng, lv)[0] - 1, axis=2)


def one_misplaced(stack, lv, rng):
    (moved,) = _pick(rng, lv)
    return stack[:, :, [*np.delete(np.arange(stack.shape[2]), moved), moved]]


def repeated(stack, lv, rng):
    return stack[:, :, np.sort([*range(stack.shape[2]), *_pick(rng, lv, rng.integers(1, 3))])]


def acquired_again(stack, lv, rng):
    """A slice is there twice, from another breath-hold: moved by up to three pixels, and with other noise."""
    (z,) = _pick(rng, lv)
    again = ndimage.shift(stack[:, :, z], [*rng.uniform(-3, 3, 2), 0], order=1)
    return np.insert(stack, z, np.abs(again * rng.normal(1, 0.08, again.shape)), axis=2)


def stack_twice(stack, lv, rng):
    return np.concatenate([stack, stack[:, :, :: rng.choice([-1, 1])]], axis=2)


def one_lost_within(stack, lv, rng):
    return np.delete(stack, _pick(rng, lv), axis=2)


def two_lost_within(stack, lv, rng):
    return np.delete(stack, _pick(rng, lv, 2), axis=2)


def open_apex(stack, lv, rng):
    return stack[:, :, : lv[-1] + 1 - round(rng.uniform(0.15, 0.5) * len(lv))]


def one_basal_lost(stack, lv, rng):
    return stack[:, :, lv[1] :]


def lost_base(stack, lv, rng):
    return stack[:, :, lv[max(round(rng.uniform(0.2, 0.4) * len(lv)), 2)] :]


def ruined_slice(stack, lv, rng):
    """Black, noise, or blurred as by breathing."""
    (z,), stack = _pick(rng, lv), stack.copy()
    plane = stack[:, :, z]
    stack[:, :, z] = [0 * plane, rng.permutation(plane), ndimage.gaussian_filter(plane, (9, 3, 0))][rng.integers(3)]
    return stack


def turned_slices(stack, lv, rng):
    """Some slices are mirrored, or moved by 15 to 30 pixels."""
    moved, stack = _pick(rng, lv, rng.integers(1, 4)), stack.copy()
    stack[:, :, moved] = (
        stack[::-1, :, moved] if rng.integers(2) else np.roll(stack[:, :, moved], rng.integers(15, 31), 0)
    )
    return stack


def heart_cut_off(stack, lv, rng):
    return stack[:, : round(rng.uniform(0.45, 0.55) * stack.shape[1])]


def small_heart(stack, lv, rng):
    """A true child's heart, whose right volume shrinks with it."""
    return stack, rng.uniform(0.4, 0.75)


FAMILIES = [
    *(ungated, some_out_of_step, frozen_slices, two_packages, shuffled, halves_swapped, one_misplaced, repeated),
    *(acquired_again, stack_twice, one_lost_within, two_lost_within, open_apex, lost_base, ruined_slice),
    *(turned_slices, heart_cut_off, small_heart, one_basal_lost),
]
