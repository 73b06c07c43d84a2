"""Fitting MoViD's anatomy head once the outliner is trained."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import log_softmax
from sklearn.covariance import shrunk_covariance

from custom.data.datasets import SubjectDataset
from custom.data.subject import Subject
from custom.data.views import has_outlines
from custom.errors import InputError
from custom.networks.cine.movid import MoViD

_SHRINKAGE = 0.3
_FOLDS = 8
_CONFIDENCES = np.linspace(0, 1, 21)[1:]


def use_anatomy(setting: Any, subjects: Sequence[Subject]) -> bool:
    """What the setting `anatomy` comes to for these training subjects; None means wherever there are masks."""
    if setting not in (None, True, False):
        raise InputError(f"anatomy is {setting!r}: set it to true or false, or leave it out.")
    if setting and not has_outlines(subjects):
        raise InputError("anatomy is true, but no training subject has a mask. Add a mask column, or leave it out.")
    return has_outlines(subjects) if setting is None else bool(setting)


@torch.no_grad()
def fit_anatomy(network: MoViD, dataset: SubjectDataset, class_names: Sequence[str]) -> None:
    """Measure every training subject with the outliner, masked or not, and store a linear discriminant of them."""
    anatomy = network.anatomy
    if anatomy is None:
        return
    network.eval()
    measured = torch.full((len(dataset), *anatomy.centre.shape), torch.nan, device=anatomy.centre.device)
    outlined = torch.zeros_like(anatomy.fitted)
    for index in range(len(dataset)):
        sample = dataset.prepared(index)
        image = sample["image"].to(measured.device)
        present = network.present(image[None])[0]
        measured[index, present] = anatomy.measure(anatomy.outline(image[present]))
        outlined |= outlined.new_tensor([len(frames) > 0 for frames in sample["_outlined"]])
    measured[:, ~outlined] = torch.nan
    centre = measured.nanmean(dim=0)
    anatomy.centre.copy_(centre.nan_to_num())
    anatomy.spread.copy_((measured - centre).square().nanmean(dim=0).sqrt().nan_to_num().clamp(min=1e-3))

    features = anatomy.standardise(measured).nanmean(dim=1).double().cpu().numpy()
    labels = np.array([class_names.index(subject["label"]) for subject in dataset.data])
    patients = np.array([subject["patient"] for subject in dataset.data])
    known = ~np.isnan(features[:, 0])
    if len(set(labels[known])) < len(class_names):  # a class that was never measured could never be predicted
        return
    weight, bias = _tempered_discriminant(features[known], labels[known], patients[known])
    anatomy.weight.copy_(torch.from_numpy(weight))
    anatomy.bias.copy_(torch.from_numpy(bias))
    anatomy.fitted.copy_(outlined)


def _discriminant(features: np.ndarray, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Weights (K, M) and biases (K,) for equally likely classes, as the balanced sampler makes them for the encoder."""
    members = np.eye(classes)[labels]
    means = members.T @ features / members.sum(axis=0).clip(min=1)[:, None]
    residuals = features - means[labels]
    covariance = shrunk_covariance(residuals.T @ residuals / len(labels), _SHRINKAGE) + 1e-3 * np.eye(means.shape[1])
    weight = np.linalg.solve(covariance, means.T).T
    return weight, -(weight * means).sum(axis=1) / 2


def _tempered_discriminant(features: np.ndarray, labels: np.ndarray, patients: np.ndarray) -> tuple[np.ndarray, ...]:
    """Scaled to the confidence that held-out training patients bear out: near zero where areas say nothing."""
    counts = np.bincount(labels)
    folds = np.unique(patients, return_inverse=True)[1] % _FOLDS
    logits = np.zeros((len(labels), len(counts)))
    for fold in np.unique(folds):
        weight, bias = _discriminant(features[folds != fold], labels[folds != fold], len(counts))
        logits[folds == fold] = features[folds == fold] @ weight.T + bias
    fits = log_softmax(_CONFIDENCES[:, None, None] * logits, axis=2)[:, np.arange(len(labels)), labels]
    confidence = _CONFIDENCES[(fits / counts[labels]).sum(axis=1).argmax()]
    return tuple(confidence * part for part in _discriminant(features, labels, len(counts)))
