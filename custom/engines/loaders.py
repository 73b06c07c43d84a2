"""Making batches before the trainer asks for them."""

import copy
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from typing import Any

import torch
from monai.data import DataLoader

from custom.data.samplers import Draw, EpochSampler


class ReadAheadLoader(DataLoader):
    """Makes the next batches while the network computes.

    Loader processes read on into an `EpochSampler`'s next epoch, since a small cohort's has only a few steps. Without
    any, a thread makes one batch; MONAI's `ThreadDataLoader` would swallow its errors, and end the epoch early.
    """

    def __init__(self, dataset: Any, num_workers: int = 0, **kwargs: Any) -> None:
        if num_workers and isinstance(kwargs.get("batch_sampler"), EpochSampler):
            kwargs["batch_sampler"] = _EveryEpoch(kwargs["batch_sampler"])
        # A generator of its own, or making batches would move on the random numbers of the network.
        super().__init__(
            dataset, num_workers, persistent_workers=num_workers > 0, generator=torch.Generator(), **kwargs
        )
        self._begun: dict[int, Iterator[Any]] = {}

    def __iter__(self) -> Any:
        if isinstance(self.batch_sampler, _EveryEpoch):
            return self._one_epoch(self.batch_sampler.sampler)
        return super().__iter__() if self.num_workers else _one_ahead(super().__iter__())

    def _one_epoch(self, sampler: EpochSampler) -> Iterator[Any]:
        epoch, begun, self._begun = sampler.epoch, self._begun, {}
        batches = begun[epoch] if epoch in begun else super().__iter__()
        yield from islice(batches, len(sampler))
        self._begun = {epoch + 1: batches}


class _EveryEpoch:
    """A sampler's batches, from its present epoch on and without end. The length is that of one epoch."""

    def __init__(self, sampler: EpochSampler) -> None:
        self.sampler = sampler

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[list[Draw]]:
        ahead = copy.copy(self.sampler)
        for epoch in count(ahead.epoch):
            ahead.set_epoch(epoch)
            yield from ahead


def _one_ahead(batches: Iterator[Any]) -> Iterator[Any]:
    with ThreadPoolExecutor(1) as thread:
        # A second team of OpenMP threads would halve the network's speed. A thread's first query resets its limit,
        # so it asks before it sets; the limit also becomes the default of later threads, so that is put back.
        threads = torch.get_num_threads()
        thread.submit(torch.get_num_threads)
        thread.submit(torch.set_num_threads, 1).result()
        torch.set_num_threads(threads)
        coming = thread.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, batches, None)
            yield batch


def default_workers(device: torch.device | str) -> int:
    """Loader processes: several for a GPU; none on a processor, whose cores the network already fills."""
    return min(8, (os.cpu_count() or 2) - 1) if on_gpu(device) else 0


def on_gpu(device: torch.device | str) -> bool:
    return torch.device(device).type == "cuda"
