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
    """Returns `{"logits": network(image)}`, as the trainer's losses expect of any segmenter.

    A batch that comes with `outlined` is one of long axes, and goes to the network `long_axes`.
    """

    def __init__(self, network: nn.Module, long_axes: nn.Module | None = None) -> None:
        super().__init__()
        self.network, self.long_axes = network, long_axes

    def forward(self, image: Tensor, outlined: Tensor | None = None) -> dict[str, Tensor]:
        if self.long_axes is not None and outlined is not None:
            return {"logits": self.long_axes(image)}
        return {"logits": self.network(image)}
