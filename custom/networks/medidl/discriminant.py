"""MedIDL's linear path: a ridge regression that learns only what the covariates do not tell of the outcome."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.networks.medidl.erasure import covariate_directions, residuals, span

_SHORTCUT_COST = 450  # of what is left of a shortcut, in noise costs
_LEAK_MARGIN = 3  # how far a leak must exceed chance before it is cancelled
_STEPS = 60


class RidgeDiscriminant(nn.Module):
    """Reduces features (B, `width`) to `outputs` scores by ridge regression, and erases covariates in three steps.

    1. The covariates are unpenalised regressors beside the features, so the weights gain nothing by reading them.
    2. The features are projected off the covariates' directions, which would add noise to a new subject's scores.
    3. A disease may still move the features as a covariate does. So the scores are cross-fitted, and what they share
       with the covariates at equal outcomes is cancelled by subtracting the covariates' own ridge predictions.

    Time and memory grow in step with the subjects.

    Args:
        noise_cost: of the noise that cancelling adds, against what is left of a covariate that is no shortcut.
        sharpen: for graphs, improves the weights (width, outputs). Then what `steer` needs is stored too.
    """

    mean: Tensor
    weight: Tensor
    cancelled: Tensor
    directions: Tensor

    def __init__(
        self, width: int, outputs: int, penalty: float, noise_cost: float = 0.02, sharpen: Callable | None = None
    ) -> None:
        super().__init__()
        self.penalty, self.noise_cost, self.sharpen = penalty, noise_cost, sharpen
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("weight", torch.zeros(width, outputs))
        self.register_buffer("cancelled", torch.zeros(width, outputs), persistent=sharpen is not None)
        self.register_buffer("directions", torch.zeros(outputs, width), persistent=sharpen is not None)

    def fit_features(
        self, features: Tensor, design: Tensor, widths: list[int], outcomes: Tensor, folds: Tensor
    ) -> Tensor:
        """Returns the cross-fitted scores (N, outputs), which are as good as a new subject's.

        Args:
            features: (N, width).
            design: the covariates (N, K), with `widths` columns for each.
            outcomes: (N, outputs): one-hot classes, or a number.
            folds: each subject's inner fold (N,).
        """
        outputs, outcomes = self.weight.shape[1], outcomes.double()
        self.mean.copy_(features.mean(0))
        covariates = functional.normalize(_at_equal(outcomes, design), dim=0) * len(design) ** 0.5
        crossed = self.cross_fit(features, design, outcomes, folds, covariates)

        mixture = torch.eye(outputs).to(crossed)
        if widths:
            # Each covariate counts once, whatever its number of levels.
            unwanted = [block / block.shape[1] ** 0.5 for block in covariates.split(widths, dim=1)]
            unwanted.append((_SHORTCUT_COST * self.noise_cost) ** 0.5 * _shortcut(design, outcomes))
            scores = _at_equal(outcomes, crossed[:, :outputs])
            mixture = torch.cat([mixture, -_cancellation(scores, crossed[:, outputs:], unwanted, self.noise_cost)])
        mixture /= (crossed @ mixture).std().clamp(min=1e-6)
        weights = self.solve(features, design, outcomes, torch.ones_like(folds).bool(), covariates).double()
        self.weight.copy_(weights @ mixture)
        self.cancelled.copy_(weights[:, outputs:] @ mixture[outputs:])
        self.directions.copy_(torch.linalg.pinv(weights[:, :outputs] @ mixture[:outputs], rtol=1e-2))
        return (crossed @ mixture).to(features)

    def cross_fit(
        self, features: Tensor, design: Tensor, outcomes: Tensor, folds: Tensor, others: Tensor | None = None
    ) -> Tensor:
        """(N, outputs + J): each subject's centred scores from the weights that `solve` finds without its fold."""
        crossed = torch.zeros_like(outcomes if others is None else torch.cat([outcomes, others], dim=1)).double()
        for held in (folds == fold for fold in folds.unique() if (folds != fold).any()):
            predicted = (features @ self.solve(features, design, outcomes, ~held, others)).double()
            crossed[held] = predicted[held] - predicted[~held].mean(0)
        return crossed

    def solve(
        self, features: Tensor, design: Tensor, outcomes: Tensor, used: Tensor, others: Tensor | None = None
    ) -> Tensor:
        """(width, outputs + J), from the `used` subjects: the outcomes' weights after steps 1 and 2, and plain ridge
        weights for any `others` (N, J)."""
        outputs, members = outcomes.shape[1], used[:, None].to(features)
        targets = members * (outcomes if others is None else torch.cat([outcomes, others], dim=1)).to(features)
        targets[used, :outputs] = residuals(outcomes[used], design[used]).to(features)
        held_equal = span(members * functional.pad(design, (1, 0), value=1.0)).to(features)
        basis = covariate_directions(features, design, outcomes, used)

        def adjusted(values: Tensor) -> Tensor:
            values = members * (values - (members * values).sum(0) / members.sum())
            values[:, :outputs] -= held_equal @ (held_equal.T @ values[:, :outputs])
            return values

        def weights(coefficients: Tensor) -> Tensor:
            found = (adjusted(coefficients).T.contiguous() @ features).T
            found[:, :outputs] -= basis.T @ (basis @ found[:, :outputs])
            return found

        def multiply(coefficients: Tensor) -> Tensor:
            return adjusted((weights(coefficients).T @ features.T).T) + self.penalty * coefficients

        tolerance = 1e-5 if self.sharpen is None else 1e-3  # sharpening changes more than that
        found = weights(_conjugate(multiply, adjusted(targets), tolerance))
        if self.sharpen is not None:
            sharp = self.sharpen(found[:, :outputs])
            found[:, :outputs] = sharp - basis.T @ (basis @ sharp)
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


def _at_equal(outcomes: Tensor, values: Tensor) -> Tensor:
    """How `values` (N, J) differ at equal outcomes. They may follow a number along a curve, which is no leak."""
    curves = [outcomes**2, outcomes**3] if outcomes.shape[1] == 1 else []
    return residuals(values, torch.cat([outcomes, *curves], dim=1))


def _shortcut(design: Tensor, outcomes: Tensor) -> Tensor:
    """(N, outputs): the covariates' guess at the outcome, at equal outcomes. Its variance is that guess's R²."""
    centred, missed = outcomes - outcomes.mean(0), residuals(outcomes, design)
    count, rank = span(design - design.mean(0)).shape
    unexplained = missed.square().sum() / centred.square().sum().clamp(min=1e-9)
    explained = (1 - unexplained * (count - 1) / max(count - 1 - rank, 1)).clamp(min=0)
    guess = _at_equal(outcomes, centred - missed)
    variance = guess.square().sum() / count
    return torch.where(variance > 1e-10, guess * (explained / variance).sqrt(), 0)


def _leak(scores: Tensor, columns: Tensor) -> Tensor:
    """(J, outputs): the scores' covariance with a covariate's `columns` (N, J), or 0 if chance could give it.

    Cancelling a leak that is only chance would put a real one in.
    """
    count, rank = span(columns).shape
    leak = columns.T @ scores / count
    by_chance = columns.square().sum() * scores.square().sum() / count**3
    margin = 1 + _LEAK_MARGIN / max(rank, 1) ** 0.5
    return leak * (1 - (margin * by_chance / leak.square().sum().clamp(min=1e-30)) ** 2).clamp(min=0)


def _cancellation(scores: Tensor, predictions: Tensor, unwanted: list[Tensor], noise_cost: float) -> Tensor:
    """(K, outputs): how much of each prediction (N, K) to take from the scores, to part them from each of `unwanted`.

    It trades what remains of the leaks against the noise that this adds.
    """
    count, leaks = len(scores), torch.cat([_leak(scores, columns) for columns in unwanted])
    spreads = predictions.std(0).clamp(min=1e-9)
    predictions = predictions / spreads
    reach, noise = torch.cat(unwanted, dim=1).T @ predictions / count, predictions.T @ predictions / count
    cost = reach.T @ reach + (noise_cost + 6 / count) * noise
    return torch.linalg.pinv(cost, rtol=1e-8, hermitian=True) @ reach.T @ leaks / spreads[:, None]
