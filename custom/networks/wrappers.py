"""What an engine runs in place of a network whose own `forward` returns one tensor."""

from typing import Any

from torch import Tensor, nn


class AllOutputs(nn.Module):
    """Returns `network.outputs(image)` from `forward`, the only method that DDP synchronises."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        return self.network.outputs(image)


class NamedLogits(nn.Module):
    """Returns `{"logits": network(image)}`, as the trainer's losses expect of any segmenter."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        return {"logits": self.network(image)}
