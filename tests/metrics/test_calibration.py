import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from custom.metrics.calibration import candidate_floors, fit_scale_and_bias, threshold_for_sensitivity
from custom.metrics.scores import auroc
from custom.metrics.subgroups import auroc_within, bands, predictive_values


def cases(count, seed=0):
    """Equally many of two classes, and their true log likelihoods."""
    labels = np.arange(count) % 2
    value = np.random.default_rng(seed).normal(2 * labels - 1)
    return np.stack([-value, value], axis=1), labels


def test_overconfidence_is_undone_at_the_natural_prevalence_from_an_enriched_sample():
    evidence, labels = cases(4000)
    scale, bias = fit_scale_and_bias(3 * evidence, labels, np.array([0.91, 0.09]))
    assert scale == pytest.approx(1 / 3, abs=0.04)
    assert softmax(bias)[1] == pytest.approx(0.09, abs=0.015)


@given(st.integers(0, 1000), st.integers(2, 40), st.sampled_from([-50, -1, 0.01, 1, 50]))
def test_no_validation_set_can_turn_the_ranking(seed, count, factor):
    evidence, labels = cases(count, seed)
    scale, bias = fit_scale_and_bias(factor * evidence, labels, np.array([0.7, 0.3]))
    new, truth = cases(50)
    assert scale > 0
    assert auroc(truth, softmax(scale * new + bias, axis=1)) == pytest.approx(auroc(truth, softmax(new, axis=1)))


def test_four_perfectly_separated_cases_change_little():
    scale, bias = fit_scale_and_bias(np.array([[1.0, -1], [-1, 1]] * 2), np.array([0, 1] * 2), np.array([0.5, 0.5]))
    assert 1 < scale < 1.3 and bias[0] == pytest.approx(bias[1], abs=1e-3)


def test_new_positives_pass_the_threshold_at_the_required_rate():
    draws = np.random.default_rng(0).random((1000, 19))
    assert 1 - np.mean([threshold_for_sensitivity(row, 0.9) for row in draws]) == pytest.approx(0.9, abs=0.01)
    assert threshold_for_sensitivity(np.array([0.4, 0.2, 0.9]), 1) == pytest.approx(0.2, rel=1e-3)


@pytest.mark.parametrize("prevalence", [0.5, 0.1])
def test_candidates_hold_nine_in_ten_of_each_class_however_rare_and_however_wrong_the_probabilities(prevalence):
    rng, prior = np.random.default_rng(0), np.array([1 - prevalence, prevalence])

    def draw(count):
        labels = (np.arange(count) < prevalence * count).astype(int)
        value = rng.normal(labels - 0.5)
        return softmax(2 * np.stack([-value, value], axis=1) + np.log(prior), axis=1), labels

    new, truth = draw(4000)
    held = np.array([(new >= candidate_floors(*draw(200), prior))[np.arange(4000), truth] for _ in range(50)])
    assert [held[:, truth == k].mean() for k in (0, 1)] == pytest.approx([0.9, 0.9], abs=0.035)
    assert not candidate_floors(*draw(8), prior).any()


def test_a_score_that_is_only_the_site_is_chance_within_sites():
    sites = np.arange(40) // 20
    labels = np.where(np.arange(40) % 5, sites, 1 - sites)
    probabilities, groups = np.eye(2)[sites], [np.arange(20), np.arange(20, 40)]
    assert auroc(labels, probabilities) == pytest.approx(0.8)
    assert auroc_within(labels, probabilities, groups, range(40))[0] == 0.5
    assert auroc_within(labels, np.eye(2)[labels], groups, range(40)) == (1, [1, 1])
    assert np.isnan(auroc_within(sites, probabilities, groups, range(40))[0])


def test_predictive_values_count_right_calls():
    values = predictive_values(np.array([1, 1, 1, 0, 0, 0, 0, 0], bool), np.array([1, 1, 0, 1, 0, 0, 0, 0], bool))
    assert (values["ppv"], values["npv"], values["cases"]) == (2 / 3, 4 / 5, 3)
    assert values["ppv_interval"] == pytest.approx([0.2077, 0.9385], abs=1e-4)


def test_age_bands_hold_their_lower_edge():
    assert bands(pd.Series([20, 30, 40, 50, 60, 70, 80])).tolist() == (
        ["under 40"] * 2 + ["40 to under 60"] * 2 + ["60 and over"] * 3
    )
