"""From the loader to the network."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from monai.data import DataLoader, MetaTensor
from monai.engines import PrepareBatch
from torch import Tensor


class ReadAheadLoader(DataLoader):
    """Without loader processes, makes the next batch in a thread while the network computes.

    MONAI's `ThreadDataLoader` would swallow that thread's errors, and end the epoch early.
    """

    def __iter__(self) -> Any:
        return super().__iter__() if self.num_workers else _one_ahead(super().__iter__())


def _one_ahead(batches: Iterator[Any]) -> Iterator[Any]:
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, batches, None)
            yield batch


class PrepareTargets(PrepareBatch):
    """Gives an engine the batch's `image`, and as its targets a dictionary of those `keys` that the batch has."""

    def __init__(self, keys: Sequence[str] = ()) -> None:
        self.keys = keys

    def __call__(self, batchdata: Any, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
        def move(value: Tensor) -> Tensor:
            # A MetaTensor would make every layer copy its metadata.
            plain = value.as_tensor() if isinstance(value, MetaTensor) else value
            return plain.to(device, non_blocking=non_blocking, **kwargs)

        return move(batchdata["image"]), {key: move(batchdata[key]) for key in self.keys if key in batchdata} or None


def default_workers(device: torch.device | str) -> int:
    """Loader processes: several for a GPU; none on a processor, whose cores the network already fills."""
    return min(8, (os.cpu_count() or 2) - 1) if on_gpu(device) else 0


def on_gpu(device: torch.device | str) -> bool:
    return torch.device(device).type == "cuda"
