"""MoViD's anatomy branch for a number: a linear regression on a heart's measurements, any of which may be absent."""

import torch
from torch import Tensor

from custom.networks.cine.discriminant import Discriminant

_LEAST_MISSED = 1e-3


class SignRegression(Discriminant):
    """Measurements (B, M), NaN where absent, to a score (B, 1). It says nothing until `fit_regression` has run.

    Measurements and target are one Gaussian, so an absent measurement is integrated out. `means` (1, M) holds their
    covariances with the target.
    """

    explained: Tensor
    missed: Tensor

    def __init__(self, signs: int) -> None:
        super().__init__(signs, 1)
        self.register_buffer("explained", torch.ones(()))  # the variance that a usual heart's measurements explain
        self.register_buffer("missed", torch.ones(()))  # the mean squared error on held-out hearts

    def forward(self, signs: Tensor) -> dict[str, Tensor]:
        """The score as `logits`, which measurements were `used` (B, M), their `scores` in SD and their `evidence`.

        `explained` (B,) is the variance that they explain. `sureness` is what they leave open, and so how much the
        images may add. `widening` (B, 1) is above 1 for a heart that lacks some of the usual measurements.
        """
        found = super().forward(signs)
        with torch.autocast(signs.device.type, enabled=False):
            weights, scores = found["weights"][:, 0], (found["offsets"] + self.means)[:, 0]
            explained = (weights * self.means).sum(1)
            known = (explained / self.explained.clamp(min=1e-6)).clamp(0, 1)
            missed = self.missed.clamp(_LEAST_MISSED, 1)
            left, evidence = 1 - known * (1 - missed), weights * scores
        found = {
            "used": found["used"],
            "scores": scores,
            "evidence": evidence,
            "sureness": left,
            "explained": explained,
        }
        return found | {"logits": evidence.sum(1, keepdim=True), "widening": (left / missed).sqrt()[:, None]}


def anatomy_for(signs: int, classes: int) -> Discriminant:
    """One output is a number, and several are classes."""
    return SignRegression(signs) if classes == 1 else Discriminant(signs, classes)
