import threading

import pytest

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
