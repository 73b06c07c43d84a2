"""Fits a trained classifier's `Calibration`."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from monai.networks import eval_mode
from scipy import stats

from custom.data.datasets import SubjectStream
from custom.data.splits import Parts
from custom.data.subject import Subject
from custom.errors import InputError
from custom.networks.calibration import Calibration, Familiarity
from custom.targets import Target
from custom.targets.calibrating import HeldOut

_DESCRIBED = 200  # training patients, at most
_FALSE_ALARMS = 0.002


class Calibrator:
    """Fits a network's `calibration` on predictions for subjects that were held out, never on test subjects.

    Those are the training subjects' if the network has a method `cross_fitted` that gives their logits (N, outputs),
    each from a fit without that patient. Otherwise they are the validation subjects'.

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
        if len(self.names) != 2:
            mend = ", or choose two with --keep_classes" * (len(self.names) > 2)
            raise InputError(
                f"required_sensitivity needs two classes, but the model predicts {', '.join(self.names)}. "
                f"Leave it out{mend}."
            )
        if 1 not in self.target.encode(self.parts["validation"]):
            raise InputError(
                f"required_sensitivity needs validation subjects of the class {self.names[1]!r}, and there are none. "
                "Hold some out with --inner_validation 0.2 (beside test subjects) or --validation_fraction 0.2."
            )

    def fit(self, network: Any, dataset: SubjectStream) -> None:
        """Of `dataset`, the held-out stream, only the transforms are used: the other parts are prepared alike."""
        calibration: Calibration = network.calibration
        calibration.reset()
        with eval_mode(network):
            crossed = network.cross_fitted() if hasattr(network, "cross_fitted") else None
            inputs = _inputs(dataset, self.parts["validation"] if crossed is None or self.required else [])
            rows = [network(*(part.to(calibration.bias.device) for part in one))[0].tolist() for one in inputs]
        validated = np.reshape(rows, (-1, len(self.names)))
        logits = validated if crossed is None else crossed.double().cpu().numpy()
        if not (np.isfinite(logits).all() and np.isfinite(validated).all()):
            raise InputError("The trained network gives no finite scores. Lower learning_rate.")
        part = "validation" if crossed is None else "train"
        self.target.calibrate(calibration, HeldOut(self.parts, part, logits, validated, self.balanced, self.required))
        train = sorted(self.parts["train"], key=lambda subject: subject["subject"])
        train = list({subject["patient"]: subject for subject in train}.values())  # one scan each
        chosen = [train[index] for index in np.random.default_rng(0).permutation(len(train))[:_DESCRIBED]]
        doubts: list[Any] = []
        fit_familiarity(calibration.familiarity, (image for image, *_ in _inputs(dataset, chosen, doubts)))
        calibration.cines_only.fill_(2 * sum(map(bool, doubts)) <= len(doubts))


def _inputs(
    dataset: SubjectStream, subjects: Sequence[Subject], doubts: list[Any] | None = None
) -> Iterator[list[torch.Tensor]]:
    """Each subject's image, and any signs, as a batch. Its `doubt`, or None, is added to `doubts`."""
    samples: Any = copy.copy(dataset.samples)
    samples.data = subjects
    for index in range(len(subjects)):
        sample = samples[index]
        if doubts is not None:
            doubts.append(sample.get("doubt"))
        yield [torch.as_tensor(sample[k]).as_subclass(torch.Tensor)[None] for k in ("image", "signs") if k in sample]


def fit_familiarity(familiarity: Familiarity, images: Iterable[torch.Tensor]) -> None:
    """Fit on batches of training inputs, with Student's prediction limits. All measures share the false alarms."""
    summaries, thumbnails = map(torch.cat, zip(*map(familiarity.summarise, images), strict=True))
    sizes = np.arange(len(summaries) + 1).clip(2)
    limits = stats.t.isf(_FALSE_ALARMS / 2 / familiarity.centre.numel(), sizes - 1) * np.sqrt(1 + 1 / sizes)
    familiarity.fit(summaries, thumbnails, torch.tensor(limits, dtype=torch.float32))
