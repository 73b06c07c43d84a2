"""Fits a network's calibration, for classes or for a number, to what it gave for held-out subjects."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from custom.data.splits import Parts
from custom.metrics.calibration import candidate_floors, fit_scale_and_bias, threshold_for_sensitivity
from custom.metrics.numbers import interval_margin
from custom.networks.calibration import Calibration
from custom.networks.numbers import NumberCalibration, Warp

_ABOUT_EQUAL = 1.5  # the ratio of the commonest to the rarest class up to which the likeliest class is called
_FEWEST = 8  # held-out subjects, from whom a number's slope and bias may be learned


class HeldOut(NamedTuple):
    """A trained network's logits for subjects that it has not seen, and how it was trained."""

    parts: Parts
    part: str  # whose the `logits` are: "validation", or "train" if each comes from a fit without that patient
    logits: np.ndarray  # (N, outputs)
    validated: np.ndarray  # the validation subjects' logits, if there is a `required_sensitivity`
    balanced: bool = True  # whether training drew the classes equally often
    required_sensitivity: float | None = None


def fit_classes(calibration: Calibration, held: HeldOut, labels_of: dict[str, np.ndarray]) -> None:
    """Fit the probabilities, the threshold and the candidates. `labels_of` each part are class indices."""
    parts, part, logits, validated, balanced, required = held
    labels, count = labels_of[part], len(calibration.bias)
    trained, checked, cases = (np.bincount(labels_of[p], minlength=count) for p in ("train", "validation", part))
    prevalence = (trained + checked) / (trained + checked).sum()
    drawn = np.zeros(count) if balanced else np.log(trained / trained.sum())
    scale, bias = fit_scale_and_bias(logits - drawn, labels, prevalence) if cases.all() else (1, np.log(prevalence))
    bias = bias - scale * drawn

    # For calibrated probabilities, the prevalence is the threshold with the best sensitivity plus specificity.
    point = prevalence if prevalence.max() > _ABOUT_EQUAL * prevalence.min() else np.ones(count) / count
    if required:
        positives = softmax(scale * validated + bias, axis=1)[labels_of["validation"] == 1, 1]
        threshold = threshold_for_sensitivity(positives, required)
        point, cases = np.array([1 - threshold, threshold]), np.minimum(cases, checked.clip(1))
    # Laplace's rule: after n right answers in n, the next is wrong once in n + 2.
    humility = 2 / (len({subject["patient"] for subject in parts["train"]}) + 2)
    probabilities = (1 - humility) * softmax(scale * logits + bias, axis=1) + humility * point
    floors = candidate_floors(probabilities, labels, prevalence) if cases.all() else 0.0
    calibration.store(scale=scale, bias=bias, operating_point=point, humility=humility, floors=floors)
    calibration.note(
        temperature=1 / scale,
        threshold=point[-1],
        prevalence=prevalence[-1],
        required_sensitivity=required or 0,
        validation_subjects=len(labels),
        rarest_cases=cases.min(),
        cross_fitted=part == "train",
    )


def fit_number(calibration: NumberCalibration, training: Tensor, truth: Tensor, scores: Tensor, crossed: bool) -> None:
    """Fit the prediction's scale, its interval, and its regression to the mean.

    Args:
        training: the training subjects' true values.
        truth, scores: (N,): the true values of held-out subjects, and what the network gave for them. Without any,
            the interval is as wide as the training values' spread.
        crossed: whether those are the training subjects, each scored by a fit without them.
    """
    warp = Warp().fit(training)  # on the processor, wherever the network is
    calibration.warp.load_state_dict(warp.state_dict())
    wanted, given = warp.encode(truth).numpy(), scores.double().numpy()
    scale, bias, errors = 1.0, 0.0, wanted - given
    if crossed or len(given) >= _FEWEST:
        # A falling line would only turn chance into a prediction.
        slope = max(np.cov(given, wanted, bias=True)[0, 1] / max(given.var(), 1e-12), 1e-3)
        missed = wanted - wanted.mean() - slope * (given - given.mean())
        if not crossed:  # validation subjects are few, so each is judged by the line through the others
            missed /= (1 - (1 + (given - given.mean()) ** 2 / max(given.var(), 1e-12)) / len(given)).clip(min=1e-3)
        if crossed or missed @ missed < errors @ errors:
            scale, bias, errors = slope, wanted.mean() - slope * given.mean(), missed
    predicted = scale * given + bias
    margin = interval_margin(errors if len(given) else warp.encode(training).numpy())
    usual = (0.0, 1.0)
    if len(set(wanted)) > 2:
        truths, answers = (warp.decode(torch.from_numpy(values)).numpy() for values in (wanted, predicted))
        slope, intercept = np.polyfit(truths, answers, 1)
        usual = (intercept, slope)
    calibration.store(scale=scale, bias=[bias], margin=max(margin, 1e-3), usual=usual)
    calibration.note(temperature=1 / scale, validation_subjects=len(given), cross_fitted=crossed)
