"""Classification scores, with intervals from resampling patients.

A resample is a row of weights, so a thousand are scored at once: scikit-learn, which the tests compare with, would
take half a minute for each report.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

RESAMPLES = 1000


def patient_weights(patients: Sequence[Any], resamples: int = RESAMPLES, seed: int = 0) -> np.ndarray:
    """(resamples, N): how often each row is drawn when whole patients are drawn with replacement."""
    names, owner = np.unique(np.asarray(patients, dtype=str), return_inverse=True)
    counts = np.random.default_rng(seed).multinomial(len(names), np.full(len(names), 1 / len(names)), resamples)
    return counts[:, owner].astype(float)


def interval(values: np.ndarray) -> list[float]:
    """The central 95% of the resampled values that are defined."""
    defined = values[~np.isnan(values)]
    return np.quantile(defined, [0.025, 0.975], method="nearest").tolist() if len(defined) else [np.nan, np.nan]


def weighted_scores(
    labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray, predictions: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Each score for each row of `weights` (R, N), given `labels` (N,) and `probabilities` (N, classes).

    Two classes are scored for the second; more, each against the rest, and averaged over those that occur.
    An undefined score is NaN. A prediction of -1 is wrong about every class.
    """
    predictions = probabilities.argmax(1) if predictions is None else predictions
    scored = [1] if probabilities.shape[1] == 2 else np.unique(labels).tolist()
    with np.errstate(invalid="ignore", divide="ignore"):
        calls = {k: np.where(predictions < 0, labels != k, predictions == k) for k in scored}
        each = [_against_rest(labels == k, probabilities[:, k], calls[k], weights) for k in scored]
        stacks = {name: np.stack([scores[name] for scores in each]) for name in each[0]}
        means = {name: np.nansum(stack, 0) / (~np.isnan(stack)).sum(0) for name, stack in stacks.items()}
        return {"accuracy": weights @ (labels == predictions) / weights.sum(1), **means}


def classification_scores(
    labels: np.ndarray, probabilities: np.ndarray, predictions: np.ndarray | None = None
) -> dict[str, float]:
    """Accuracy, F1, AUROC, AUPRC, sensitivity and specificity."""
    scores = weighted_scores(np.asarray(labels), np.asarray(probabilities), np.ones((1, len(labels))), predictions)
    return {name: float(values[0]) for name, values in scores.items()}


def classification_intervals(
    labels: np.ndarray, probabilities: np.ndarray, patients: Sequence[Any], predictions: np.ndarray | None = None
) -> dict[str, list[float]]:
    """The 95% interval of each score."""
    scores = weighted_scores(labels, probabilities, patient_weights(patients), predictions)
    return {name: interval(values) for name, values in scores.items()}


def auroc(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """The area under the ROC curve, macro-averaged for more than two classes."""
    return classification_scores(labels, probabilities)["auroc"]


def _against_rest(truth: np.ndarray, score: np.ndarray, called: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    order = np.argsort(-score, kind="stable")
    ties = np.flatnonzero(np.diff(score[order], prepend=np.inf))
    hits, misses = (np.add.reduceat((weights * side)[:, order], ties, axis=1) for side in (truth, ~truth))
    positives, negatives = hits.sum(1), misses.sum(1)
    found = hits.cumsum(1)
    true_calls = weights @ (truth & called)
    return {
        "f1": 2 * true_calls / (positives + weights @ called),
        "auroc": (misses * (found - hits / 2)).sum(1) / (positives * negatives),
        "auprc": (hits * found / np.maximum(found + misses.cumsum(1), 1e-12)).sum(1) / positives,
        "sensitivity": true_calls / positives,
        "specificity": weights @ (~truth & ~called) / negatives,
    }
