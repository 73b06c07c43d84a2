import pytest

from custom.heart.measures import normal_ranges
from custom.heart.wording import changes, sentences

HEALTHY = {"lv_edv_ml": 150, "lv_ef": 60, "rv_edv_ml": 160, "rv_ef": 55, "lv_mass_g": 85}


@pytest.mark.parametrize(
    ("sex", "values", "expected"),
    [
        ("male", {}, "Normal-sized LV with normal ejection fraction."),
        ("male", {"lv_edv_ml": 300, "lv_ef": 21}, "Dilated LV with severely reduced ejection fraction."),
        (None, {"lv_edv_ml": 200, "lv_ef": 40.4}, "Normal-sized LV with moderately reduced ejection fraction."),
        ("female", {"lv_edv_ml": 200, "lv_ef": 49}, "Dilated LV with mildly reduced ejection fraction."),
        ("male", {"rv_edv_ml": 260, "rv_ef": 30}, "Dilated RV with reduced ejection fraction."),
        (None, {"rv_edv_ml": 230, "rv_edv_ml_m2": 142}, "RV with normal ejection fraction."),
        ("female", {"lv_mass_g": 120}, "Increased LV mass."),
    ],
)
def test_sentences(sex, values, expected):
    assert expected in sentences(HEALTHY | values, normal_ranges(sex, 50))


def test_nothing_is_said_of_a_blank_value_or_of_a_child():
    assert not any("RV" in text for text in sentences(HEALTHY | {"rv_ef": None}, normal_ranges("male", 50)))
    assert sentences(HEALTHY, normal_ranges("male", 9)) == []


def test_a_change_is_set_against_the_error_of_two_measurements():
    found = changes(HEALTHY, HEALTHY | {"lv_ef": 50, "lv_edv_ml": 160, "rv_ef": None})
    assert found["lv_ef"] == pytest.approx((-10, 8), abs=0.1) and found["lv_ef"].exceeds_error
    assert not found["lv_edv_ml"].exceeds_error and "rv_ef" not in found
