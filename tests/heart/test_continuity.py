"""The checks that need pictures, and a child's heart."""

import math

import numpy as np
import pytest
import torch
from scipy import ndimage

from custom.heart.likeness import slice_likeness
from custom.heart.outlining.locating import Outliner
from tests.hearts import disc_heart, measure_heart

SPACING, RADII = np.array([2.0, 2.0, 10.0]), np.array([11, 11, 11, 11, 10, 9, 7, 4])
MASKS = np.stack([disc_heart(radii=RADII * size, wall=wall) for size, wall in ((1, 4), (0.7, 5))], axis=3)
PHASES = {"ED": 0, "ES": 1}


def measured(fault):
    """A body whose texture changes from slice to slice. The masks stay sound, so that only the pictures can tell."""
    body = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=MASKS.shape[:3]), (2, 2, 1))
    pictures = fault(np.stack([body, body], axis=3) + 1)
    return measure_heart(MASKS, SPACING, PHASES, likeness=slice_likeness(pictures, MASKS, SPACING))


def acquired_again(pictures):
    again = np.roll(pictures[:, :, 2], 2, axis=0) + np.random.default_rng(1).normal(0, 0.02, pictures[:, :, 2].shape)
    return np.insert(pictures, 3, again, axis=2)[:, :, :8]


@pytest.mark.parametrize(
    ("flag", "fault"),
    [
        ("", lambda pictures: pictures),
        ("", lambda pictures: np.stack([np.roll(pictures[:, :, z], 3 * (z % 2), 0) for z in range(8)], axis=2)),
        ("repeated_slice", lambda pictures: pictures[:, :, [0, 1, 2, 2, 3, 4, 5, 6]]),
        ("repeated_slice", acquired_again),
        ("broken_stack", lambda pictures: pictures[:, :, [0, 2, 4, 6, 1, 3, 5, 7]]),
        ("broken_stack", lambda pictures: pictures[:, :, [0, 1, 3, 4, 5, 6, 7, 2]]),
        ("broken_stack", lambda pictures: np.where(np.arange(8)[:, None] == 3, 1, pictures)),
    ],
)
def test_slices_must_follow_each_other_once_though_breath_holds_may_shift_them(flag, fault):
    row = measured(fault)
    assert row["flags"] == flag and math.isnan(row["lv_edv_ml"]) == bool(flag)


def test_a_readers_frames_and_stated_phases_are_not_taken_for_slices_out_of_step():
    beat = MASKS[..., [0, 0, 1, 1, 0, 0]].copy()
    assert "out_of_step" not in measure_heart(beat[..., :4], SPACING, {"ED": 1, "ES": 3})["flags"]
    beat[:, :, :3, 2] = beat[:, :, :3, 0]
    beat[:, :, 3:, 3] = beat[:, :, 3:, 0]
    assert "out_of_step" in measure_heart(beat, SPACING)["flags"]
    assert "out_of_step" not in measure_heart(beat, SPACING, corrected=(2, 3))["flags"]


def test_unequal_strokes_blank_what_rests_on_the_rvs_systole():
    masks = MASKS.copy()
    masks[..., 0][ndimage.binary_dilation(masks[..., 0] == 1, np.ones((9, 15, 1))) & (masks[..., 0] == 0)] = 1
    row = measure_heart(masks, SPACING, PHASES)
    assert row["flags"] == "unequal_strokes" and math.isnan(row["rv_ef"]) and row["rv_edv_ml"] > 0 < row["lv_ef"]


def test_an_infants_heart_is_possible_in_an_infant_alone():
    adult, small = measure_heart(MASKS, SPACING, PHASES), 0.45 * SPACING
    infant = measure_heart(MASKS, small, PHASES, height=55, weight=4.5)
    assert infant["flags"] == "" and infant["lv_edv_ml"] == pytest.approx(adult["lv_edv_ml"] * 0.45**3)
    assert "wrong_size" in measure_heart(MASKS, small, PHASES)["flags"]
    assert "wrong_size" in measure_heart(MASKS, 0.6 * SPACING, PHASES, height=180, weight=80)["flags"]


def test_a_small_heart_is_magnified_for_the_network_and_an_adults_is_not():
    def outlined(usual_width):
        sides = []

        def network(images):
            sides.append(images.shape[2])
            return -100 * (images - torch.arange(4.0)[:, None, None, None]).square()

        frames = torch.from_numpy(MASKS).movedim(3, 0).float()[None]
        labels = Outliner((96, 96, 1), usual_width=usual_width)(frames, network).argmax(2)
        return sides, float(((labels == 3) == (frames == 3)).float().mean())

    assert outlined(32) == outlined(None) and set(outlined(None)[0]) == {70}
    sides, agreement = outlined(75)
    assert sides[-1] == pytest.approx(70 * 75 / 30, rel=0.05) and agreement > 0.995
