import numpy as np
import pytest

from custom.heart.diagnosis import FINDINGS, Comparison
from custom.heart.signs import describe_sign, sign_names

NAMES, CLASSES = ["lv_ef", "rv_ef", "wall_max_ed_mm", "mid_rv_area_change"], ["NOR", "MINF", "HCM"]
RANGES = np.array(
    [
        [(50, 70), (40, 70), np.log((7, 12)), (0.3, 0.7)],
        [(20, 46), (35, 75), np.log((8, 14)), (0.3, 0.7)],
        [(48, 84), (40, 80), np.log((13, 23)), (0.3, 0.7)],
    ]
)


def heart(lv_ef=60, rv_ef=55, wall=9, rv_change=0.5, measured=1.0, ranges=RANGES, control=0):
    signs = np.array([lv_ef, rv_ef, np.log(wall), rv_change])
    return Comparison(NAMES, signs, CLASSES, ranges, np.full((3, 4), measured), control)


@pytest.mark.parametrize(
    ("given", "called", "words"),
    [
        ({}, 0, None),
        ({"lv_ef": 44}, 0, "nearest to NOR, but these stand out: LV ejection fraction 44% (NOR has 50 to 70)"),
        ({"lv_ef": 44, "wall": 15}, 0, "; Greatest wall thickness 15.0 mm (NOR has 7.0 to 12.0)"),
        ({"lv_ef": 76}, 0, None),
        ({"lv_ef": 85}, 0, "LV ejection fraction 85%"),
        ({"lv_ef": 44, "control": None}, 0, None),
        ({"lv_ef": 12}, 1, None),
        ({"lv_ef": 30, "wall": 30}, 1, "nearest to MINF"),
        ({"rv_ef": np.nan}, 0, "not measured: RV ejection fraction"),
        ({"rv_ef": np.nan, "lv_ef": 30}, 1, None),
        ({"rv_ef": np.nan, "measured": 0.5}, 0, None),
        ({"rv_ef": np.nan, "measured": 0.5, "rv_change": 0.1}, 0, "RV fractional area change in the mid slice 10%"),
        ({"rv_change": 0.1}, 0, None),
        ({"lv_ef": 5, "ranges": RANGES * [[[1]], [[1]], [[0]]], "measured": 0}, 2, None),
    ],
    ids=[
        *("healthy", "weak", "weak and thick", "strong", "too strong", "no healthy class", "very ill", "like no class"),
        *("no RV", "no RV but ill", "an RV is rare", "a slice stands in", "the volume decides", "an undescribed class"),
    ],
)
def test_which_hearts_cannot_be_given_their_nearest_class(given, called, words):
    objection = heart(**given).objection(called)
    assert words in objection if words else objection is None


def test_a_difference_within_the_error_of_outlining_does_not_stand_out_from_a_narrow_class():
    narrow = RANGES.copy()
    narrow[0, 0] = 59, 61
    assert heart(lv_ef=56, ranges=narrow).objection(0) is None
    assert "LV ejection fraction 52%" in heart(lv_ef=52, ranges=narrow).objection(0)


def test_widely_spread_controls_do_not_make_a_reduced_ejection_fraction_healthy_unless_most_of_them_have_one():
    wide = RANGES.copy()
    wide[0, 1] = 30, 76
    assert "RV ejection fraction 36% (healthy adults have 45 to 68)" in heart(rv_ef=36, ranges=wide).objection(0)
    assert heart(rv_ef=42, ranges=wide).objection(0) is None
    wide[0, 1] = 20, 60
    assert heart(rv_ef=36, ranges=wide).objection(0) is None


def test_reasons_tell_the_class_from_health_first_and_name_what_speaks_against_it():
    evidence = np.array([[-2, 0, 6, 9], [-3, 0, 4, 9], [0, 0, 0, 0]])
    assert heart(lv_ef=40, wall=18).reasons([2, 1, 0], evidence) == {
        "for": ["Greatest wall thickness 18.0 mm is high for NOR (7.0 to 12.0), and more like HCM (13.0 to 23.0)."],
        "against": ["LV ejection fraction 40% is low for HCM (48 to 84), and more like MINF (20 to 46)."],
    }


def test_a_weight_that_the_printed_ranges_contradict_is_no_reason():
    assert (
        heart(lv_ef=60, rv_ef=np.nan, wall=9).reasons([1, 0, 2], np.array([[5, 0, 5, 0], [0] * 4, [0] * 4]))["for"]
        == []
    )


def test_every_finding_is_answered_by_a_sign_of_a_short_axis_stack():
    known = set(sign_names(["mid"]))
    assert all(describe_sign(next(iter(finding.signs))).name in known for finding in FINDINGS)
