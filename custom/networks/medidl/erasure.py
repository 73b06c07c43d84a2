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
    let the site back in. So it is spared only as far as it is real, or as the site has its patients by chance.
    """

    def effects(contrasts: Tensor) -> Tensor:
        padded = features.new_zeros(len(features), contrasts.shape[1])
        padded[used] = contrasts.to(features)
        return padded.T @ features

    design, outcomes = design[used].double(), outcomes[used].double()
    covariates, unexplained = span(design - design.mean(0)), residuals(outcomes, design)
    count, rank = covariates.shape
    if not rank:
        return features[:0]
    explained = outcomes.T @ covariates
    disease = torch.linalg.pinv(unexplained, atol=1e-4).T @ explained

    # The disease's contrast is compared with copies whose signs are drawn at random, which can find only noise.
    contrast = torch.linalg.svd(disease, full_matrices=False)[0][:, :1] * disease.any()
    signs = torch.randint(2, (count, _CHANCE_DRAWS), generator=torch.Generator().manual_seed(0)).to(design) * 2 - 1
    copies = functional.normalize(residuals(contrast * signs, torch.cat([design, outcomes], dim=1)), dim=0)
    size, noise = effects(torch.cat([contrast, copies], dim=1)).square().sum(1).split([1, _CHANCE_DRAWS])
    real = float(1 - noise.mean() / size) if size > noise.mean() + 3 * noise.std() else 0.0
    chance = unexplained.square().sum() * rank / max(count - 1 - rank, 1) / explained.square().sum().clamp(min=1e-12)
    spared = max(real, min(float(chance) ** 2, 1))

    directions, sizes, _ = torch.linalg.svd(effects(covariates - spared * disease).T, full_matrices=False)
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

    def fit_in_place(self, features: Tensor) -> None:
        """Fit on (N, D), and scale them. A large cohort's features have no room for a copy."""
        spreads, mean = torch.std_mean(features, dim=0, correction=0)
        self.mean.copy_(mean)
        for gain, spread, share in zip(
            self.gain.split(self.lengths), spreads.split(self.lengths), self.shares, strict=True
        ):
            # The floor keeps a feature that hardly varied in training from swamping a new subject's others.
            gain.copy_(torch.where(spread > 1e-6, 1 / (spread + 0.1 * spread.mean()), 0))
            gain *= share**0.5 / (gain * spread).norm().clamp(min=1e-6)
        for rows in features.split(256):
            rows.copy_(self(rows))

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

    def fit_features(self, features: Tensor, design: Tensor, outcomes: Tensor, used: Tensor | None = None) -> None:
        """Fit on features (N, width), a design matrix (N, K) and outcomes (N, J), of all or of the `used` (N,)."""
        self.mean.copy_(features.mean(0))
        self.basis.zero_()
        if len(self.basis):
            used = torch.ones_like(outcomes[:, 0]).bool() if used is None else used
            directions = covariate_directions(features, design, outcomes, used)
            self.basis[: len(directions)] = directions[: len(self.basis)]

    def forward(self, features: Tensor) -> Tensor:
        return features - (features - self.mean) @ self.basis.T @ self.basis
