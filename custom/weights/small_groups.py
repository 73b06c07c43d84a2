"""Taking the statistics of under five people out of the anatomy branch of a MoViD of format 2."""

import torch
from torch import Tensor

from custom.networks.cine.discriminant import FEWEST_PEOPLE, Discriminant


def without_small_groups(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """The weights with no trace of a small class's measurements, nor of a measurement that few of a class have.

    The images alone then speak for a small class. Weights that hold no such statistic are returned as they are.
    """
    if "anatomy.means" not in state or not state["anatomy.means"].any(1).all():
        return state
    model = Discriminant(*state["anatomy.means"].shape[::-1])
    empty = {name: value.clone() for name, value in model.state_dict(prefix="anatomy.").items() if name in state}
    model.load_state_dict({key.removeprefix("anatomy."): state[key] for key in empty})
    if not len(counts := _counts(model)):
        return state | empty
    large = counts.amax(0) >= FEWEST_PEOPLE
    scarce = counts[(counts[:, large] < FEWEST_PEOPLE).any(1)]
    equations, sums = _identities(model)
    kept = model.fitted & ~((equations @ scarce.T - sums[..., None]).abs().amax(1) < 1e-2).any(1)
    if large.sum() < 2 or not kept.any():
        return state | empty
    if not large.all():  # the cohort's mean and spread, less the other classes', would give the small one's away
        low, high = model.ranges[large].unbind(2)
        means, within = (low + high) / 2, ((high - low) / 4).square().mean(0)
        model.centre, model.spread = means.mean(0), (within + means.var(0, correction=0)).sqrt()
        model.means[large] = (means - model.centre) / model.spread
        scales = (model.covariance.diag()[kept].mean() / model.covariance.diag()).sqrt()
        model.covariance *= scales.outer(scales)
    if not large.all() or (kept != model.fitted).any():
        model.keep(large, kept)
    return state | {name: value for name, value in model.state_dict(prefix="anatomy.").items() if name in state}


def _identities(model: Discriminant) -> tuple[Tensor, Tensor]:
    """Two linear equations (M, 2, classes) = (M, 2) that each measurement's counts of subjects must meet.

    They say that the standardised values have the mean 0 and the variance 1.
    """
    means, variances = model.means.double(), (model.ranges.double().diff()[..., 0] / 4 / model.spread).square()
    equations = torch.stack([means.T, (variances + means.square() - 1).T], dim=1)
    return equations, torch.stack([torch.zeros_like(means[0]), variances.sum(0) - 1], dim=1)


def _counts(model: Discriminant) -> Tensor:
    """Each class's number of subjects, which was not saved: a row for each series of measurements that gives it."""
    equations, sums = (part[model.fitted] for part in _identities(model))
    length, found = len(model.means) // 2 + 2, [torch.zeros(0, len(model.means)).double()]
    for start in range(len(sums) - length + 1):
        left, right = equations[start : start + length].flatten(0, 1), sums[start : start + length].flatten()
        counts = torch.linalg.pinv(left) @ right
        if counts.min() > 1.5 and (left @ counts - right).abs().max() < 2e-5 * counts.sum():
            found.append(counts.round()[None])
    return torch.cat(found)
