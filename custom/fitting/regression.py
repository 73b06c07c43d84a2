"""Fitting MoViD's anatomy branch to a number."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from custom.data.datasets import SubjectDataset
from custom.fitting.choices import patient_numbers
from custom.fitting.discriminant import stand_ins
from custom.networks.cine.discriminant import FEWEST_PEOPLE
from custom.networks.cine.regression import SignRegression
from custom.targets import Target

_PENALTIES = (1, 4, 16, 64)  # each is divided by the number of subjects
_LEAST_SHARE = 0.25  # of the subjects must have a measurement
_LEAST_EXPLAINED = 0.1  # of the target's variance, on held-out patients
_FOLDS = 8


def fit_number_anatomy(network: Any, dataset: SubjectDataset, names: Sequence[str], target: Target) -> list[str]:
    """Fit the network's `SignRegression` to the measured `dataset`. Returns a warning if it explains too little."""
    if network.anatomy is None:
        return []
    samples: Any = (dataset[index] for index in range(len(dataset)))
    signs = torch.stack([sample["signs"] for sample in samples])
    values, model = target.fitted(dataset.data).encode(dataset.data), SignRegression(len(names))
    model.yields_to.copy_(stand_ins(names))
    network.crossed = fit_regression(model, signs, values, patient_numbers(dataset, values))
    network.anatomy.load_state_dict(model.state_dict())
    if network.crossed is None:
        return ["The images alone decide, since the hearts' measurements say too little of the target."]
    return []


def fit_regression(model: SignRegression, signs: Tensor, values: Tensor, patients: Tensor) -> Tensor | None:
    """Fit `model` to measurements (N, M) with NaN for gaps, and encoded `values` (N,).

    Returns the scores (N, 1) that held-out `patients` (N,) got. If those explain too little, it returns None, and the
    model stays silent.
    """
    people = (patients == patients.unique()[:, None]).float() @ signs.isfinite().float()
    usable = ((people > 0).sum(0) >= FEWEST_PEOPLE) & (signs.isfinite().float().mean(0) >= _LEAST_SHARE)
    signs, values = signs.where(usable, torch.nan), values - values.mean()
    crossed = torch.zeros(len(_PENALTIES), len(values))
    for held in (patients % _FOLDS == fold for fold in (patients % _FOLDS).unique()):
        for scores, penalty in zip(crossed, _PENALTIES, strict=True):
            _fit_gaussian(model, signs[~held], values[~held], penalty)
            scores[held] = torch.cat([model(rows)["logits"][:, 0] for rows in signs[held].split(256)])
    missed, best = (crossed - values).square().mean(1).min(0)
    _fit_gaussian(model, signs, values, _PENALTIES[best])
    if not missed < (1 - _LEAST_EXPLAINED) * values.square().mean():
        model.keep(torch.tensor([False]), torch.zeros_like(usable))
        return None
    model.explained = torch.cat([model(rows)["explained"] for rows in signs.split(256)]).median()
    model.missed = missed
    return crossed[best, :, None]


def _fit_gaussian(model: SignRegression, signs: Tensor, values: Tensor, penalty: float) -> None:
    counts, centre = signs.isfinite().sum(0), signs.nanmean(0)
    spread = (signs - centre).square().nanmean(0).sqrt()
    fitted = (counts >= 2) & (spread > 1e-4)
    scores = ((signs - centre) / spread).where(fitted, 0).nan_to_num().clamp(-4, 4) / counts.clamp(min=1).sqrt()
    links = scores.T @ (values - values.mean()) / len(values) ** 0.5
    # Often a few measurements hold all that there is to know, so those that go with the target are shrunk least.
    relevance = (links / links.abs().max().clamp(min=1e-6)) ** 4 + 1e-3
    model.covariance = scores.T @ scores + torch.diag(penalty / len(values) / relevance)
    model.centre, model.spread, model.means = centre, spread, links[None]
    model.ranges = (centre[:, None] + spread[:, None] * torch.tensor([-2, 2]))[None]
    model.keep(torch.tensor([True]), fitted)
