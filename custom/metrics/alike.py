"""A model's score among subjects who are alike in some variables, and how far it falls from the plain score.

The variables come as a design matrix from `associations.Search`. Intervals come from each patient's influence on an
estimate, which agrees with resampling patients and costs far less.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from custom.metrics.associations import folds_of, held_out, members, residuals

_TARGET_BANDS, _FEWEST_MATCHED = 5, 5


class Estimate(NamedTuple):
    """A value, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


class Plain(NamedTuple):
    """The score over all subjects."""

    score: Estimate  # the AUROC, or the mean error
    beats_guessing: bool
    fewest: int  # patients in the rarest class
    span: float  # from guessing to a perfect score, in the unit of a fall
    guessing: float | None = None  # the error of always answering the median; None for classes


class Comparison(NamedTuple):
    """What is left of a score where subjects are alike."""

    alike: Estimate  # the AUROC, or the mean error
    fall: Estimate  # of the AUROC, or of the rank correlation between prediction and target
    lead: Estimate  # of `alike` over an AUROC of 0.5, or over `alone`
    alone: float  # the score of the variables without any scan
    matched: float  # about how many patients of each class are like one with another label

    @property
    def inseparable(self) -> bool:
        """Whether the variables all but fix the label, so that the model cannot be told from them."""
        return self.matched < _FEWEST_MATCHED


class ClassPredictions:
    """`labels` (N,) as class indices and a model's `probabilities` (N, classes). `patients` are codes (N,).

    Subjects are weighted until the classes are alike in the variables, as if they had been matched (overlap weights).
    The weights never see the probabilities, so a model that ignores the variables keeps its AUROC.
    """

    span = 0.5  # from guessing to a perfect score

    def __init__(self, labels: np.ndarray, probabilities: np.ndarray, patients: np.ndarray) -> None:
        present, self._labels = np.unique(labels, return_inverse=True)
        self._patients, self._scored = patients, range(len(present) == 2, len(present))
        self._scores = probabilities[:, present]
        self._plain = self._auroc(np.ones(len(labels)))
        self.truth, self.given = np.eye(len(present))[self._labels], members(self._labels)
        self.outputs = _ranks(self._scores[:, self._scored])
        self.fewest = min(len(set(patients[self._labels == k])) for k in range(len(present)))

    def compare(self, design: sparse.csr_array) -> Comparison:
        from sklearn.linear_model import LogisticRegression

        odds = 1 / LogisticRegression(C=10, max_iter=1000).fit(design, self._labels).predict_proba(design).clip(1e-9)
        weights = odds[np.arange(len(odds)), self._labels] / odds.sum(1)
        sums = np.bincount(self._labels, weights)
        # Each class keeps its share, on which a score against the rest depends.
        alike = self._auroc(weights * (self.truth.sum(0) / sums)[self._labels])
        return Comparison(
            alike=Estimate(*np.clip(_estimate(alike, self._patients), 0, 1).tolist()),
            fall=_estimate(self._plain - alike, self._patients),
            lead=Estimate(*(end - 0.5 for end in _estimate(alike, self._patients))),
            alone=auroc_alone(design, self._labels, self._patients),
            matched=float(len(sums) * sums.min() * (self._patients.max() + 1) / len(weights)),
        )

    def _auroc(self, weights: np.ndarray) -> np.ndarray:
        return np.mean([_auroc(self._labels == k, self._scores[:, k], weights) for k in self._scored], axis=0)


class NumberPredictions:
    """A numeric `target` (N,) and a model's `predicted` values (N,). `patients` are codes (N,).

    Each subject's target and prediction are measured from what is usual for subjects like them. A model that ignores
    the variables follows the target as steeply there as in the whole cohort.
    """

    span = 1.0  # of a correlation

    def __init__(self, target: np.ndarray, predicted: np.ndarray, patients: np.ndarray) -> None:
        self._values, self._patients = np.stack([target, predicted], axis=1), patients
        self.truth, self.outputs = _ranks(target), _ranks(predicted)
        self._bands = target_bands(target)
        self.given = sparse.hstack([members(self._bands), sparse.csr_array(self.truth)])
        self.fewest = int(patients.max() + 1)
        errors, guesses = abs(predicted - target), abs(target - np.median(target))
        self.guessing = float(guesses.mean())  # the error of always answering the median
        self.lead = _estimate(_mean(guesses - errors), patients)

    def compare(self, design: sparse.csr_array) -> Comparison:
        target, predicted = (self._values - held_out(design, self._values, folds_of(self._patients, self._bands))).T
        errors, ranks = abs(predicted - target), np.hstack([self.truth, self.outputs])
        plain, within = ranks - ranks.mean(0), residuals(design, ranks)
        spreads = plain.std(0).clip(1e-12)
        return Comparison(
            alike=_estimate(_mean(errors), self._patients),
            fall=_estimate((_slope(*plain.T) - _slope(*within.T)) * spreads[0] / spreads[1], self._patients),
            lead=_estimate(_mean(abs(target) - errors), self._patients),
            alone=float(abs(target).mean()),
            matched=float(self.fewest * within[:, 0].var() / spreads[0] ** 2),
        )


Predictions = ClassPredictions | NumberPredictions


def target_bands(target: np.ndarray) -> np.ndarray:
    """(N,): which fifth of the cohort each subject's target is in."""
    return np.floor(_ranks(target)[:, 0] * _TARGET_BANDS).astype(int)


def auroc_alone(design: sparse.csr_array, labels: np.ndarray, patients: np.ndarray) -> float:
    """The AUROC with which `design` predicts held-out patients' `labels` (N,), which are codes like `patients`.

    Only pairs from one fold are compared: across folds, the fits' own differences would pull it below the truth.
    """
    truth, folds = np.eye(labels.max() + 1, dtype=bool)[labels], folds_of(patients, labels)
    predicted = held_out(design, truth.astype(float), folds).round(6)
    scores = [
        _auroc(truth[fold, k], predicted[fold, k], np.ones(fold.sum()))[0]
        for fold in folds
        for k in range(truth.shape[1] == 2, truth.shape[1])
        if 0 < truth[fold, k].mean() < 1
    ]
    return float(np.mean(scores)) if scores else np.nan


def share_explained(predictions: Predictions, design: sparse.csr_array) -> float:
    """The share of the outputs' variance among subjects with one label that `design` explains: an adjusted R²."""
    variances = []
    for columns in (predictions.given, sparse.hstack([predictions.given, design], format="csr")):
        freedom = columns.shape[0] - np.linalg.matrix_rank((columns.T @ columns).toarray(), hermitian=True)
        variances.append(np.square(residuals(columns, predictions.outputs)).sum() / freedom if freedom else np.nan)
    return float(np.maximum(1 - variances[1] / variances[0], 0)) if variances[0] > 1e-9 else np.nan


# Each statistic below is (1 + N,): its value, then each subject's influence on it. So two of them can be subtracted.


def _auroc(positive: np.ndarray, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
    places = np.unique(score, return_inverse=True)[1]
    shares = weights / np.where(positive, weights[positive].sum(), weights[~positive].sum())
    cases, controls = (np.bincount(places, shares * side) for side in (positive, ~positive))
    won = np.where(positive, (controls.cumsum() - controls / 2)[places], 1 - (cases.cumsum() - cases / 2)[places])
    value = shares[positive] @ won[positive]
    return np.r_[value, shares * (won - value)]


def _mean(values: np.ndarray) -> np.ndarray:
    return np.r_[values.mean(), (values - values.mean()) / len(values)]


def _slope(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Of a line through the origin."""
    spread = max(x @ x, 1e-12)
    return np.r_[x @ y, x * (y - x * (x @ y) / spread)] / spread


def _estimate(statistic: np.ndarray, patients: np.ndarray) -> Estimate:
    value, margin = float(statistic[0]), 1.96 * float(np.linalg.norm(np.bincount(patients, statistic[1:])))
    return Estimate(value, value - margin, value + margin)


def _ranks(values: np.ndarray) -> np.ndarray:
    """(N, columns): each column's ranks, between 0 and 1."""
    return (pd.DataFrame(values).rank().to_numpy() - 0.5) / len(values)
