"""Several trained networks, predicting together."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_AVERAGED = ("operating_point", "floors", "calibration", "unfamiliar", "interval", "usual")


class Ensemble(nn.Module):
    """Stands in for `network`, with logits whose softmax is the mean of the `members`', or with their mean number.

    Thresholds, intervals and the outputs whose names start with `unfamiliar` are averaged too. The embeddings and
    explanations stay those of `network`.
    """

    def __init__(self, network: nn.Module, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.network, self.members = network, nn.ModuleList(members)

    def forward(self, image: Tensor, *others: Tensor) -> Tensor | dict[str, Tensor]:
        members: Any = self.members
        if not hasattr(members[0], "outputs"):
            return _mean_logits([member(image) for member in members])
        votes = [member.outputs(image, *others) for member in members]
        shared = [key for key in votes[0] if key.startswith(_AVERAGED)]
        means = {key: torch.stack([vote[key] for vote in votes]).mean(0) for key in shared}
        return self.network(image, *others) | means | {"logits": _mean_logits([vote["logits"] for vote in votes])}


def _mean_logits(logits: Sequence[Tensor]) -> Tensor:
    if logits[0].shape[1] == 1:
        return torch.stack(list(logits)).mean(0)
    return torch.stack([one.float().log_softmax(1) for one in logits]).logsumexp(0)
