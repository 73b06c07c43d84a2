"""Dice with cross-entropy."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

_NEVER = -40.0  # a logarithm of no probability that can still be multiplied by 0


class SegmentationLoss(nn.Module):
    """Of `outputs["logits"]` and the soft one-hot `targets["target"]`, both (B, classes, ...).

    Dice leaves out the background, and is taken over the whole batch so that a slice without a structure teaches too.
    Where `targets["outlined"]` (B, classes) says that nobody drew a structure, it counts as part of the background.
    """

    def __init__(self, cross_entropy_weight: float = 1.0) -> None:
        super().__init__()
        self.cross_entropy_weight = cross_entropy_weight
        self.terms: dict[str, Tensor] = {}

    def forward(self, outputs: Mapping[str, Tensor], targets: Mapping[str, Tensor]) -> Tensor:
        logs, target = outputs["logits"].float().flatten(2).contiguous().log_softmax(1), targets["target"].flatten(2)
        if "outlined" in targets:
            undrawn = ~targets["outlined"][:, 1:, None]
            rest = torch.cat([logs[:, :1], logs[:, 1:].where(undrawn, _NEVER)], dim=1).logsumexp(1, keepdim=True)
            logs = torch.cat([rest, logs[:, 1:].where(~undrawn, _NEVER)], dim=1)
        cross_entropy = -(logs * target).sum(1).mean()
        found, true = logs[:, 1:].exp(), target[:, 1:]
        dice = 1 - ((2 * (found * true).sum((0, 2)) + 1) / ((found + true).sum((0, 2)) + 1)).mean()
        self.terms = {"dice_loss": dice.detach(), "cross_entropy": cross_entropy.detach()}
        return dice + self.cross_entropy_weight * cross_entropy
