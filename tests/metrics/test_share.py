import numpy as np
import pytest

from custom.metrics.associations import share_within_classes


def test_a_covariates_share_of_the_score_leaves_out_the_class_and_chance():
    rng, labels = np.random.default_rng(0), np.arange(2000) % 2
    age, sites = rng.normal(size=(2000, 1)) + 2 * labels[:, None], np.eye(200)[rng.integers(200, size=2000)]
    score = 5 * labels[:, None] + age + 3**0.5 * rng.normal(size=(2000, 1))
    assert share_within_classes(age, score, labels) == pytest.approx(0.25, abs=0.03)
    assert share_within_classes(sites, score, labels) < 0.03
