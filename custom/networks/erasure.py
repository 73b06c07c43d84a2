"""What stands between the encoder and MedIDL's disease head: scaling, the erasure of covariates, a discriminant."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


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
        if not len(self.basis):
            return
        classes, design = functional.one_hot(labels).double(), design.double()
        # Frisch and Waugh: regress on what the label leaves of the covariates. A covariate that is the label drops out.
        left, sizes, _ = torch.linalg.svd(design - classes @ torch.linalg.pinv(classes) @ design, full_matrices=False)
        effects = left[:, sizes > 1e-5].T.to(features) @ (features - self.mean)
        if len(effects):
            _, sizes, directions = torch.linalg.svd(effects, full_matrices=False)
            directions = directions[sizes > 1e-5 * sizes[0]][: len(self.basis)]
            self.basis[: len(directions)] = directions

    def forward(self, features: Tensor) -> Tensor:
        return features - (features - self.mean) @ self.basis.T @ self.basis


class RidgeDiscriminant(nn.Module):
    """Reduces centred features (B, `width`) to a score for each class, by ridge regression in closed form.

    On thousands of features and hundreds of subjects this is more accurate than a learned first layer, and it leaves
    the disease embedding no room for anything but the classes.
    """

    weight: Tensor

    def __init__(self, width: int, classes: int, penalty: float) -> None:
        super().__init__()
        self.penalty = penalty
        self.register_buffer("weight", torch.zeros(width, classes))

    def fit_features(self, features: Tensor, labels: Tensor, patients: Tensor) -> Tensor:
        """Fit on (N, width), (N,) and (N,). Returns each row's scores as if its patient had been left out.

        A head that learns from those meets the same scores in new subjects, so its probabilities are not too sure.
        """
        targets = functional.one_hot(labels, self.weight.shape[1]).double()
        targets -= targets.mean(0)
        kernel = (features @ features.T).double()
        kernel.diagonal().add_(self.penalty)
        inverse = torch.linalg.inv(kernel)
        duals, scores = inverse @ targets, targets.clone()
        for patient in patients.unique():
            rows = (patients == patient).nonzero()[:, 0]
            scores[rows] -= torch.linalg.solve(inverse[rows[:, None], rows], duals[rows])
        spread = scores.std().clamp(min=1e-6)
        self.weight.copy_(features.T @ (duals / spread).to(features))
        return (scores / spread).to(features)

    def forward(self, features: Tensor) -> Tensor:
        return features @ self.weight
