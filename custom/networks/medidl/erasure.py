"""What stands between the encoder and MedIDL's disease head: scaling, the erasure of covariates, a discriminant."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

_NOISE_COST = 0.02
_SHORTCUT_WEIGHT = 3.0


def _within_classes(design: Tensor, labels: Tensor) -> Tensor:
    classes, design = functional.one_hot(labels).double(), design.double()
    return design - classes @ (torch.linalg.pinv(classes) @ design)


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
        # Frisch and Waugh: regress on what the label leaves of the covariates. A covariate that is the label drops out.
        left, sizes, _ = torch.linalg.svd(_within_classes(design, labels), full_matrices=False)
        effects = left[:, sizes > 1e-5].T.to(features) @ (features - self.mean)
        if len(effects):
            _, sizes, directions = torch.linalg.svd(effects, full_matrices=False)
            directions = directions[sizes > 1e-5 * sizes[0]][: len(self.basis)]
            self.basis[: len(directions)] = directions

    def forward(self, features: Tensor) -> Tensor:
        return features - (features - self.mean) @ self.basis.T @ self.basis


class RidgeDiscriminant(nn.Module):
    """Reduces features (B, `width`) to a score for each class, by ridge regression, and erases covariates twice.

    On thousands of features and hundreds of subjects this is more accurate than a learned first layer. The
    projection alone leaves much of a weak covariate such as sex, since its direction is then mostly noise. So the
    scores are also cross-fitted, and what they still share with the covariates within a class is cancelled by
    subtracting the covariates' own ridge predictions.
    """

    mean: Tensor
    weight: Tensor

    def __init__(self, width: int, classes: int, penalty: float) -> None:
        super().__init__()
        self.penalty = penalty
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("weight", torch.zeros(width, classes))

    def fit_features(
        self, features: Tensor, design: Tensor, widths: list[int], labels: Tensor, folds: Tensor
    ) -> Tensor:
        """Fit on (N, width), a design matrix (N, K) with `widths` columns a covariate, classes (N,) and folds (N,).

        Returns the cross-fitted scores. A head that learns from those meets the same in new subjects, so its
        probabilities are not too sure.
        """
        count, classes = len(features), self.weight.shape[1]
        self.mean.copy_(features.mean(0))
        features = features - self.mean
        covariates = _within_classes(design, labels)
        spreads = covariates.square().mean(0).sqrt()
        covariates = torch.where(spreads > 1e-6, covariates / spreads, 0)

        # The same geometry in N coordinates makes the inner fits cheap.
        kernel = (features @ features.T).double() + 1e-4 * torch.eye(count, device=features.device)
        coordinates, crossed = torch.linalg.cholesky(kernel), covariates.new_zeros(count, classes + design.shape[1])
        for held in (folds == fold for fold in folds.unique()):
            centred = coordinates - coordinates[~held].mean(0)
            crossed[held] = centred[held] @ self._solve(centred[~held], covariates[~held], labels[~held])

        scores, predictions = crossed[:, :classes], crossed[:, classes:]
        mixture = torch.eye(classes).to(crossed)
        if widths:
            # Each covariate counts once, whatever its number of levels.
            shares = torch.cat([scores.new_full((width,), 1 / width) for width in widths]).sqrt()
            unwanted = torch.cat([covariates * shares, _SHORTCUT_WEIGHT * _shortcut(design, labels)], dim=1)
            mixture = torch.cat([mixture, -_cancellation(scores, predictions, unwanted)])
        mixture /= (crossed @ mixture).std().clamp(min=1e-6)
        self.weight.copy_(self._solve(features, covariates, labels) @ mixture.to(features))
        return (crossed @ mixture).to(features)

    def _solve(self, features: Tensor, covariates: Tensor, labels: Tensor) -> Tensor:
        """(width, classes + K): ridge weights for the classes after the projection, and for the covariates."""
        eraser = CovariateEraser(features.shape[1], covariates.shape[1]).to(features)
        eraser.fit_features(features, covariates, labels)
        targets, weights = functional.one_hot(labels, self.weight.shape[1]), []
        for inputs, outputs in ((eraser(features), targets.to(features)), (features, covariates.to(features))):
            kernel = inputs @ inputs.T
            kernel.diagonal().add_(self.penalty)
            weights.append(inputs.T @ torch.linalg.solve(kernel, outputs))
        return torch.cat(weights, dim=1)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) @ self.weight


def _shortcut(design: Tensor, labels: Tensor) -> Tensor:
    """(N, classes): the covariates' guess at the label, within classes. Its variance is that guess's adjusted R²."""
    design, classes = design.double(), functional.one_hot(labels).double()
    left, sizes, _ = torch.linalg.svd(design - design.mean(0), full_matrices=False)
    basis, classes = left[:, sizes > 1e-5], classes - classes.mean(0)
    guess, (count, rank) = basis @ (basis.T @ classes), basis.shape
    missed = (classes - guess).square().sum() / classes.square().sum().clamp(min=1e-9)
    explained = (1 - missed * (count - 1) / max(count - 1 - rank, 1)).clamp(min=0)
    guess = _within_classes(guess, labels)
    variance = guess.square().sum() / count
    return torch.where(variance > 1e-10, guess * (explained / variance).sqrt(), 0)


def _cancellation(scores: Tensor, predictions: Tensor, unwanted: Tensor) -> Tensor:
    """(K, classes): how much of each prediction (N, K) to take from the scores, to part them from `unwanted` (N, J).

    It trades what remains of each unwanted column against the noise that this adds.
    """
    count = len(scores)
    spreads = predictions.std(0).clamp(min=1e-9)
    predictions, probes = predictions / spreads, unwanted.T / count
    reach, noise = probes @ predictions, predictions.T @ predictions / count
    cost = reach.T @ reach + (_NOISE_COST + 6 / count) * noise  # a small cohort's leak is itself mostly noise
    return torch.linalg.pinv(cost, rtol=1e-8, hermitian=True) @ reach.T @ probes @ scores / spreads[:, None]
