"""Making batches before the trainer asks for them."""

import copy
import io
import logging
import os
import shutil
import weakref
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import joblib
import torch
from monai.data import DataLoader

from custom.data.samplers import Draw, EpochSampler
from custom.processes import helper_thread

logger = logging.getLogger(__name__)
_SHARED_MEMORY = Path("/dev/shm")


class ReadAheadLoader(DataLoader):
    """Makes the next batches while the network computes.

    Loader processes read on into an `EpochSampler`'s next epoch, since a small cohort's has only a few steps. Without
    any, a thread makes one batch; MONAI's `ThreadDataLoader` would swallow its errors, and end the epoch early.
    Fewer processes are started than `num_workers` if their batches would not fit in shared memory.
    """

    def __init__(self, dataset: Any, num_workers: int = 0, **kwargs: Any) -> None:
        dataset = _SentWhole(dataset) if num_workers else dataset
        if num_workers and isinstance(kwargs.get("batch_sampler"), EpochSampler):
            kwargs["batch_sampler"] = _EveryEpoch(kwargs["batch_sampler"])
        # Without a generator of its own, the loader would use up the network's random numbers.
        super().__init__(
            dataset, num_workers, persistent_workers=num_workers > 0, generator=torch.Generator(), **kwargs
        )
        self._begun: dict[int, Iterator[Any]] = {}
        self._measured = False
        # Collected in one go with their queues, the processes would miss the word to stop, at five seconds each.
        self._running: list[Iterator[Any]] = []
        weakref.finalize(self, self._running.clear)

    def __iter__(self) -> Any:
        if isinstance(self.batch_sampler, _EveryEpoch):
            return self._one_epoch(self.batch_sampler.sampler)
        return self._batches()

    def _batches(self) -> Iterator[Any]:
        if not self.num_workers:
            return _one_ahead(super().__iter__())
        self._running[:] = [super().__iter__()]
        return self._running[0]

    def _one_epoch(self, sampler: EpochSampler) -> Iterator[Any]:
        if not self._measured and _SHARED_MEMORY.is_dir():
            self._fit_shared_memory(self.collate_fn([self.dataset[draw] for draw in next(iter(sampler))]))
        epoch, begun, self._begun, self._measured = sampler.epoch, self._begun, {}, True
        batches = begun[epoch] if epoch in begun else self._batches()
        yield from islice(batches, len(sampler))
        self._begun = {epoch + 1: batches}

    def _fit_shared_memory(self, batch: Any) -> None:
        size = sum(getattr(part, "nbytes", 0) for part in (batch.values() if isinstance(batch, dict) else [batch]))
        free = shutil.disk_usage(_SHARED_MEMORY).free
        # Each process has its batches in the queue and one that it is copying there; the trainer holds two.
        room = max((free // _local_ranks() // max(size, 1) - 2) // ((self.prefetch_factor or 2) + 1), 0)
        if room < self.num_workers:
            logger.warning(
                f"{_SHARED_MEMORY} has {free / 2**20:.0f} MB free, which holds the batches of {room} loader processes, "
                f"not {self.num_workers}. Training may be slower; in Docker, add --shm-size 8g."
            )
            self.num_workers = room


class _SentWhole:
    """A dataset that reaches a spawned process as one string of bytes, not with a file descriptor for each tensor."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, address: Any) -> Any:
        return self.dataset[address]

    def __getstate__(self) -> bytes:
        torch.save(self.dataset, content := io.BytesIO())
        return content.getvalue()

    def __setstate__(self, content: bytes) -> None:
        self.dataset = torch.load(io.BytesIO(content), weights_only=False)  # the parent process's own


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
    with helper_thread() as thread:
        coming = thread.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, batches, None)
            yield batch


def default_workers(device: torch.device | str) -> int:
    """Loader processes: for a GPU, this rank's spare cores; none on a processor, which the network already fills."""
    cores = joblib.cpu_count()  # within the job's affinity and its container's quota
    return min(8, max(cores // _local_ranks() - 1, 0)) if on_gpu(device) else 0


def _local_ranks() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def on_gpu(device: torch.device | str) -> bool:
    return torch.device(device).type == "cuda"
