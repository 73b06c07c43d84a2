"""The processes that work together, and the threads that help them."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist


def rank_and_world() -> tuple[int, int]:
    """This process's number, and how many processes work together."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else (0, 1)


def gather(value: Any) -> list[Any]:
    """Every process's `value`, once all have come this far."""
    values = [value] * rank_and_world()[1]
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


@contextmanager
def sharing_subjects() -> Iterator[None]:
    """Under `torchrun`, join its processes, each on its own GPU. They exchange only messages."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "MASTER_ADDR" not in os.environ or dist.is_initialized():
        yield
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    dist.init_process_group("gloo", timeout=timedelta(days=7))  # one's share may take far longer than another's
    try:
        yield
    finally:
        dist.destroy_process_group()


@contextmanager
def helper_thread() -> Iterator[ThreadPoolExecutor]:
    """One thread, in which torch keeps to one core: a second team of OpenMP threads would halve the network's speed."""
    with ThreadPoolExecutor(1) as thread:
        # A thread's first query resets its limit, so it asks before it sets; the limit also becomes the default of
        # later threads, so that is put back.
        threads = torch.get_num_threads()
        thread.submit(torch.get_num_threads)
        thread.submit(torch.set_num_threads, 1).result()
        torch.set_num_threads(threads)
        yield thread
