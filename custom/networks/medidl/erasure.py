"""What stands between the encoder and MedIDL's disease head: scaling, and the erasure of covariates."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


def within_classes(design: Tensor, labels: Tensor) -> Tensor:
    classes, design = functional.one_hot(labels).double(), design.double()
    return design - classes @ (torch.linalg.pinv(classes) @ design)


def covariate_directions(features: Tensor, design: Tensor, labels: Tensor, used: Tensor) -> Tensor:
    """Orthonormal rows, the strongest first: how covariates (N, K) move the `used` (N,) features (N, width)."""
    # Frisch and Waugh: regress on what the label leaves of the covariates. A covariate that is the label drops out.
    left, sizes, _ = torch.linalg.svd(within_classes(design[used], labels[used]), full_matrices=False)
    contrasts = features.new_zeros(len(features), int((sizes > 1e-5).sum()))
    if not contrasts.shape[1]:
        return features[:0]
    contrasts[used] = left[:, sizes > 1e-5].to(features)
    directions, sizes, _ = torch.linalg.svd((contrasts.T @ features).T, full_matrices=False)
    return directions.T[sizes > 1e-5 * sizes[0]][: features.shape[1] // 2]


class BlockScaling(nn.Module):
    """Standardises features (B, D), gives each block of them its share of the variance, and returns unit vectors."""

    mean: Tensor
    gain: Tensor

    def __init__(self, blocks: Sequence[tuple[int, float]]) -> None:
        super().__init__()
        self.lengths, self.shares = [length for length, _ in blocks], [share for _, share in blocks]
        self.register_buffer("mean", torch.zeros(sum(self.lengths)))
        self.register_buffer("gain", torch.ones(sum(self.lengths)))

    def fit_features(self, features: Tensor) -> None:
        spreads, mean = torch.std_mean(features, dim=0, correction=0)
        self.mean.copy_(mean)
        for gain, spread, share in zip(
            self.gain.split(self.lengths), spreads.split(self.lengths), self.shares, strict=True
        ):
            # The floor keeps a feature that hardly varied in training from swamping a new subject's others.
            gain.copy_(torch.where(spread > 1e-6, 1 / (spread + 0.1 * spread.mean()), 0))
            gain *= share**0.5 / (gain * spread).norm().clamp(min=1e-6)

    def forward(self, features: Tensor) -> Tensor:
        return functional.normalize((features - self.mean) * self.gain, dim=1)


class CovariateEraser(nn.Module):
    """Projects features (B, `width`) off the directions in which covariates move them.

    The directions are regression coefficients with the label as a further regressor, so a site with many patients
    does not take the disease with it. Once fitted, it needs no covariates.
    """

    mean: Tensor
    basis: Tensor

    def __init__(self, width: int, directions: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("basis", torch.zeros(min(directions, width // 2), width))

    def fit_features(self, features: Tensor, design: Tensor, labels: Tensor) -> None:
        """Fit on features (N, width), covariates as a design matrix (N, K), and class indices (N,)."""
        self.mean.copy_(features.mean(0))
        self.basis.zero_()
        if len(self.basis):
            directions = covariate_directions(features, design, labels, torch.ones_like(labels, dtype=torch.bool))
            self.basis[: len(directions)] = directions[: len(self.basis)]

    def forward(self, features: Tensor) -> Tensor:
        return features - (features - self.mean) @ self.basis.T @ self.basis
