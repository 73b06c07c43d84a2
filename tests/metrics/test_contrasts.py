import numpy as np
from scipy import stats

from custom.metrics.contrasts import Sums, contrast

LABELS = np.arange(40) % 2
MEASURES = np.random.default_rng(0).normal(size=(40, 5)) + 1000


def test_without_covariates_it_is_students_test_however_the_subjects_are_parted():
    sums = Sums.total(Sums.of(np.eye(2)[LABELS][rows], MEASURES[rows]) for rows in (slice(13), slice(13, None)))
    found = contrast(sums, np.array([-1, 1])).table()
    expected = stats.ttest_ind(MEASURES[1::2], MEASURES[::2])
    np.testing.assert_allclose(found[["t", "p"]].T, [expected.statistic, expected.pvalue], rtol=1e-5)


def test_a_covariate_is_adjusted_for_unless_it_is_the_class():
    site = (np.arange(40) < 10) ^ LABELS
    for covariate, known in ((site, True), (LABELS, False)):
        sums = Sums.of(np.c_[np.eye(2)[LABELS], np.eye(2)[covariate]], MEASURES + 50 * site[:, None])
        difference = contrast(sums, np.array([-1, 1])).difference
        assert (abs(difference) < 1.5).all() if known else np.isnan(difference).all()
