"""Which samples a process sees, as a function of the seed and the epoch alone."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from monai.data import Dataset
from torch.utils.data import DistributedSampler, Sampler

from custom.errors import InputError
from custom.processes import rank_and_world


class Draw(NamedTuple):
    """A sample's address: the subject, and the epoch and place in it that seed the augmentation."""

    item: int
    epoch: int
    position: int


class EpochSampler(Sampler[list[Draw]]):
    """Full batches of `draws` samples an epoch, by default as many as there are subjects.

    `batch_size` is that of all processes together, so their number does not change what is learned. A `balanced`
    sampler draws the classes equally often and two subjects at a time, which gives a rare class positive pairs.
    """

    def __init__(
        self, dataset: Dataset, batch_size: int, seed: int = 0, balanced: bool = False, draws: int | None = None
    ) -> None:
        self.rank, self.world = rank_and_world()
        if batch_size % self.world:
            raise InputError(f"batch_size is {batch_size}. Make it a multiple of the {self.world} processes.")
        self.batch_size, self.seed, self.epoch = batch_size, seed, 0
        self.batches = math.ceil((draws or len(dataset)) / batch_size)
        groups = defaultdict(list)
        for index, subject in enumerate(dataset.data):
            groups[subject["label"] if balanced else ""].append(index)
        self.groups = [groups[label] for label in sorted(groups)]

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.batches

    def __iter__(self) -> Iterator[list[Draw]]:
        epoch = self.epoch
        rng = np.random.default_rng((self.seed, epoch))
        members = [_shuffles(group, rng) for group in self.groups]
        turns = _shuffles(list(range(len(members))), rng)
        for start in range(0, self.batches * self.batch_size, self.batch_size):
            batch: list[int] = []
            while len(batch) < self.batch_size:
                # A batch of two or three would otherwise hold one class only.
                room = min(2 if self.batch_size > 3 else 1, self.batch_size - len(batch))
                batch += islice(members[next(turns)], room)
            yield [Draw(item, epoch, start + place) for place, item in enumerate(batch)][self.rank :: self.world]


class ShardSampler(DistributedSampler):
    """This process's share of a validation set. Equally long shares repeat a few subjects; metrics drop those."""

    def __init__(self, dataset: Dataset) -> None:
        rank, world = rank_and_world()
        super().__init__(dataset, world, rank, shuffle=False)


def _shuffles(items: list[int], rng: np.random.Generator) -> Iterator[int]:
    """One shuffle after another, never with the same item twice running."""
    last = None
    while True:
        order = rng.permutation(items).tolist()
        order = order[::-1] if order[0] == last else order
        yield from order
        last = order[-1]
