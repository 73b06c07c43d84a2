"""Modules that stand in for a segmenter in an engine."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class NamedLogits(nn.Module):
    """Returns `{"logits": network(image)}`, as the trainer's losses expect of any segmenter."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        return {"logits": self.network(image)}


class Ensemble(nn.Module):
    """Logits whose softmax is the mean of the members'."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, image: Tensor) -> Tensor:
        if len(self.members) == 1:
            return self.members[0](image)
        return torch.stack([member(image).log_softmax(1) for member in self.members]).logsumexp(0)
