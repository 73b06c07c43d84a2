"""What MedIDL fits without gradients, on the training subjects alone."""

from collections.abc import Sequence
from typing import Any

import torch
from ignite.engine import Engine, Events
from monai.engines import PrepareBatch
from torch import Tensor
from tqdm import tqdm

from custom.data.datasets import Sample, SubjectDataset
from custom.data.samplers import Draw
from custom.networks.medidl.logistic import LogisticBaseline
from custom.networks.medidl.model import MedIDL

_BATCH = 8
_INNER_FOLDS = 8


class CondensedDataset(SubjectDataset):
    """Once `fit_medidl` has run a fixed encoder over its subjects, it gives their features from memory."""

    samples: list[Sample] | None = None

    def __getitem__(self, address: Any) -> Any:
        if self.samples is None:
            return super().__getitem__(address)
        return self.samples[address.item if isinstance(address, Draw) else address]


class PrepareCovariates(PrepareBatch):
    """Gives an engine the `image`, any `target`, and `covariate_values` as the network's second argument."""

    def __call__(self, batchdata: Any, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
        def move(key: str) -> Tensor:
            return batchdata[key].to(device, non_blocking=non_blocking, **kwargs)

        targets = {"target": move("target")} if "target" in batchdata else None
        return move("image"), targets, (move("covariate_values"),) if "covariate_values" in batchdata else (), {}


def _read(dataset: SubjectDataset) -> list[Sample]:
    """Samples whose images map the cache's files, so they take no memory of their own."""
    return [SubjectDataset.__getitem__(dataset, index) for index in range(len(dataset))]  # type: ignore[misc]


def _stack(samples: Sequence[Sample], key: str, device: torch.device) -> Tensor:
    return torch.stack([sample[key] for sample in samples]).to(device)


def _apply(module: Any, samples: Sequence[Sample], device: torch.device) -> Tensor:
    starts = tqdm(range(0, len(samples), _BATCH), "Encoding", unit="batch", leave=False, disable=None)
    return torch.cat([module(_stack(samples[start : start + _BATCH], "image", device)).flatten(1) for start in starts])


def _fit_inputs(network: Any, samples: Sequence[Sample]) -> torch.device:
    device = next(network.parameters()).device
    images = [sample["image"] for sample in samples]
    for module in network.modules():
        if hasattr(module, "fit_inputs"):
            module.fit_inputs(images)
    return device


def _fit_features(network: MedIDL, dataset: SubjectDataset, samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
    device = network.control_mean.device
    encoded = _apply(network.eval().encode, samples, device)
    patients = dict.fromkeys(s["patient"] for s in sorted(dataset.data, key=lambda s: (s["label"], s["patient"])))
    dealt = {patient: place % _INNER_FOLDS for place, patient in enumerate(patients)}
    folds = torch.tensor([dealt[subject["patient"]] for subject in dataset.data], device=device)
    covariates, labels = (_stack(samples, key, device) for key in ("covariate_values", "target"))
    return encoded, network.fit_features(encoded, covariates, labels, folds)


@torch.no_grad()
def fit_medidl(
    network: MedIDL, training: CondensedDataset, validation: CondensedDataset, control: str | None = None
) -> list[str]:
    """Fit the network's buffers on `training`. With a fixed encoder, condense both datasets. Returns warnings."""
    samples = _read(training)
    device = _fit_inputs(network, samples)
    healthy = [s["image"] for s, row in zip(samples, training.data, strict=True) if control in (None, row["label"])]
    network.control_mean.copy_(sum(healthy[1:], healthy[0]) / len(healthy))
    encoded, evidence = _fit_features(network, training, samples)
    if network.fixed:
        training.samples = _condensed(network, samples, encoded, evidence)
        if others := _read(validation):
            validation.samples = _condensed(network, others, _apply(network.encode, others, device))
    return _inseparable(network, _stack(samples, "covariate_values", device), _stack(samples, "target", device))


def _condensed(network: MedIDL, samples: list[Sample], encoded: Tensor, evidence: Tensor | None = None) -> list[Sample]:
    device, kept = encoded.device, ("subject", "target", "covariate_values")
    z = network.adjust(encoded, _stack(samples, "covariate_values", device))
    evidence = network.evidence(z) if evidence is None else evidence
    rows = torch.cat([z, evidence, _apply(network.original, samples, device)], dim=1).cpu()
    return [{key: sample[key] for key in kept} | {"image": row} for sample, row in zip(samples, rows, strict=True)]


def _inseparable(network: MedIDL, covariates: Tensor, labels: Tensor) -> list[str]:
    """A warning for each covariate that all but fixes the label."""
    classes = torch.nn.functional.one_hot(labels).double().cpu()
    classes -= classes.mean(0)
    blocks = network.design(covariates).double().cpu().split(network.design.widths, dim=1)
    return [
        f"Among the training subjects, {name} all but gives the label away, so no method can tell its effect from "
        "the disease's. The scores may measure either."
        for name, block in zip(network.design.names, blocks, strict=False)
        if (classes - block @ torch.linalg.pinv(block, rtol=1e-5) @ classes).square().sum()
        < 0.05 * classes.square().sum()
    ]


@torch.no_grad()
def fit_baseline(network: LogisticBaseline, training: SubjectDataset) -> None:
    """All the training that a `LogisticBaseline` gets."""
    samples = _read(training)
    device = _fit_inputs(network, samples)
    network.fit_features(_apply(network.encoder, samples, device), _stack(samples, "target", device))


class RefitErasure:
    """After each epoch, fits the erasure to a learned encoder's new features. List it before the validation."""

    def __init__(self, network: MedIDL, dataset: SubjectDataset) -> None:
        self.network, self.dataset = network, dataset

    def attach(self, engine: Engine) -> None:
        if not self.network.fixed and (len(self.network.eraser.basis) or self.network.harmoniser is not None):
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._refit)

    @torch.no_grad()
    def _refit(self) -> None:
        _fit_features(self.network, self.dataset, _read(self.dataset))
