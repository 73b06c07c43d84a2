"""MoViD's anatomy branch: a linear discriminant of a heart's measurements, any of which may be absent."""

from typing import Any

import torch
from torch import Tensor, nn

FEWEST_PEOPLE = 5  # behind any statistic that a bundle stores


class Discriminant(nn.Module):
    """Measurements (B, M), NaN where absent, to logits. It says nothing until `fit_discriminant` has run.

    The classes are Gaussians with one covariance, so an absent measurement is integrated out, and never filled in.
    A class whose `means` are all zero was too small to be described, and gets neither evidence for it nor against it.
    """

    centre: Tensor
    spread: Tensor
    means: Tensor
    covariance: Tensor
    fitted: Tensor
    yields_to: Tensor
    ranges: Tensor
    shares: Tensor
    whole: Tensor
    partial: Tensor

    def __init__(self, signs: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(signs))
        self.register_buffer("spread", torch.ones(signs))
        self.register_buffer("means", torch.zeros(classes, signs))
        self.register_buffer("covariance", torch.eye(signs))
        self.register_buffer("fitted", torch.zeros(signs, dtype=torch.bool))
        # 1 where the row's measurement is not used beside the column's.
        self.register_buffer("yields_to", torch.zeros(signs, signs))
        self.register_buffer("ranges", torch.zeros(classes, signs, 2))  # each class's mean ± 2 SD
        self.register_buffer("shares", torch.zeros(classes, signs))  # of each class's subjects who had the measurement
        # A heart with none of the measurements that are `whole` has its logits multiplied by `partial`.
        self.register_buffer("whole", torch.zeros(signs, dtype=torch.bool))
        self.register_buffer("partial", torch.ones(()))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        for name in ("shares", "whole", "partial"):  # format 2 has none of them
            state.setdefault(prefix + name, Discriminant(*self.means.T.shape).get_buffer(name))
        super()._load_from_state_dict(state, prefix, *others)

    def keep(self, classes: Tensor, signs: Tensor) -> None:
        """Forget all but the `classes` (K,) and the `signs` (M,) that are true."""
        both = classes[:, None] & signs
        self.fitted, self.centre, self.spread = signs, self.centre.where(signs, 0), self.spread.where(signs, 1)
        self.means, self.ranges = self.means.where(both, 0), self.ranges.where(both[..., None], 0)
        self.shares, self.whole = self.shares.where(both, 0), self.whole & signs
        self.covariance = self.covariance.where(signs[:, None] & signs, torch.eye(len(signs)))

    def completed(self, logits: Tensor) -> Tensor:
        """Give each class that was too small to be described the mean likelihood of the others, in logits (B, K)."""
        described = self.means.any(1) | ~self.means.any()
        usual = logits.where(described, -torch.inf).logsumexp(1, keepdim=True) - described.sum().log()
        return logits.where(described, usual)

    def forward(self, signs: Tensor) -> dict[str, Tensor]:
        """`logits` (B, K), which measurements were `used` (B, M), and their `weights` and `offsets` (B, K, M).

        Measurement m adds `(weights[a] - weights[b]) * (offsets[a] + offsets[b]) / 2` to class a's lead over b.
        `sureness` (B,) is below 1 for a heart that could not be measured whole; the logits and weights include it.
        """
        with torch.autocast(signs.device.type, enabled=False):
            known = (signs.isfinite() & self.fitted).float()
            used = known * (known @ self.yields_to.T == 0)
            # Limited, so that one failure of the segmenter cannot decide.
            scores = ((signs.nan_to_num() - self.centre) / self.spread).clamp(-4, 4)[:, None]
            covariance = self.covariance * used[:, None] * used[..., None] + torch.diag_embed(1 - used)
            weights = torch.linalg.solve(covariance, self.means.T * used[..., None]).transpose(1, 2)
            sureness = torch.where((used * self.whole).any(1), 1, self.partial)
            weights = weights * sureness[:, None, None]
            logits = (weights * (scores - self.means / 2)).sum(dim=2)
        found = {"used": used > 0, "weights": weights, "offsets": scores - self.means, "sureness": sureness}
        return found | {"logits": self.completed(logits)}
