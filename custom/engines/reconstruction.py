"""The masked autoencoder's validation score."""

from typing import Any

from custom.engines.validation import SubjectMetric
from custom.results.reconstruction import hidden_error


class ReconstructionMetric(SubjectMetric):
    """The mean squared error on hidden pixels of the output `reconstruction`, or of `interpolation`."""

    def __init__(self, output: str = "reconstruction") -> None:
        self.output = output

    def measure(self, sample: dict[str, Any]) -> float:
        return hidden_error(sample, self.output)
