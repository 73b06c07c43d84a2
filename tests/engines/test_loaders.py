import gc
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from custom.data import EpochSampler
from custom.engines import ReadAheadLoader


class Numbers:
    def __init__(self, broken=None):
        self.broken, self.read = broken, [threading.Event() for _ in range(5)]

    def __len__(self):
        return 5

    def __getitem__(self, index):
        if index == self.broken:
            raise OSError("the disk has gone")
        self.read[index].set()
        return index


def test_the_next_batch_is_made_before_it_is_asked_for():
    numbers = Numbers()
    batches = iter(ReadAheadLoader(numbers, batch_size=2))
    assert next(batches).tolist() == [0, 1]
    assert numbers.read[3].wait(60)
    assert not numbers.read[4].is_set()
    assert [batch.tolist() for batch in batches] == [[2, 3], [4]]


def test_an_error_reaches_the_trainer():
    with pytest.raises(OSError, match="the disk has gone"):
        list(ReadAheadLoader(Numbers(broken=3), batch_size=2))


def test_the_processes_of_a_forgotten_loader_stop_without_force(monkeypatch):
    others, loader = multiprocessing.active_children(), ReadAheadLoader(range(4), num_workers=1)
    assert list(loader) == [0, 1, 2, 3]
    [process] = set(multiprocessing.active_children()) - set(others)
    monkeypatch.setattr(process, "terminate", Mock(wraps=process.terminate))
    loader.cycle = loader  # as in a config, where only the collector can free it
    del loader
    gc.collect()
    assert not process.is_alive() and not process.terminate.called


def test_batches_are_made_on_one_core_and_other_threads_keep_theirs():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert list(ReadAheadLoader([0, 1], collate_fn=lambda _: torch.get_num_threads())) == [1, 1]
        with ThreadPoolExecutor(1) as later:
            assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 3
    finally:
        torch.set_num_threads(before)


class Draws:
    """Gives each draw back, and leaves a file named after its epoch."""

    def __init__(self, folder):
        self.folder, self.data = folder, [{}] * 6

    def __len__(self):
        return 6

    def __getitem__(self, draw):
        (self.folder / str(draw.epoch)).touch()
        return np.array(draw)


def test_processes_read_into_the_next_epoch_yet_any_epoch_gets_its_own_batches(tmp_path):
    sampler = EpochSampler(Draws(tmp_path), batch_size=3)
    loader = ReadAheadLoader(Draws(tmp_path), batch_sampler=sampler, num_workers=1)
    for epoch, steps in [(1, 3), (2, 3), (2, 3), (7, 1), (8, 3), (1, 3)]:
        sampler.set_epoch(epoch)
        assert [batch.tolist() for batch in islice(loader, steps)] == np.array(list(sampler))[:steps].tolist()
        deadline = time.monotonic() + 60
        while not (tmp_path / str(epoch + 1)).exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
