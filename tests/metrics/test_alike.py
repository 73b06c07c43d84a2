import numpy as np
import pytest
from scipy.special import softmax

from custom.metrics.alike import ClassPredictions, NumberPredictions, auroc_alone
from custom.metrics.associations import members
from custom.metrics.scores import classification_intervals, classification_scores

PATIENTS = np.arange(3000)


@pytest.mark.parametrize("classes", [2, 4])
def test_with_nothing_to_match_on_the_auroc_and_its_interval_are_the_plain_ones(classes):
    patients = PATIENTS[:400] // 2
    labels, noise = patients % classes, np.random.default_rng(0).normal(size=(200, classes))
    probabilities = softmax(np.eye(classes)[labels] + noise[patients].round(1), 1)
    alike = ClassPredictions(labels, probabilities, patients).compare(members(0 * labels)).alike
    assert alike.value == pytest.approx(classification_scores(labels, probabilities)["auroc"])
    assert alike[1:] == pytest.approx(classification_intervals(labels, probabilities, patients)["auroc"], abs=0.01)


@pytest.mark.parametrize(("classes", "lean"), [(2, 0), (2, 1), (3, 0), (3, 1)])
def test_the_score_among_the_alike_is_that_in_a_cohort_where_the_site_says_nothing(classes, lean):
    rng, labels = np.random.default_rng(0), PATIENTS % classes
    sites = np.where(rng.random(3000) < 0.6, labels, rng.integers(0, classes, 3000))
    read = np.eye(classes)[labels] + rng.normal(size=(3000, classes))
    tied, free = (softmax(read + lean * np.eye(classes)[site], 1) for site in (sites, rng.permutation(sites)))
    comparison = ClassPredictions(labels, tied, PATIENTS).compare(members(sites))
    assert comparison.alike.value == pytest.approx(classification_scores(labels, free)["auroc"], abs=0.025)
    assert (comparison.fall.low > 0.05) == bool(lean)


def test_a_site_s_offset_is_no_error_among_its_subjects():
    rng, sites = np.random.default_rng(0), PATIENTS % 3
    target = 5 * sites + 2 * rng.normal(size=3000)
    comparison = NumberPredictions(target, target + 9 * sites + rng.normal(size=3000), PATIENTS).compare(members(sites))
    assert (comparison.alike.value, comparison.alone) == pytest.approx((0.8, 1.6), rel=0.05)  # of normal noise


def test_a_site_that_agrees_with_six_labels_in_ten_has_that_auroc():
    labels = PATIENTS // 1500
    assert auroc_alone(members(np.where(PATIENTS % 10 < 6, labels, 1 - labels)), labels, PATIENTS) == pytest.approx(0.6)
    assert auroc_alone(members(PATIENTS % 4), PATIENTS % 4, PATIENTS) == pytest.approx(1)
