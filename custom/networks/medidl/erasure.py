"""What stands between the encoder and MedIDL's disease head: scaling, and the erasure of covariates."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

_CHANCE_DRAWS = 32


def span(columns: Tensor) -> Tensor:
    """Orthonormal columns (N, rank) that span the `columns` (N, K), in double precision."""
    left, sizes, _ = torch.linalg.svd(columns.double(), full_matrices=False)
    return left[:, sizes > 1e-4]


def residuals(values: Tensor, regressors: Tensor) -> Tensor:
    """What a constant and the `regressors` (N, K) leave unexplained of `values` (N, J), in double precision."""
    basis, values = span(functional.pad(regressors, (1, 0), value=1.0)), values.double()
    rest = values - basis @ (basis.T @ values)
    return torch.where(rest.norm(dim=0) > 1e-4 * values.norm(dim=0), rest, 0)  # rounding errors are no signal


def covariate_directions(features: Tensor, design: Tensor, outcomes: Tensor, used: Tensor) -> Tensor:
    """Orthonormal rows, the strongest first: how covariates (N, K) move the `used` (N,) features (N, width).

    Where a site has most of the patients, its mean also holds the disease's effect, which must be spared. But that
    effect is estimated from the few subjects whose site and outcome (N, J) disagree, and sparing their noise would
    let the site back in. So only the share of the effect that exceeds chance is spared.
    """

    def effects(contrasts: Tensor) -> Tensor:
        padded = features.new_zeros(len(features), contrasts.shape[1])
        padded[used] = contrasts.to(features)
        return padded.T @ features

    design, outcomes = design[used].double(), outcomes[used].double()
    covariates = span(design - design.mean(0))
    if not covariates.shape[1]:
        return features[:0]
    disease = torch.linalg.pinv(residuals(outcomes, design), atol=1e-4).T @ (outcomes.T @ covariates)
    main = torch.linalg.svd(disease, full_matrices=False)[0][:, :1] * disease.any()
    signs = torch.randint(2, (len(main), _CHANCE_DRAWS), generator=torch.Generator().manual_seed(0)).to(main) * 2 - 1
    by_chance = functional.normalize(residuals(main * signs, torch.cat([design, outcomes], dim=1)), dim=0)
    sizes = effects(torch.cat([main, by_chance], dim=1)).square().sum(1)
    real = (1 - (sizes[1:].mean() + 2 * sizes[1:].std()) / sizes[0].clamp(min=1e-12)).clamp(min=0)
    directions, sizes, _ = torch.linalg.svd(effects(covariates - real * disease).T, full_matrices=False)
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
    """Projects features (B, `width`) off the `covariate_directions`. Once fitted, it needs no covariates."""

    mean: Tensor
    basis: Tensor

    def __init__(self, width: int, directions: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("basis", torch.zeros(min(directions, width // 2), width))

    def fit_features(self, features: Tensor, design: Tensor, outcomes: Tensor) -> None:
        """Fit on features (N, width), covariates as a design matrix (N, K), and outcomes (N, J)."""
        self.mean.copy_(features.mean(0))
        self.basis.zero_()
        if len(self.basis):
            directions = covariate_directions(features, design, outcomes, torch.ones_like(outcomes[:, 0]).bool())
            self.basis[: len(directions)] = directions[: len(self.basis)]

    def forward(self, features: Tensor) -> Tensor:
        return features - (features - self.mean) @ self.basis.T @ self.basis
