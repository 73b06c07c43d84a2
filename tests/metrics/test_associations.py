import numpy as np
import pandas as pd
import pytest

from custom.metrics.associations import associations, auroc_alone, designs

PATIENTS = np.arange(200)
LABELS, SITES = PATIENTS // 100, PATIENTS % 2
NOISE = np.random.default_rng(0).normal(size=(2, 200))


def p_of(values, outputs, patients=PATIENTS):
    found = associations({"x": designs(pd.Series(values))}, outputs[:, None], patients, LABELS, within_class=True)
    return found["x"][0].p


@pytest.mark.parametrize("effect", [NOISE[1] / 2, NOISE[1] ** 2 / 2])
def test_a_trend_and_a_u_shape_are_found(effect):
    assert p_of(NOISE[1], NOISE[0] + effect) == 1 / 1001


def test_what_the_class_explains_does_not_count():
    assert p_of(NOISE[1] + 3 * LABELS, NOISE[0] + 3 * LABELS) > 0.05
    assert p_of(LABELS, NOISE[0] + 3 * LABELS) == 1


def test_a_difference_between_each_patient_s_own_scans_is_found():
    assert p_of(SITES, NOISE[0] + SITES, PATIENTS // 2) == 1 / 1001


def test_repeated_scans_raise_no_false_alarms():
    pairs = np.random.default_rng(1).normal(size=(30, 2, 40))[..., PATIENTS // 5]
    assert np.mean([p_of(*pair, PATIENTS // 5) for pair in pairs]) == pytest.approx(0.5, abs=0.12)


def test_a_site_that_agrees_with_six_labels_in_ten_has_that_auroc():
    sites = np.where(PATIENTS % 10 < 6, LABELS, 1 - LABELS)
    assert auroc_alone(np.eye(2)[sites], LABELS, PATIENTS) == pytest.approx(0.6)
    assert auroc_alone(np.eye(4)[PATIENTS % 4], PATIENTS % 4, PATIENTS) == 1
