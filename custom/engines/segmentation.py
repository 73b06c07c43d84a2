"""What a segmenter's trainer and evaluators need beyond the shared parts."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from monai.networks import eval_mode
from torch import Tensor, nn

from custom.data.datasets import SubjectDataset
from custom.data.outlines import LONG_AXIS, slices_last
from custom.data.samplers import Draw, EpochSampler
from custom.engines.batches import PrepareTargets
from custom.engines.precision import LARGE_NETWORK, AutocastInferer
from custom.engines.validation import SubjectMetric
from custom.heart.outlining.locating import Outliner
from custom.heart.outlining.upright import outline_long_axis
from custom.heart.structures import LONG_AXES
from custom.metrics.overlap import dice, present_structures
from custom.networks.ensemble import Ensemble
from custom.runs.predictors import sources_of
from custom.weights.long_axes import long_axis_network


class HeartInferer(Outliner):
    """An `Outliner` whose network runs at a `precision`, which with `large` is as for `AutocastInferer`."""

    def __init__(self, *arguments: Any, precision: str = "auto", large: int = LARGE_NETWORK, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.autocast = AutocastInferer(precision, large)

    def __call__(self, inputs: Tensor, network: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        return super().__call__(inputs, partial(self.autocast, network=network))


class PrepareScan(PrepareTargets):
    """Also tells a `ViewInferer` the scan's view."""

    def __call__(self, batchdata: Any, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
        view = batchdata["original"].scan.get("view")
        return *super().__call__(batchdata, device, non_blocking, **kwargs), (), {"view": view}


class ViewInferer(Inferer):
    """Gives a 2ch, 3ch or 4ch to the network `long_axes`, if there is one, and any other scan to `inferer`.

    `spacing` is the scans' pixel size in mm.
    """

    def __init__(self, inferer: Inferer, long_axes: nn.Module | None, spacing: float, precision: str = "auto") -> None:
        self.inferer, self.long_axes, self.spacing = inferer, long_axes, spacing
        self.autocast = AutocastInferer(precision)

    def join(self, ensemble: Any) -> None:
        """With an `ensemble`, as for that setting, its runs' long-axis networks predict together too."""
        if ensemble and self.long_axes is not None:
            self.long_axes = Ensemble(self.long_axes, [long_axis_network(run) for run in sources_of(ensemble)])

    def __call__(self, inputs: Tensor, network: Callable, *args: Any, view: str | None = None, **kwargs: Any) -> Tensor:
        if self.long_axes is None or view not in LONG_AXES:
            return self.inferer(inputs, network)
        run = partial(self.autocast, network=self.long_axes.to(inputs.device))
        with eval_mode(self.long_axes):
            planes = inputs.as_subclass(Tensor)[0].unbind(3)
            return torch.stack([outline_long_axis(frames, self.spacing, run, view) for frames in planes], dim=4)[None]


class SliceSampler(EpochSampler):
    """`steps` batches an epoch, in which a subject appears in proportion to its outlined slices.

    Long axes have a network of their own, so a batch holds only them or none. They get their share of the batches.
    """

    def __init__(self, dataset: SubjectDataset, batch_size: int, steps: int, seed: int = 0) -> None:
        super().__init__(dataset, batch_size, seed, draws=steps * batch_size)
        self.dataset, self.kinds = dataset, list[list[int]]()

    def __iter__(self) -> Iterator[list[Draw]]:
        if not self.kinds:  # not before the run has checked every subject
            stacks = (self.dataset.prepared(index)["_outlined"] for index in range(len(self.dataset)))
            counts = [sum(len(stack["image"]) for stack in of_subject) for of_subject in stacks]
            items = np.repeat(np.arange(len(counts)), counts)
            long = np.array([LONG_AXIS in item for item in self.dataset.data])[items]
            self.kinds = [items[kind].tolist() for kind in (~long, long) if kind.any()]
        epochs = []
        for kind in self.kinds:
            self.groups = [kind]
            epochs.append(list(super().__iter__()))
        share = len(self.kinds[0]) / sum(map(len, self.kinds))
        second = np.diff(np.ceil(np.arange(self.batches + 1) * (1 - share))) > 0
        return (epochs[kind][step] for step, kind in enumerate(second.astype(int)))


class OutlineDice(SubjectMetric):
    """The mean Dice of the outlined frames and structures, on each scan's own grid."""

    def measure(self, sample: dict[str, Any]) -> list[float]:
        original = sample["original"]
        masks = slices_last(np.moveaxis(np.asarray(sample["pred"]), 0, 3), original.image)
        return [
            dice(*pair)
            for frame, truth in original.outlines.items()
            for pair in present_structures(masks[..., frame], truth, original.structures).values()
        ]

    def reduce(self, values: list[Any]) -> float:
        return float(np.concatenate(values).mean())


def collate_scans(samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One scan, with a batch axis on its image alone: MONAI can neither collate `original` nor decollate it."""
    (sample,) = samples
    return {**sample, "image": sample["image"][None]}
