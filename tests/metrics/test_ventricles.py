import math

import numpy as np
import pandas as pd
import pytest

from custom.data import read_image, write_phantom
from custom.metrics import measure_heart
from custom.metrics.overlap import dice, hd95, present_structures
from custom.metrics.ventricles import MEASURES, body_surface
from tests.hearts import disc_heart

SPACING = (2.0, 2.0, 10.0)
RADII = np.array([11, 11, 10, 9, 7, 4])


def beat(frames=12, start=0):
    squeeze = np.roll(np.sin(np.pi * np.arange(frames) / frames) ** 2, start)
    return np.stack([disc_heart(radii=RADII * (1 - 0.3 * s), wall=4 + s) for s in squeeze], axis=3)


def test_volumes_are_those_of_the_discs_at_the_curves_extremes():
    row = measure_heart(beat(start=3), SPACING, height=180, weight=80)
    assert (row["ed_frame"], row["es_frame"], row["flags"]) == (4, 10, "")
    assert row["lv_edv_ml"] == pytest.approx(math.pi * (RADII**2).sum() * 0.04, rel=0.03)
    assert row["lv_ef"] == pytest.approx(51, abs=2.5)
    assert row["lv_mass_g"] == pytest.approx(1.05 * math.pi * ((RADII + 4) ** 2 - RADII**2).sum() * 0.04, rel=0.03)
    assert row["lv_edv_ml_m2"] == pytest.approx(row["lv_edv_ml"] / 2)


def test_the_phantoms_true_masks_give_its_analytic_volumes(tmp_path):
    write_phantom(tmp_path, subjects=5, classes=5, views=["sax"], frames=5)
    for truth in pd.read_csv(tmp_path / "truth.csv").to_dict("records"):
        image = read_image(tmp_path / truth["subject"] / "sax_gt.nii.gz")
        row = measure_heart(image.array.astype(np.uint8), image.spacing)
        assert {name: row[name] for name in MEASURES} == pytest.approx({n: truth[n] for n in MEASURES}, rel=0.05)
        assert row["flags"] == ""


def open_ring(masks):
    masks[44:, :, 2][masks[44:, :, 2] == 2] = 0
    return masks


def changed(masks, where, value):
    masks[where] = value
    return masks


@pytest.mark.parametrize(
    ("flag", "damage"),
    [
        ("empty_mask", np.zeros_like),
        ("empty_mask", lambda masks: changed(masks, masks == 1, 0)),
        ("empty_mask", lambda masks: changed(masks, np.s_[..., 2], 0)),
        ("broken_ring", open_ring),
        ("missing_slice", lambda masks: changed(masks, np.s_[:, :, 2], 0)),
        ("incomplete_stack", lambda masks: masks[:, :, :4]),
        ("incomplete_stack", lambda masks: masks[:, :, ::2]),
        ("cut_off", lambda masks: masks[20:]),
        ("jagged_curve", lambda masks: changed(masks, np.s_[:, :, 0, 2], 0)),
        ("mass_not_conserved", lambda masks: changed(masks, np.s_[56:, :, :, 6], 2)),
        ("out_of_range", lambda masks: masks[..., [0, 0]]),
        ("single_frame", lambda masks: masks[..., 0]),
        ("single_slice", lambda masks: masks[:, :, :1]),
    ],
)
def test_an_implausible_heart_is_flagged(flag, damage):
    assert flag in measure_heart(damage(beat()), SPACING)["flags"].split()


@pytest.mark.parametrize("masks", [np.zeros((9, 8, 7, 6), np.uint8), beat()[:, :, :1], beat()[..., :1]])
def test_what_cannot_be_measured_is_no_number(masks):
    row = measure_heart(masks, SPACING)
    assert np.isnan([row["lv_edv_ml"], row["lv_esv_ml"], row["lv_ef"], row["rv_ef"]]).all()


def test_a_frame_without_an_lv_is_not_taken_for_end_systole():
    assert measure_heart(changed(beat(), np.s_[..., 2], 0), SPACING)["es_frame"] == 7


def test_body_surface_needs_a_persons_height_and_weight():
    assert body_surface(180, 80) == body_surface(1.8, 80) == 2
    assert np.isnan([body_surface(None, 80), body_surface(0, 0), body_surface(180, 80000)]).all()


@pytest.mark.parametrize(("axis", "expected"), [(0, 1.0), (1, 2.0), (2, 10.0)])
def test_hd95_is_in_millimetres_along_each_axis(axis, expected):
    truth = np.pad(np.ones((6, 6, 6), bool), 2)
    found = np.roll(truth, 1, axis)
    assert hd95(found, truth, (1, 2, 10)) == pytest.approx(expected)
    assert dice(found, truth) == pytest.approx(5 / 6)


def test_a_single_slice_is_scored_by_its_outline():
    truth = np.pad(np.ones((100, 100, 1), bool), ((5, 5), (5, 5), (0, 0)))
    assert hd95(np.roll(truth, 2, 0), truth, (1.5, 1.5, 8)) == pytest.approx(3)


def test_a_missed_or_invented_structure_is_a_failure():
    truth, found = np.zeros((2, 3, 4, 12), np.uint8)
    truth[0], found[1] = 3, 1
    pairs = present_structures(found, truth, ["rv", "myocardium", "lv"])
    assert {name: (dice(*pair), hd95(*pair, (1, 1, 1))) for name, pair in pairs.items()} == {
        "rv": (0, 13),
        "lv": (0, 13),
    }
