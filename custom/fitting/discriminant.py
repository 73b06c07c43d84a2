"""Fitting MoViD's anatomy branch to the training subjects' measurements."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from custom.data.datasets import SubjectDataset
from custom.heart.signs import list_signs
from custom.networks.cine.discriminant import Discriminant, read_signs
from custom.networks.cine.movid import MoViDNet

_PRIOR_SUBJECTS = 200  # correlations are shrunk as if this many more subjects had shown none
_LEAST_SHARE = 0.25  # of every class must have a measurement, and at least two subjects
_FOLDS = 8
_CONFIDENCES = torch.linspace(0.02, 1, 50)


def fit_anatomy(network: MoViDNet, dataset: SubjectDataset, views: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Fit the network's discriminant to the measured `dataset`. Returns a warning if it has nothing to go on."""
    if network.anatomy is None:
        return []
    listed = list_signs(views)
    samples: Any = (dataset[index] for index in range(len(dataset)))
    signs = torch.stack([read_signs(sample["image"][-1], len(listed)) for sample in samples])
    labels = torch.tensor([classes.index(subject["label"]) for subject in dataset.data])
    patients = {name: number for number, name in enumerate(dict.fromkeys(s["patient"] for s in dataset.data))}
    model = Discriminant(len(listed), len(classes))
    model.yields_to.copy_(torch.tensor([[sign.unless == other.name for other in listed] for sign in listed]))
    numbers = torch.tensor([patients[subject["patient"]] for subject in dataset.data])
    network.crossed = fit_discriminant(model, signs, labels, numbers)
    network.anatomy.load_state_dict(model.state_dict())
    if model.fitted.any():
        return []
    return ["Too few training hearts of some class could be measured, so the images alone decide. See anatomy.csv."]


def fit_discriminant(model: Discriminant, signs: Tensor, labels: Tensor, patients: Tensor) -> Tensor | None:
    """To measurements (N, M) with NaN for gaps, for equally likely classes.

    It is as confident as held-out `patients` (N,) bear out: hardly at all where the anatomy says nothing. Returns
    their logits (N, classes), or None where it says nothing.
    """
    logits = torch.zeros(len(labels), len(model.means))
    for fold in (patients % _FOLDS).unique():
        held = patients % _FOLDS == fold
        _fit_gaussians(model, signs[~held], labels[~held])
        logits[held] = torch.cat([model(rows)["logits"] for rows in signs[held].split(256)])
    fits = (_CONFIDENCES[:, None, None] * logits).log_softmax(dim=2)[:, torch.arange(len(labels)), labels]
    _fit_gaussians(model, signs, labels)
    confidence = _CONFIDENCES[(fits / labels.bincount()[labels]).sum(dim=1).argmax()]
    model.covariance /= confidence
    return confidence * logits if confidence > _CONFIDENCES[0] else None


def _fit_gaussians(model: Discriminant, signs: Tensor, labels: Tensor) -> None:
    classes = [signs[labels == label] for label in range(len(model.means))]
    counts = torch.stack([own.isfinite().sum(dim=0) for own in classes])
    needed = torch.tensor([[max(_LEAST_SHARE * len(own), 2)] for own in classes])
    centre, spread = _mean_and_sd(signs)
    fitted = (counts >= needed).all(dim=0) & (spread > 1e-4)
    means, deviations = map(torch.stack, zip(*map(_mean_and_sd, classes), strict=True))
    residuals = torch.where(fitted, (signs - means[labels]) / spread, 0).nan_to_num()
    residuals /= counts.sum(dim=0).clamp(min=1).sqrt()
    covariance = residuals.T @ residuals
    shrinkage = _PRIOR_SUBJECTS / (_PRIOR_SUBJECTS + len(labels))
    variance = covariance.trace() / fitted.sum().clamp(min=1)
    model.covariance.copy_((1 - shrinkage) * covariance + (shrinkage * variance + 1e-3) * torch.eye(len(fitted)))
    model.fitted.copy_(fitted)
    model.centre.copy_(torch.where(fitted, centre, 0))
    model.spread.copy_(torch.where(fitted, spread, 1))
    model.means.copy_(torch.where(fitted, (means - centre) / spread, 0))
    ranges = means[..., None] + deviations[..., None] * torch.tensor([-2, 2])
    model.ranges.copy_(torch.where(fitted[:, None], ranges, 0))


def _mean_and_sd(values: Tensor) -> tuple[Tensor, Tensor]:
    mean = values.nanmean(dim=0)
    return mean, ((values - mean).square().nansum(dim=0) / (values.isfinite().sum(dim=0) - 1).clamp(min=1)).sqrt()
