"""Validation scores that count each subject once, however many processes share the work."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from ignite.engine import Engine, Events
from scipy.special import softmax

from custom.metrics.scores import auroc
from custom.processes import gather
from custom.results.collecting import samples_of
from custom.results.reconstruction import hidden_error


class SubjectMetric:
    """An evaluator's metric. A subclass says what to keep of a sample, and may say how to reduce what was kept."""

    def measure(self, sample: dict[str, Any]) -> Any:
        """Something small and picklable, from the loader's keys and `pred`."""
        raise NotImplementedError

    def reduce(self, values: list[Any]) -> float:
        return float(np.mean(values))

    def attach(self, engine: Engine, name: str) -> None:
        measured: dict[str, list[Any]] = {}

        @engine.on(Events.ITERATION_COMPLETED)
        def update() -> None:
            for sample in samples_of(engine):
                measured.setdefault(str(sample["subject"]), []).append(self.measure(sample))

        @engine.on(Events.EPOCH_COMPLETED)
        def complete() -> None:
            once = {subject: values for share in gather(measured) for subject, values in share.items()}
            engine.state.metrics[name] = self.reduce([value for subject in sorted(once) for value in once[subject]])
            measured.clear()


class ClassifierMetric(SubjectMetric):
    """The `auroc` or the `accuracy`, or for a number the rank `correlation`, of `logits` against `target`."""

    def __init__(self, score: str = "auroc") -> None:
        self.score = score

    def measure(self, sample: dict[str, Any]) -> tuple[float, list[float]]:
        return torch.as_tensor(sample["target"]).item(), sample["pred"]["logits"].float().tolist()

    def reduce(self, values: list[Any]) -> float:
        labels, logits = (np.array(column) for column in zip(*values, strict=True))
        if self.score == "correlation":
            return float(pd.DataFrame([labels, logits[:, 0]]).T.corr("spearman").iloc[0, 1])
        if self.score == "accuracy":
            return float(np.mean(labels == logits.argmax(1)))
        return auroc(labels, softmax(logits, axis=1))


class ReconstructionMetric(SubjectMetric):
    """The mean squared error on hidden pixels of the output `reconstruction`, or of `interpolation`."""

    def __init__(self, output: str = "reconstruction") -> None:
        self.output = output

    def measure(self, sample: dict[str, Any]) -> float:
        return hidden_error(sample, self.output)
