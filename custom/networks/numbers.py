"""What turns a network's one output into a number in the target's unit, with an interval."""

import math

import torch
from torch import Tensor, nn

from custom.networks.calibration import Calibration

_DECILE = 1.2816  # of a standard normal distribution
_LIMIT = 3.5  # standard deviations, beyond which an outlier pulls no harder
_MOST_SKEW = 4  # the ratio of the distances from the median to the upper and the lower decile
_STRAIGHTENED = 0.5  # of the skew, since a small cohort's is partly chance
_LOGISTIC = 2.944  # the 95th percentile of a standard logistic distribution


class Warp(nn.Module):
    """Maps a skewed target to a nearly standard normal one, by a shifted logarithm fitted to its deciles."""

    median: Tensor
    spread: Tensor
    bend: Tensor
    floor: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("median", "spread", "bend", "floor"):
            self.register_buffer(name, torch.zeros(()))
        self.reset()

    def reset(self) -> None:
        """Let numbers pass unchanged."""
        self._set(median=0, spread=1, bend=1e-9, floor=-math.inf)

    def fit(self, values: Tensor) -> "Warp":
        """To the training subjects' `values` (N,). If none of them is negative, no prediction will be."""
        low, median, high = values.double().quantile(values.new_tensor([0.1, 0.5, 0.9]).double()).tolist()
        width = high - low or 2 * _DECILE * float(values.std(correction=0)) or 1
        skew = (high - median + 1e-3 * width) / (median - low + 1e-3 * width)
        bend = _STRAIGHTENED * math.log(min(max(skew, 1 / _MOST_SKEW), _MOST_SKEW)) / _DECILE or 1e-9
        spread = width * bend / (2 * math.sinh(_DECILE * bend))
        self._set(median=median, spread=spread, bend=bend, floor=0 if values.min() >= 0 else -math.inf)
        return self

    def encode(self, values: Tensor) -> Tensor:
        inside = (self.bend * (values - self.median) / self.spread).clamp(min=-1)
        return (inside.log1p() / self.bend).clamp(-_LIMIT, _LIMIT)

    def decode(self, scores: Tensor) -> Tensor:
        return (self.median + self.spread * (self.bend * scores).expm1() / self.bend).maximum(self.floor)

    def _set(self, **values: float) -> None:
        for name, value in values.items():
            self.get_buffer(name).fill_(value)


class NumberCalibration(Calibration):
    """Turns a network's scores (B, 1) into the target's unit. It changes nothing in training or until fitted."""

    margin: Tensor
    usual: Tensor

    def __init__(self, outputs: int, channels: int = 1, fit_input_kind: bool = False) -> None:
        super().__init__(outputs, channels, fit_input_kind)
        self.warp = Warp()
        self.register_buffer("margin", torch.ones(()))  # half of the 90% interval, before decoding
        self.register_buffer("usual", torch.zeros(2))  # the intercept and slope of the prediction on the true value

    def reset(self) -> None:
        super().reset()
        self.warp.reset()

    def side(self, calibrated: Tensor) -> Tensor:
        """(B,): 1 for a prediction above the training median, else 0."""
        return (calibrated[:, 0] > self.warp.median).long()

    def scaled(self, logits: Tensor) -> Tensor:
        """(B, 2): logits that the true value lies below and above the training median. Explanations follow these."""
        odds = _LOGISTIC * super().scaled(logits) / self.margin
        return torch.cat([-odds, odds], dim=1) / 2

    def forward(self, logits: Tensor) -> Tensor:
        return logits if self.training else self.warp.decode(super().scaled(logits))

    def interval(self, logits: Tensor, widening: Tensor | float = 1.0) -> dict[str, Tensor]:
        """The `interval` (B, 2) around the scores (B, 1), with the margin times `widening`.

        Also the line `usual`, and the `unit` (B, 1): about how much of the target one step of the score is worth.
        """
        scores, margin = super().scaled(logits), self.margin * widening
        ends = self.warp.decode(torch.cat([scores - margin, scores + margin], dim=1))
        unit = self.scale * self.warp.spread * (self.warp.bend * scores / 2).exp()
        return {"interval": ends, "unit": unit, "usual": self.usual.expand(len(logits), -1)}

    def outputs(self, image: Tensor, logits: Tensor) -> dict[str, Tensor]:
        """What a `Calibration` gives, where `logits` holds the prediction; and what `interval` gives."""
        return super().outputs(image, logits) | ({} if self.training else self.interval(logits))


def calibration_for(outputs: int, channels: int = 1, fit_input_kind: bool = False) -> Calibration:
    """One output is a number, and several are classes."""
    return (NumberCalibration if outputs == 1 else Calibration)(outputs, channels, fit_input_kind)
