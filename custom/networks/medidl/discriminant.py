"""MedIDL's linear path: a ridge regression from whose class scores the covariates are cancelled."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.networks.medidl.erasure import covariate_directions, within_classes

_SHORTCUT_COST = 450  # of what is left of a shortcut, in noise costs
_STEPS = 60


class RidgeDiscriminant(nn.Module):
    """Reduces features (B, `width`) to a score for each class, by ridge regression, and erases covariates twice.

    The projection alone leaves much of a weak covariate such as sex, since its direction is then mostly noise. So the
    scores are also cross-fitted, and what they still share with the covariates within a class is cancelled by
    subtracting the covariates' own ridge predictions. Time and memory grow in step with the subjects.

    Args:
        noise_cost: of the noise that cancelling adds, against what is left of a covariate that is no shortcut.
        sharpen: for graphs, improves the classes' weights (width, classes). Then what `steer` needs is stored too.
    """

    mean: Tensor
    weight: Tensor
    cancelled: Tensor
    directions: Tensor

    def __init__(
        self, width: int, classes: int, penalty: float, noise_cost: float = 0.02, sharpen: Callable | None = None
    ) -> None:
        super().__init__()
        self.penalty, self.noise_cost, self.sharpen = penalty, noise_cost, sharpen
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("weight", torch.zeros(width, classes))
        self.register_buffer("cancelled", torch.zeros(width, classes), persistent=sharpen is not None)
        self.register_buffer("directions", torch.zeros(classes, width), persistent=sharpen is not None)

    def fit_features(
        self, features: Tensor, design: Tensor, widths: list[int], labels: Tensor, folds: Tensor
    ) -> Tensor:
        """Fit on (N, width), a design matrix (N, K) with `widths` columns a covariate, classes (N,) and folds (N,).

        Returns the cross-fitted scores. A head that learns from those meets the same in new subjects, so its
        probabilities are not too sure.
        """
        classes = self.weight.shape[1]
        self.mean.copy_(features.mean(0))
        covariates = within_classes(design, labels)
        spreads = covariates.square().mean(0).sqrt()
        covariates = torch.where(spreads > 1e-6, covariates / spreads, 0)

        crossed = covariates.new_zeros(len(features), classes + design.shape[1])
        for held in (folds == fold for fold in folds.unique() if (folds != fold).any()):
            predicted = (features @ self._solve(features, covariates, labels, ~held)).double()
            crossed[held] = predicted[held] - predicted[~held].mean(0)

        mixture = torch.eye(classes).to(crossed)
        if widths:
            # Each covariate counts once, whatever its number of levels.
            shares = torch.cat([crossed.new_full((width,), 1 / width) for width in widths]).sqrt()
            shortcut = (_SHORTCUT_COST * self.noise_cost) ** 0.5 * _shortcut(design, labels)
            unwanted = torch.cat([covariates * shares, shortcut], dim=1)
            amounts = _cancellation(crossed[:, :classes], crossed[:, classes:], unwanted, self.noise_cost)
            mixture = torch.cat([mixture, -amounts])
        mixture /= (crossed @ mixture).std().clamp(min=1e-6)
        weights = self._solve(features, covariates, labels, torch.ones_like(labels, dtype=torch.bool)).double()
        self.weight.copy_(weights @ mixture)
        self.cancelled.copy_(weights[:, classes:] @ mixture[classes:])
        self.directions.copy_(torch.linalg.pinv(weights[:, :classes] @ mixture[:classes], rtol=1e-2))
        return (crossed @ mixture).to(features)

    def _solve(self, features: Tensor, covariates: Tensor, labels: Tensor, used: Tensor) -> Tensor:
        """(width, classes + K): ridge weights for the classes after the projection, and for the covariates."""
        classes, members = self.weight.shape[1], used[:, None].to(features)
        basis = covariate_directions(features, covariates, labels, used)

        def centred(values: Tensor) -> Tensor:
            return members * (values - (members * values).sum(0) / members.sum())

        def weights(coefficients: Tensor) -> Tensor:
            found = (centred(coefficients).T.contiguous() @ features).T
            found[:, :classes] -= basis.T @ (basis @ found[:, :classes])
            return found

        def multiply(coefficients: Tensor) -> Tensor:
            return centred((weights(coefficients).T @ features.T).T) + self.penalty * coefficients

        targets = torch.cat([functional.one_hot(labels, classes), covariates], dim=1).to(features)
        tolerance = 1e-5 if self.sharpen is None else 1e-3  # sharpening changes more than that
        found = weights(_conjugate(multiply, centred(targets), tolerance))
        if self.sharpen is not None:
            sharp = self.sharpen(found[:, :classes])
            found[:, :classes] = sharp - basis.T @ (basis @ sharp)
        return found

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) @ self.weight

    def steer(self, features: Tensor) -> Tensor:
        """(B, width): the change of the projected features that cancels in them what was cancelled in the scores.

        A learned encoder cannot be cross-fitted, but it leans on much the same directions, and so inherits the mend.
        """
        return (features - self.mean) @ self.cancelled @ self.directions


def _conjugate(multiply: Callable[[Tensor], Tensor], targets: Tensor, tolerance: float) -> Tensor:
    """Solves `multiply(x) = targets` (N, J) by conjugate gradients, each column for itself."""
    solution, rest, direction = torch.zeros_like(targets), targets, targets
    error = targets.square().sum(0)
    enough = tolerance**2 * error
    for _ in range(_STEPS):
        if not (active := error > enough).any():
            break
        moved = multiply(direction)
        step = torch.where(active, error / (direction * moved).sum(0), 0)
        solution, rest, before = solution + step * direction, rest - step * moved, error
        error = rest.square().sum(0)
        direction = rest + torch.where(active, error / before, 0) * direction
    return solution


def _shortcut(design: Tensor, labels: Tensor) -> Tensor:
    """(N, classes): the covariates' guess at the label, within classes. Its variance is that guess's adjusted R²."""
    design, classes = design.double(), functional.one_hot(labels).double()
    left, sizes, _ = torch.linalg.svd(design - design.mean(0), full_matrices=False)
    basis, classes = left[:, sizes > 1e-5], classes - classes.mean(0)
    guess, (count, rank) = basis @ (basis.T @ classes), basis.shape
    missed = (classes - guess).square().sum() / classes.square().sum().clamp(min=1e-9)
    explained = (1 - missed * (count - 1) / max(count - 1 - rank, 1)).clamp(min=0)
    guess = within_classes(guess, labels)
    variance = guess.square().sum() / count
    return torch.where(variance > 1e-10, guess * (explained / variance).sqrt(), 0)


def _cancellation(scores: Tensor, predictions: Tensor, unwanted: Tensor, noise_cost: float) -> Tensor:
    """(K, classes): how much of each prediction (N, K) to take from the scores, to part them from `unwanted` (N, J).

    It trades what remains of each unwanted column against the noise that this adds.
    """
    count = len(scores)
    spreads = predictions.std(0).clamp(min=1e-9)
    predictions, probes = predictions / spreads, unwanted.T / count
    reach, noise = probes @ predictions, predictions.T @ predictions / count
    cost = reach.T @ reach + (noise_cost + 6 / count) * noise  # a small cohort's leak is itself mostly noise
    return torch.linalg.pinv(cost, rtol=1e-8, hermitian=True) @ reach.T @ probes @ scores / spreads[:, None]
