import numpy as np
import pytest

from custom.metrics.overlap import dice, hd95, present_structures


@pytest.mark.parametrize(("axis", "expected"), [(0, 1.0), (1, 2.0), (2, 10.0)])
def test_hd95_is_in_millimetres_along_each_axis(axis, expected):
    truth = np.pad(np.ones((6, 6, 6), bool), 2)
    found = np.roll(truth, 1, axis)
    assert hd95(found, truth, (1, 2, 10)) == pytest.approx(expected)
    assert dice(found, truth) == pytest.approx(5 / 6)


def test_a_single_slice_is_scored_by_its_outline():
    truth = np.pad(np.ones((100, 100, 1), bool), ((5, 5), (5, 5), (0, 0)))
    assert hd95(np.roll(truth, 2, 0), truth, (1.5, 1.5, 8)) == pytest.approx(3)


def test_a_missed_or_invented_structure_is_a_failure():
    truth, found = np.zeros((2, 3, 4, 12), np.uint8)
    truth[0], found[1] = 3, 1
    pairs = present_structures(found, truth, ["rv", "myocardium", "lv"])
    assert {name: (dice(*pair), hd95(*pair, (1, 1, 1))) for name, pair in pairs.items()} == {
        "rv": (0, 13),
        "lv": (0, 13),
    }
