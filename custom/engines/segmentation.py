"""What a segmenter's trainer and evaluators need beyond the shared parts."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from custom.data.datasets import SubjectDataset
from custom.data.outlines import slices_last
from custom.data.samplers import Draw, EpochSampler
from custom.engines.precision import AutocastInferer
from custom.engines.validation import SubjectMetric
from custom.heart.outlining.locating import Outliner
from custom.metrics.overlap import dice, present_structures


class HeartInferer(Outliner):
    """An `Outliner` whose network runs at a `precision`, as for `AutocastInferer`."""

    def __init__(self, *arguments: Any, precision: str = "auto", **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.autocast = AutocastInferer(precision)

    def __call__(self, inputs: Tensor, network: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        return super().__call__(inputs, partial(self.autocast, network=network))


class SliceSampler(EpochSampler):
    """`steps` batches an epoch, in which a subject appears in proportion to its outlined slices."""

    def __init__(self, dataset: SubjectDataset, batch_size: int, steps: int, seed: int = 0) -> None:
        super().__init__(dataset, batch_size, seed, draws=steps * batch_size)
        self.dataset, self.counted = dataset, False

    def __iter__(self) -> Iterator[list[Draw]]:
        if not self.counted:  # not before the run has checked every subject
            stacks = (self.dataset.prepared(index)["_outlined"] for index in range(len(self.dataset)))
            counts = [sum(len(stack["image"]) for stack in of_subject) for of_subject in stacks]
            self.groups, self.counted = [np.repeat(np.arange(len(counts)), counts).tolist()], True
        return super().__iter__()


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
