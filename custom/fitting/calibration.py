"""Fits a trained classifier's `Calibration`."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from monai.networks import eval_mode
from scipy import stats
from scipy.special import softmax

from custom.data.datasets import SubjectStream
from custom.data.splits import Parts
from custom.data.subject import Subject
from custom.errors import InputError
from custom.metrics.calibration import fit_scale_and_bias, threshold_for_sensitivity
from custom.networks.calibration import Calibration, Familiarity
from custom.targets import Target

_DESCRIBED = 200  # training subjects, at most
_FALSE_ALARMS = 0.002
_ABOUT_EQUAL = 1.5  # the ratio of the commonest to the rarest class up to which the likeliest class is called


class Calibrator:
    """Fits the `calibration` of a classifier on training and validation subjects, never on test subjects.

    Args:
        parts: from `split_cohort`.
        target: what the network predicts.
        balanced: whether training drew the classes equally often.
        required_sensitivity: for two classes, what the threshold is to reach.
    """

    def __init__(
        self,
        parts: Parts,
        target: Target,
        balanced: bool = True,
        required_sensitivity: float | None = None,
    ) -> None:
        self.parts, self.target, self.names = parts, target, target.names
        self.balanced, self.required = balanced, required_sensitivity

    def check(self) -> None:
        """Refuse, before training, a required sensitivity that could not be fitted."""
        if self.required is None:
            return
        if type(self.required) not in (int, float) or not 0 < self.required <= 1:
            raise InputError(f"required_sensitivity is {self.required!r}, but must be above 0 and at most 1, as 0.9.")
        if len(self.names) > 2:
            raise InputError("required_sensitivity needs two classes. Leave it out, or choose two with --keep_classes.")
        if 1 not in self._labels("validation"):
            raise InputError(
                f"required_sensitivity needs validation subjects of the class {self.names[1]!r}, and there are none. "
                "Hold some out with --inner_validation 0.2 (beside test subjects) or --validation_fraction 0.2."
            )

    def fit(self, network: Any, dataset: SubjectStream) -> None:
        """Of `dataset`, the held-out stream, only the transforms are used: the other parts are prepared alike."""
        calibration: Calibration = network.calibration
        device = calibration.bias.device
        trained, labels = self._labels("train"), self._labels("validation")
        counts, cases = (np.bincount(part, minlength=len(self.names)) for part in (trained, labels))
        prevalence = (counts + cases) / (counts + cases).sum()
        drawn = np.zeros(len(counts)) if self.balanced else np.log(counts / counts.sum())

        calibration.scale.fill_(1)
        calibration.bias.zero_()
        with eval_mode(network):
            rows = [network(image.to(device))[0].tolist() for image in _images(dataset, self.parts["validation"])]
        evidence = np.reshape(rows, (-1, len(counts))) - drawn
        if not np.isfinite(evidence).all():
            raise InputError("The trained network gives no finite scores. Lower learning_rate.")
        scale, bias = fit_scale_and_bias(evidence, labels, prevalence) if cases.all() else (1.0, np.log(prevalence))

        # For calibrated probabilities, the prevalence is the threshold with the best sensitivity plus specificity.
        point = prevalence if prevalence.max() > _ABOUT_EQUAL * prevalence.min() else np.ones(len(counts)) / len(counts)
        if self.required:
            positives = softmax(scale * evidence + bias, axis=1)[labels == 1, 1]
            threshold = threshold_for_sensitivity(positives, self.required)
            point = np.array([1 - threshold, threshold])
        record = [1 / scale, point[-1], prevalence[-1], self.required or 0, len(labels), cases.min()]
        calibration.scale.fill_(scale)
        for name, values in {"bias": bias - scale * drawn, "operating_point": point, "record": record}.items():
            calibration.get_buffer(name).copy_(torch.tensor(values))
        train = sorted(self.parts["train"], key=lambda subject: subject["subject"])
        chosen = [train[index] for index in np.random.default_rng(0).permutation(len(train))[:_DESCRIBED]]
        doubts: list[Any] = []
        fit_familiarity(calibration.familiarity, _images(dataset, chosen, doubts))
        calibration.cines_only.fill_(2 * sum(map(bool, doubts)) <= len(doubts))

    def _labels(self, part: str) -> np.ndarray:
        return self.target.encode(self.parts[part]).numpy()


def _images(
    dataset: SubjectStream, subjects: Sequence[Subject], doubts: list[Any] | None = None
) -> Iterator[torch.Tensor]:
    """Each subject's input as a batch. Its `doubt`, or None, is added to `doubts`."""
    samples: Any = copy.copy(dataset.samples)
    samples.data = subjects
    for index in range(len(subjects)):
        sample = samples[index]
        if doubts is not None:
            doubts.append(sample.get("doubt"))
        yield torch.as_tensor(sample["image"]).as_subclass(torch.Tensor)[None]


def fit_familiarity(familiarity: Familiarity, images: Iterable[torch.Tensor]) -> None:
    """Fit on batches of training inputs, with Student's prediction limits. All measures share the false alarms."""
    summaries, thumbnails = map(torch.cat, zip(*map(familiarity.summarise, images), strict=True))
    sizes = np.arange(len(summaries) + 1).clip(2)
    limits = stats.t.isf(_FALSE_ALARMS / 2 / familiarity.centre.numel(), sizes - 1) * np.sqrt(1 + 1 / sizes)
    familiarity.fit(summaries, thumbnails, torch.tensor(limits, dtype=torch.float32))
