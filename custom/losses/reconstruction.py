"""The masked autoencoder's loss."""

from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn import functional


class ReconstructionLoss(nn.Module):
    """Mean squared error between the `predicted` and the `original` hidden patches. It needs no targets."""

    def forward(self, outputs: Mapping[str, Tensor], targets: object = None) -> Tensor:
        return functional.mse_loss(outputs["predicted"].float(), outputs["original"].float())
