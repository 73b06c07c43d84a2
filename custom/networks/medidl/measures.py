"""The encoder for a table of regional measures."""

from collections.abc import Sequence

import torch
from torch import Tensor

from custom.networks.medidl.fixed_encoders import FixedEncoder

_LIMIT = 4  # standard deviations, at which a failed segmentation's values level off
_FLOOR = 0.02  # added to each variance, since a small cohort shows none in most directions
_FAR_SHARE = 0.07
_CURVED_SHARE = 6  # the variance of the waves, as a multiple of the measures' own


class MeasureEncoder(FixedEncoder):
    """From measures (B, 1, M) to their standardised logarithms, followed by sines and cosines of random mixtures.

    A negative measure is a gap. A ridge regression on the waves is one with a Gaussian kernel (Rahimi and Recht,
    2007), so it can follow curves, such as a volume that grows in childhood and shrinks later. Unlike a kernel model
    it stores no subject.

    Args:
        shape: (1, M).
        waves: how many mixtures; 0 for a linear model.
        gamma: how fast the kernel falls with the mean squared difference between two subjects' standardised measures.
    """

    unit: Tensor
    mean: Tensor
    spread: Tensor
    mixtures: Tensor

    def __init__(self, shape: Sequence[int], waves: int = 2048, gamma: float = 1.0) -> None:
        count = shape[1]
        super().__init__([(count, 1.0), (2 * waves, _CURVED_SHARE)])
        self.register_buffer("unit", torch.ones(count))
        self.register_buffer("mean", torch.zeros(count))
        self.register_buffer("spread", torch.ones(count))
        self.register_buffer("mixtures", torch.zeros(count, waves))
        self.gamma = gamma

    def fit_inputs(self, rows: Sequence[Tensor]) -> None:
        values = torch.cat(list(rows)).to(self.unit)
        values = values.where(values >= 0, torch.nan)
        self.unit.copy_((0.1 * values.nanmean(0)).nan_to_num().clamp(min=1e-6))
        logs = torch.asinh(values / self.unit)
        self.mean.copy_(logs.nanmean(0).nan_to_num())
        spread = (logs - self.mean).square().nanmean(0).sqrt()
        self.spread.copy_(spread.where(spread > 1e-5, torch.inf))
        # Mixtures at right angles match the kernel better than independent ones. They lean towards the directions in
        # which subjects differ most, since few waves are then spent on noise.
        (count, waves), standard = self.mixtures.shape, self._limited(values[:, None])
        draws = torch.randn(waves // count + 1, count, count, generator=torch.Generator().manual_seed(0))
        mixtures = torch.cat(list(torch.linalg.qr(draws).Q), dim=1)[:, :waves].to(standard)
        variances, axes = torch.linalg.eigh(standard.T @ standard / len(standard))
        gains = (variances + _FLOOR) ** 0.25
        gains *= (2 * self.gamma * count / (variances * gains**2).sum().clamp(min=1e-6)).sqrt()
        self.mixtures.copy_((axes * gains) @ axes.T @ mixtures)

    def standardised(self, image: Tensor) -> Tensor:
        """(B, M): each measure in standard deviations from the training subjects' mean, and 0 for a gap."""
        values = image[:, 0]
        return ((torch.asinh(values / self.unit) - self.mean) / self.spread).where(values >= 0, 0)

    def unfamiliarity(self, image: Tensor) -> Tensor:
        """(B,): above 1 where more of the measures lie beyond the limit than a disease is likely to put there."""
        return (self.standardised(image).abs() > _LIMIT).float().mean(1) / _FAR_SHARE

    def _limited(self, image: Tensor) -> Tensor:
        return _LIMIT * torch.tanh(self.standardised(image) / _LIMIT)

    def forward(self, image: Tensor) -> Tensor:
        standard = self._limited(image)
        phases = standard @ self.mixtures
        return torch.cat([standard, phases.cos(), phases.sin()], dim=1)
