"""Fitting and judging probabilities and thresholds."""

import math

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit

# The spread of the normal priors on the log scale and on each bias. Few cases therefore change little.
_PRIOR_SD = 0.5
COVERAGE = 0.9
_ALWAYS_CANDIDATE = 0.35  # a class this likely is never excluded, however rarely the model errs


def fit_scale_and_bias(evidence: np.ndarray, labels: np.ndarray, prevalence: np.ndarray) -> tuple[float, np.ndarray]:
    """The positive scale and the biases with which `scale * evidence + bias` are calibrated logits.

    `evidence` (N, classes) are logits for equally common classes. The cases are weighted to `prevalence` (classes,).
    """
    weights = len(labels) * prevalence[labels] / np.bincount(labels)[labels]

    def cost(values: np.ndarray) -> float:
        logits = np.exp(values[0]) * evidence + np.log(prevalence) + values[1:]
        likelihood = weights @ log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
        return values @ values / (2 * _PRIOR_SD**2) - likelihood

    best = minimize(cost, np.zeros(1 + len(prevalence)), bounds=[(-5, 5)] * (1 + len(prevalence))).x
    return float(np.exp(best[0])), np.log(prevalence) + best[1:]


def threshold_for_sensitivity(probabilities: np.ndarray, sensitivity: float) -> float:
    """A threshold that new positives pass at the rate `sensitivity`, from known positives' `probabilities` (N,).

    A new case falls below the k-th lowest of N with probability k / (N + 1). With too few, the lowest is taken.
    """
    rank = max(math.floor((1 - sensitivity) * (len(probabilities) + 1) + 1e-9), 1)
    # The margin keeps that case on the positive side after rounding.
    return float(np.clip(np.sort(probabilities)[rank - 1] * (1 - 1e-4), 1e-30, 1 - 1e-6))


def candidate_floors(probabilities: np.ndarray, labels: np.ndarray, prevalence: np.ndarray) -> np.ndarray:
    """(classes,): probabilities that a new subject's true class reaches at the rate `COVERAGE`.

    This is conformal prediction from held-out `probabilities` (N, classes). Odds count relative to the `prevalence`,
    and every class weighs the same, so that a rare disease is not excluded for being rare. With too few cases, all 0.
    """
    lifts = logit(probabilities[np.arange(len(labels)), labels]) - logit(prevalence[labels])
    order, counts = np.argsort(lifts), np.bincount(labels)
    shares = np.cumsum(1 / counts[labels[order]]) / len(counts)
    allowed = (1 - COVERAGE) * (1 + 1 / len(labels)) + 1e-9
    missed = lifts[order][(shares <= allowed) & (allowed * len(labels) >= 1)]
    return np.minimum(expit(missed.max(initial=-np.inf) + logit(prevalence)), _ALWAYS_CANDIDATE)


def reliability(truth: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """(bins, 3): the mean probability, the observed rate and the size of up to ten equally full bins."""
    bins = np.array_split(np.argsort(probability, kind="stable"), int(np.clip(len(truth) // 15, 1, 10)))
    return np.array([(probability[rows].mean(), truth[rows].mean(), len(rows)) for rows in bins])


def judged_events(labels: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What happened and its probability: the positive class of two, else whether the likeliest class is right."""
    if probabilities.shape[1] == 2:
        return labels == 1, probabilities[:, 1]
    return labels == probabilities.argmax(1), probabilities.max(1)
