"""Fitting MoViD's anatomy branch to the training subjects' measurements."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from custom.data.datasets import SubjectDataset
from custom.heart.signs import describe_sign, sign_names
from custom.networks.cine.discriminant import FEWEST_PEOPLE, Discriminant
from custom.networks.cine.movid import MoViDNet

_PRIOR_SUBJECTS = 200  # correlations are shrunk as if this many more subjects had shown none
_LEAST_SHARE = 0.25  # of every class must have a measurement
_FOLDS = 8
_CONFIDENCES = torch.linspace(0.02, 1, 50)
# Where a stack's measures have failed, its slices may also lie at other levels than in the training hearts.
_PARTIAL_AT_MOST = 0.5


def fit_anatomy(network: MoViDNet, dataset: SubjectDataset, names: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Fit the network's discriminant to the measured `dataset`. Returns warnings of what it cannot describe."""
    if network.anatomy is None:
        return []
    samples: Any = (dataset[index] for index in range(len(dataset)))
    signs = torch.stack([sample["signs"] for sample in samples])
    labels = torch.tensor([classes.index(subject["label"]) for subject in dataset.data])
    patients = {name: number for number, name in enumerate(dict.fromkeys(s["patient"] for s in dataset.data))}
    model = unfitted(names, len(classes))
    numbers = torch.tensor([patients[subject["patient"]] for subject in dataset.data])
    network.crossed = fit_discriminant(model, signs, labels, numbers)
    network.anatomy.load_state_dict(model.state_dict())
    if not model.fitted.any():
        return [f"The images alone decide: too few training hearts could be measured. A class needs {FEWEST_PEOPLE}."]
    return [
        f"The class {name} has under {FEWEST_PEOPLE} training patients, so the bundle stores none of their "
        "measurements, and only the images speak for it."
        for name, means in zip(classes, model.means, strict=True)
        if not means.any()
    ]


def stand_ins(names: Sequence[str]) -> Tensor:
    """(M, M): whether the row's sign counts only where the column's is absent."""
    return torch.tensor([[describe_sign(name).unless == other for other in names] for name in names])


def unfitted(names: Sequence[str], classes: int) -> Discriminant:
    """A discriminant that knows which of these signs stand in for others, and which need the whole heart."""
    model, of_stack = Discriminant(len(names), classes), sign_names(views=())
    model.yields_to.copy_(stand_ins(names))
    model.whole.copy_(torch.tensor([name in of_stack for name in names]))
    return model


def fit_discriminant(model: Discriminant, signs: Tensor, labels: Tensor, patients: Tensor) -> Tensor | None:
    """Fit `model` to measurements (N, M) with NaN for gaps, for equally likely classes.

    It is as confident as held-out `patients` (N,) bear out, with all their measurements and with only their slices'.
    Returns their logits (N, classes), or None if the measurements say nothing about the class.
    """
    members = labels == torch.arange(len(model.means))[:, None]  # (classes, N)
    person = patients == patients.unique()[:, None]  # (people, N)
    described = torch.stack([person[:, rows].any(1).sum() for rows in members]) >= FEWEST_PEOPLE
    if described.sum() < 2:
        return None
    usable, measured = torch.ones_like(model.fitted), signs.isfinite().float()
    for rows in members[described]:
        people = (person[:, rows].float() @ measured[rows] > 0).sum(0)
        usable &= (people >= FEWEST_PEOPLE) & (measured[rows].mean(0) >= _LEAST_SHARE)
    used = described[labels]  # no statistic, not even the cohort's mean, may rest on the others
    signs, whole = signs.where(usable, torch.nan), model.whole & usable
    logits = torch.zeros(2, len(labels), len(described))  # as measured, and as if the whole heart's measures had failed
    for fold in (patients % _FOLDS).unique():
        held = patients % _FOLDS == fold
        _fit_gaussians(model, signs[used & ~held], labels[used & ~held], described)
        for found, given in zip(logits, (signs[held], signs[held].where(~whole, torch.nan)), strict=True):
            found[held] = torch.cat([model(rows)["logits"] for rows in given.split(256)])
    model.whole = whole
    _fit_gaussians(model, signs[used], labels[used], described)
    confidence, in_part = (_confidence(found[used].where(described, -torch.inf), labels[used]) for found in logits)
    model.covariance /= confidence
    if model.whole.any():
        model.partial = (in_part / confidence).clamp(max=_PARTIAL_AT_MOST)
    sureness = torch.where((signs.isfinite() & model.whole).any(1, keepdim=True), 1, model.partial)
    return model.completed(confidence * sureness * logits[0]) if confidence > _CONFIDENCES[0] else None


def _confidence(logits: Tensor, labels: Tensor) -> Tensor:
    """The factor with which held-out `logits` (N, classes) are the best probabilities for equally likely classes."""
    fits = (_CONFIDENCES[:, None, None] * logits).log_softmax(dim=2)[:, torch.arange(len(labels)), labels]
    return _CONFIDENCES[(fits / labels.bincount()[labels]).sum(dim=1).argmax()]


def _fit_gaussians(model: Discriminant, signs: Tensor, labels: Tensor, described: Tensor) -> None:
    classes = [signs[labels == label] for label in range(len(described))]
    counts = torch.stack([rows.isfinite().sum(dim=0) for rows in classes])
    centre, spread = _mean_and_sd(signs)
    fitted = (counts[described] >= 2).all(dim=0) & (spread > 1e-4)
    means, deviations = map(torch.stack, zip(*map(_mean_and_sd, classes), strict=True))
    residuals = torch.where(fitted, (signs - means[labels]) / spread, 0).nan_to_num()
    residuals /= counts.sum(dim=0).clamp(min=1).sqrt()
    covariance = residuals.T @ residuals
    shrinkage = _PRIOR_SUBJECTS / (_PRIOR_SUBJECTS + len(labels))
    variance = covariance.trace() / fitted.sum().clamp(min=1)
    model.covariance = (1 - shrinkage) * covariance + (shrinkage * variance + 1e-3) * torch.eye(len(fitted))
    model.centre, model.spread, model.means = centre, spread, (means - centre) / spread
    model.ranges = means[..., None] + deviations[..., None] * torch.tensor([-2, 2])
    model.shares = counts / labels.bincount(minlength=len(described))[:, None].clamp(min=1)
    model.keep(described, fitted)


def _mean_and_sd(values: Tensor) -> tuple[Tensor, Tensor]:
    mean = values.nanmean(dim=0)
    return mean, ((values - mean).square().nansum(dim=0) / (values.isfinite().sum(dim=0) - 1).clamp(min=1)).sqrt()
