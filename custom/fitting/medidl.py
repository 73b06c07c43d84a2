"""What MedIDL fits without gradients, on the training subjects alone."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.engines import PrepareBatch
from torch import Tensor
from tqdm import tqdm

from custom.data.cache import SampleCache
from custom.data.datasets import SubjectDataset
from custom.data.samplers import Draw
from custom.fitting.choices import SHRINKAGES, VoteTrials, linear_merit, patient_numbers
from custom.metrics.calibration import fit_scale_and_bias
from custom.networks.medidl.logistic import LogisticBaseline
from custom.networks.medidl.model import MedIDL, outcomes_of
from custom.networks.medidl.paths import FEWEST
from custom.transforms.processing import processed_copies

_BATCH, _PROCESSED = 8, 24
_DESCRIBED, _DESCRIBED_VALUES = 400, 50_000_000
_KNOWN = ("target", "covariate_values")


class CondensedDataset(SubjectDataset):
    """Once `fit_medidl` has run a fixed encoder over its subjects, it gives their features from memory."""

    condensed: dict[str, Tensor] | None = None

    def __getitem__(self, address: Any) -> Any:
        if self.condensed is None:
            return super().__getitem__(address)
        index, found = address.item if isinstance(address, Draw) else address, self.condensed
        image = torch.cat([found[key][index] for key in ("z", "evidence", "original")]).cpu()
        return {"subject": self.data[index]["subject"], "image": image} | {k: found[k][index].cpu() for k in _KNOWN}


class PrepareCovariates(PrepareBatch):
    """Gives an engine the `image`, any `target`, and `covariate_values` as the network's second argument."""

    def __call__(self, batchdata: Any, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
        def move(key: str) -> Tensor:
            return batchdata[key].to(device, non_blocking=non_blocking, **kwargs)

        targets = {"target": move("target")} if "target" in batchdata else None
        return move("image"), targets, (move("covariate_values"),) if "covariate_values" in batchdata else (), {}


class _Images(Sequence[Tensor]):
    """A dataset's images as they were prepared, read when they are asked for."""

    def __init__(self, dataset: SubjectDataset) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        found = range(len(self))[index]
        return [self[one] for one in found] if isinstance(found, range) else self.dataset.prepared(found)["image"]


def _encode(dataset: SubjectDataset, device: torch.device, **modules: Any) -> dict[str, Tensor]:
    """The subjects' `target` and `covariate_values`, and what each of the `modules` makes of their images."""
    found: dict[str, Tensor] = {}
    for start in tqdm(range(0, len(dataset), _BATCH), "Encoding", unit="batch", leave=False, disable=None):
        samples: Any = [SubjectDataset.__getitem__(dataset, k) for k in range(len(dataset))[start : start + _BATCH]]
        batch = {key: torch.stack([sample[key] for sample in samples]).to(device) for key in ("image", *_KNOWN)}
        images = batch.pop("image")
        for name, rows in (batch | {name: module(images).flatten(1) for name, module in modules.items()}).items():
            if not start:
                found[name] = rows.new_empty(len(dataset), *rows.shape[1:])
            found[name][start : start + _BATCH] = rows
    return found


def _fit_inputs(network: Any, dataset: SubjectDataset) -> torch.device:
    for module in network.modules():
        if hasattr(module, "fit_inputs"):
            module.fit_inputs(_Images(dataset))
    return next(network.parameters()).device


def _remembering(network: MedIDL, dataset: SubjectDataset) -> Callable[[Tensor], Tensor]:
    """The network's `encode`. A pretrained encoder is slow and the same in every fold, so its output is cached."""
    if dataset.cache is None or not hasattr(network.encoder, "repository"):
        return network.encode
    cache = SampleCache(dataset.cache.root, network.encoder)

    def encode(image: Tensor) -> Tensor:
        digest = hashlib.sha256(image.cpu().numpy().tobytes()).hexdigest()
        return cache.fetch({"pixels": digest}, lambda: {"features": network.encode(image[None]).cpu()})["features"]

    return lambda images: torch.cat([encode(image) for image in images]).to(images.device)


def _processing_effects(network: MedIDL, dataset: SubjectDataset, encode: Callable) -> Tensor | None:
    """(J, width): how each kind of processing moves a pretrained encoder's features, on average."""
    if not hasattr(network.encoder, "repository"):
        return None
    # In an order that does not depend on the fold, so that most of the copies are in the cache.
    names = [hashlib.sha256(subject["subject"].encode()).digest() for subject in dataset.data]
    images = [_Images(dataset)[index].to(network.control_mean) for index in np.argsort(names)[:_PROCESSED]]
    return torch.stack([encode(processed_copies(image)) - encode(image[None]) for image in images]).mean(0)


def _fit_features(network: MedIDL, dataset: SubjectDataset, **modules: Any) -> dict[str, Tensor]:
    device, encode = network.control_mean.device, _remembering(network.eval(), dataset)
    found = _encode(dataset, device, z=encode, **modules)
    found["patient"] = patient_numbers(dataset, found["target"])
    known = found["z"], found["covariate_values"], found["target"], found["patient"]
    found["evidence"] = network.fit_features(*known, ignored=_processing_effects(network, dataset, encode))
    return found


def _fit_familiarity(network: MedIDL, dataset: SubjectDataset) -> None:
    """On one scan of each patient, and at most `_DESCRIBED`, fewer if they are large."""
    if (familiarity := network.familiarity) is None:
        return
    scans = sorted({subject["patient"]: index for index, subject in enumerate(dataset.data)}.items())
    size = network.control_mean.numel() if familiarity.of_graphs else network.encoder.width
    drawn = np.random.default_rng(0).permutation(len(scans))[: np.clip(_DESCRIBED_VALUES // size, 50, _DESCRIBED)]
    images, read = _Images(dataset), torch.nn.Identity() if familiarity.of_graphs else _remembering(network, dataset)
    familiarity.fit(torch.cat([read(images[scans[k][1]][None].to(network.control_mean)) for k in drawn]))


def _choose_shrinkage(network: MedIDL, dataset: SubjectDataset) -> None:
    merits = []
    for shrinkage in SHRINKAGES:
        network.encoder.shrinkage.fill_(shrinkage)
        device = _fit_inputs(network, dataset)
        found = _encode(dataset, device, z=network.encode)
        patients = patient_numbers(dataset, found["target"])
        merits.append(linear_merit(network, found["z"], found["covariate_values"], found["target"], patients))
    network.encoder.shrinkage.fill_(SHRINKAGES[int(np.argmax(merits))])


def _fit_control_mean(network: MedIDL, dataset: SubjectDataset, control: str | None) -> None:
    """Few controls' mean would show them, and beside the mean of all, so would few patients'. Then all are averaged."""
    healthy = [control is not None and subject.get("label") == control for subject in dataset.data]
    groups = [{s["patient"] for s, well in zip(dataset.data, healthy, strict=True) if well == kind} for kind in (0, 1)]
    chosen = [index for index, well in enumerate(healthy) if well or min(map(len, groups)) < FEWEST]
    images = _Images(dataset)
    network.control_mean.zero_()
    for index in chosen if len(groups[0] | groups[1]) >= FEWEST else ():
        network.control_mean += images[index].to(network.control_mean) / len(chosen)


@torch.no_grad()
def fit_medidl(
    network: MedIDL,
    training: CondensedDataset,
    validation: CondensedDataset,
    control: str | None = None,
    trials: VoteTrials | None = None,
) -> list[str]:
    """Fit the network's buffers on `training`. With a fixed encoder, condense both datasets. Returns warnings.

    A vote that is left to training is chosen by the `trials`.
    """
    if getattr(network.encoder, "chooses", False) and network.discriminant is not None:
        _choose_shrinkage(network, training)
    device, condensed = _fit_inputs(network, training), {"original": network.original} if network.fixed else {}
    _fit_control_mean(network, training, control)
    found = _fit_features(network, training, **condensed)
    _fit_familiarity(network, training)
    if trials is not None and network.vote is not None and network.vote.chooses:
        trials.choose(network, found["z"], found["covariate_values"], found["target"], found["patient"])
    if network.graph_encoder is not None and network.discriminant is not None:
        network.graph_encoder.start_from(network.discriminant.weight)
    if network.vote is not None and network.crossed is not None and network.classes > 1:
        labels = found["target"].cpu().numpy()
        scale, bias = fit_scale_and_bias(network.crossed.cpu().numpy(), labels, np.bincount(labels) / len(labels))
        network.vote.scale.fill_(scale)
        network.vote.bias.copy_(torch.from_numpy(bias))
    if network.fixed:
        training.condensed = found
    if network.fixed and len(validation):
        others = validation.condensed = _encode(validation, device, z=_remembering(network, validation), **condensed)
        others["z"] = network.adjust(others["z"], others["covariate_values"])
        others["evidence"] = network.evidence(others["z"])
    return _inseparable(network, found["covariate_values"], found["target"]) + (
        _too_few(training) if network.classes > 1 else []
    )


def _too_few(dataset: SubjectDataset) -> list[str]:
    counts = Counter(label for label, _ in {(subject["label"], subject["patient"]) for subject in dataset.data})
    return [
        f"Training had fewer than {FEWEST} patients of the class {label!r}, so the weights come close to their data. "
        "Share this bundle only where their scans may go."
        for label, count in sorted(counts.items())
        if count < FEWEST
    ]


def _inseparable(network: MedIDL, covariates: Tensor, labels: Tensor) -> list[str]:
    """A warning for each covariate that all but fixes the label."""
    classes = outcomes_of(labels, network.classes).double().cpu()
    classes = classes - classes.mean(0)
    blocks = network.design(covariates).double().cpu().split(network.design.widths, dim=1)
    return [
        f"Among the training subjects, {name} all but gives the {'label' if network.classes > 1 else 'target'} away, "
        "so no method can tell their effects apart. "
        + ("Erasing it leaves little to learn." if network.erasure else "The scores may measure either.")
        for name, block in zip(network.design.names, blocks, strict=False)
        if (classes - block @ torch.linalg.pinv(block, rtol=1e-5) @ classes).square().sum()
        < 0.05 * classes.square().sum()
    ]


@torch.no_grad()
def fit_baseline(network: LogisticBaseline, training: SubjectDataset) -> None:
    """All the training that a `LogisticBaseline` gets."""
    found = _encode(training, _fit_inputs(network, training), z=network.encoder)
    network.fit_features(found["z"], found["target"])


class RefitErasure:
    """After each epoch, fits the erasure to a learned encoder's new features. List it before the validation."""

    def __init__(self, network: MedIDL, dataset: SubjectDataset) -> None:
        self.network, self.dataset = network, dataset

    def attach(self, engine: Engine) -> None:
        if not self.network.fixed and (len(self.network.eraser.basis) or self.network.harmoniser is not None):
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._refit)

    @torch.no_grad()
    def _refit(self) -> None:
        _fit_features(self.network, self.dataset)
