import math

import numpy as np
import pandas as pd
import pytest

from custom.data import read_image, write_phantom
from custom.heart.measures import MAIN, MEASURES, body_surface, normal_ranges
from custom.heart.reasons import FLAGS
from custom.heart.shapes import volume_curves
from tests.hearts import disc_heart, examine_heart, measure_heart

SPACING = (2.0, 2.0, 10.0)
RADII = np.array([11, 11, 11, 11, 10, 9, 7, 4])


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
        row = measure_heart(image.array.astype(np.uint8), image.spacing, {"ED": 0, "ES": 2})
        assert {name: row[name] for name in MAIN} == pytest.approx({n: truth[n] for n in MAIN}, rel=0.05)


def open_ring(masks):
    masks[44:, :, 2][masks[44:, :, 2] == 2] = 0
    return masks


def changed(masks, where, value):
    masks[where] = value
    return masks


def without(masks, label, where):
    masks[where][masks[where] == label] = 0
    return masks


def still_rv(masks):
    """An RV that hardly empties."""
    rv = np.roll(masks[..., :1] == 1, -2, 0).repeat(masks.shape[3], 3)
    rv[:, :20, :, 3:10] = False
    return np.where(masks >= 2, masks, rv & (masks[..., :1] < 2)).astype(np.uint8)


@pytest.mark.parametrize(
    ("flag", "blank", "damage"),
    [
        ("no_heart", "lv rv", np.zeros_like),
        ("no_heart", "lv rv", lambda masks: without(masks, 2, np.s_[:, 25:])),
        ("empty_mask", "lv", lambda masks: without(masks, 3, np.s_[..., 2])),
        ("rv_empty_mask", "rv", lambda masks: without(masks, 1, np.s_[:])),
        ("no_myocardium", "", lambda masks: without(masks, 2, np.s_[:])),
        ("broken_ring", "lv", open_ring),
        ("missing_slice", "lv", lambda masks: without(masks, 3, np.s_[:, :, 3])),
        ("rv_missing_slice", "rv", lambda masks: without(masks, 1, np.s_[:, :, 3])),
        ("incomplete_stack", "lv rv", lambda masks: masks[:, :, :5]),
        ("incomplete_stack", "lv rv", lambda masks: np.pad(masks[:, :, ::3], [(0, 0), (0, 0), (1, 0), (0, 0)])),
        ("missing_base", "lv rv", lambda masks: masks[:, :, 4:]),
        ("missing_base", "lv rv", lambda masks: masks[:, :, :3:-1]),
        ("doubtful_base", "lv rv", lambda masks: masks[:, :, 3:]),
        ("open_apex", "", lambda masks: masks[:, :, :7]),
        ("incomplete_stack", "lv rv", lambda masks: changed(masks, np.s_[:, :, 5:], 0)),
        ("too_long", "lv rv", lambda masks: masks.repeat(2, axis=2)),
        ("out_of_step", "lv rv", lambda masks: changed(masks, np.s_[:, :, 2:4], np.roll(masks[:, :, 2:4], 5, 3))),
        ("out_of_step", "lv rv", lambda masks: changed(masks, np.s_[:, :, 2:4], masks[:, :, 2:4, :1])),
        ("cut_off", "lv", lambda masks: masks[:53]),
        ("rv_cut_off", "rv", lambda masks: masks[20:]),
        ("jagged_curve", "lv", lambda masks: without(masks, 3, np.s_[:, :, :2, 6])),
        ("rv_out_of_phase", "lv rv", lambda masks: without(masks, 3, np.s_[:, :, :6, 2])),
        ("rough_curve", "", lambda masks: without(masks, 3, np.s_[:, :, :2, 3])),
        ("rv_jagged_curve", "rv", lambda masks: without(masks, 1, np.s_[:, :, :3, 6])),
        ("mass_not_conserved", "lv", lambda masks: changed(masks, np.s_[56:68, 2:54, :, 6], 2)),
        ("rv_out_of_range", "rv", still_rv),
        ("partial_cycle", "lv rv", lambda masks: masks[..., :4]),
        ("partial_cycle", "lv rv", lambda masks: masks[..., :8]),
        ("partial_cycle", "lv rv", lambda masks: masks[..., 5:]),
        ("partial_cycle", "lv rv", lambda masks: masks[..., 2:11]),
        ("single_frame", "lv rv", lambda masks: masks[..., 0]),
        ("single_slice", "lv rv", lambda masks: masks[:, :, :1]),
    ],
)
def test_a_fault_is_named_and_blanks_the_ventricle_that_it_spoils(flag, blank, damage):
    found = examine_heart(damage(beat()), SPACING, height=180, weight=80)
    assert flag in found.row["flags"].split() and FLAGS[flag].text in found.row["notes"]
    for side in ("lv", "rv"):
        values = [found.row[f"{side}_{name}"] for name in ("edv_ml", "esv_ml", "sv_ml", "ef", "edv_ml_m2")]
        assert np.isnan(values).tolist() == [side in blank] * 5
    explained = {value for values in found.reasons.values() for value in values}
    assert {name for name, one in MEASURES.items() if not one.of_long_axes and math.isnan(found.row[name])} == explained


def test_no_heart_has_no_number():
    row = measure_heart(without(beat(), 2, np.s_[:, 25:]), SPACING, frame_seconds=0.05)
    assert [name for name, value in row.items() if pd.notna(value)] == ["flags", "gaps", "notes", "scan"]


def test_a_wrong_voxel_size_gives_no_volumes():
    row = measure_heart(beat(), (4, 4, 20))
    assert "out_of_range" in row["flags"].split() and np.isnan([row[name] for name in MAIN]).all()


def test_a_cine_may_begin_anywhere_in_the_beat_or_stop_as_the_ventricle_fills():
    masks = beat(16)
    whole = measure_heart(masks, SPACING, frame_seconds=0.05)
    assert whole["heart_rate_bpm"] == pytest.approx(75)
    for start in range(1, 16):
        assert measure_heart(np.roll(masks, start, 3), SPACING)["lv_ef"] == whole["lv_ef"]
    gated = measure_heart(masks[..., :14], SPACING, frame_seconds=0.05)
    assert gated["lv_ef"] == whole["lv_ef"] and gated["flags"] == ""
    assert math.isnan(measure_heart(masks[..., :13], SPACING, {"ED": 0, "ES": 8}, frame_seconds=0.05)["lv_co_l_min"])


def test_the_scanners_own_heartbeat_gives_the_rate_and_tells_a_part_of_a_cycle():
    gated = measure_heart(beat(16)[..., :13], SPACING, {"ED": 0, "ES": 8}, frame_seconds=0.05, beat_seconds=0.8)
    assert gated["lv_co_l_min"] == pytest.approx(gated["lv_sv_ml"] * 0.075) and math.isnan(gated["lv_pfr_ml_s"])
    assert measure_heart(beat(), SPACING, frame_seconds=0.04, beat_seconds=1)["flags"] == "partial_cycle"


def test_stated_frames_are_obeyed_even_in_part_of_a_cycle():
    masks, lv = beat(), volume_curves(beat(), SPACING)["lv"]
    row = measure_heart(masks[..., :6], SPACING, {"ED": 1, "ES": 5})
    assert [row[name] for name in ("ed_frame", "es_frame", "lv_edv_ml", "lv_esv_ml")] == [2, 6, lv[1], lv[5]]
    assert measure_heart(masks, SPACING, {"ES": 5})["lv_esv_ml"] == lv[5]
    for phases, flag in (({"ED": 0, "ES": 12}, "phases_outside"), ({"ED": 6, "ES": 0}, "out_of_range")):
        row = measure_heart(masks, SPACING, phases)
        assert flag in row["flags"].split() and math.isnan(row["lv_ef"])


def test_a_frame_without_an_lv_is_not_taken_for_end_systole():
    assert measure_heart(without(beat(), 3, np.s_[..., 2]), SPACING)["es_frame"] == 7


def test_body_surface_needs_a_persons_height_and_weight():
    assert body_surface(180, 80) == body_surface(1.8, 80) == 2
    assert np.isnan([body_surface(None, 80), body_surface(0, 0), body_surface(180, 80000)]).all()
    assert np.isnan([body_surface(70, 170), body_surface(70, 80)]).all() and body_surface(50, 3.5) > 0


def test_a_reader_can_confirm_a_value_in_doubt_but_not_an_impossible_one():
    confirmed = measure_heart(beat()[:53], SPACING, confirmed=["cut_off"])
    assert confirmed["flags"] == "cut_off" and confirmed["lv_ef"] == measure_heart(beat(), SPACING)["lv_ef"]
    assert math.isnan(measure_heart(beat(), (4, 4, 20), confirmed=FLAGS)["lv_edv_ml"])


def test_ranges_follow_the_sex_span_both_without_it_and_spare_children():
    assert [normal_ranges(sex, 50)["lv_ef"] for sex in ("male", "female", None)] == [(48, 69), (51, 70), (48, 70)]
    assert normal_ranges("male", 9) == {}
