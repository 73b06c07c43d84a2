import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from custom.metrics.scores import (
    classification_intervals,
    classification_scores,
    interval,
    patient_weights,
    weighted_scores,
)


@given(st.integers(0, 999), st.sampled_from([2, 4]))
def test_weighted_scores_are_scikit_learns_also_with_ties(seed, classes):
    rng = np.random.default_rng(seed)
    labels = np.arange(24) % classes
    probabilities = rng.dirichlet(np.ones(classes), 8)[rng.integers(8, size=24)]
    weights = rng.integers(1, 4, 24).astype(float)
    called, scored = probabilities.argmax(1), [1] if classes == 2 else range(classes)

    def macro(score):
        return np.mean([score(labels == k, called == k, probabilities[:, k]) for k in scored])

    expected = {
        "accuracy": metrics.accuracy_score(labels, called, sample_weight=weights),
        "f1": macro(lambda y, c, _: metrics.f1_score(y, c, sample_weight=weights)),
        "auroc": macro(lambda y, _, p: metrics.roc_auc_score(y, p, sample_weight=weights)),
        "auprc": macro(lambda y, _, p: metrics.average_precision_score(y, p, sample_weight=weights)),
        "sensitivity": macro(lambda y, c, _: metrics.recall_score(y, c, sample_weight=weights)),
        "specificity": macro(lambda y, c, _: metrics.recall_score(~y, ~c, sample_weight=weights)),
    }
    found = weighted_scores(labels, probabilities, weights[None])
    assert {name: values[0] for name, values in found.items()} == pytest.approx(expected)


def test_one_class_has_an_accuracy_but_no_auroc():
    scores = classification_scores(np.array([1, 1]), np.array([[0.2, 0.8], [0.6, 0.4]]))
    assert scores["accuracy"] == 0.5
    assert np.isnan(scores["auroc"])


def test_copies_of_a_patient_do_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    labels, probabilities, patients = np.arange(40) % 2, rng.dirichlet([1, 1], 40), list(range(40))
    once = classification_intervals(labels, probabilities, patients)
    copied = classification_intervals(np.tile(labels, 5), np.tile(probabilities, (5, 1)), patients * 5)
    assert copied["auroc"] == pytest.approx(once["auroc"])


def test_the_interval_of_a_mean_is_about_two_standard_errors():
    values = np.random.default_rng(0).normal(size=100)
    low, high = interval(patient_weights(list(range(100))) @ values / 100)
    assert (high - low) / 2 == pytest.approx(1.96 * values.std() / 10, rel=0.1)
