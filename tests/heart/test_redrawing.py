import numpy as np
import pytest

from custom.heart.redrawing import erased, redrawn, with_side, without_side
from tests.hearts import disc_heart

STACK = disc_heart()
PLANE = STACK[:, :, 0]  # an LV of radius 11 about (40, 25), in a wall of 4


def arc(radius, first=0, last=360, centre=(40, 25)):
    angles = np.radians(np.linspace(first, last, 90))
    return centre + radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)


def area(plane, *labels):
    return np.isin(plane, labels).sum()


def test_a_loop_is_the_new_outline_and_the_wall_takes_what_the_cavity_gives_up():
    plane = redrawn(PLANE, "lv", arc(8, last=340))
    assert area(plane, 3) == pytest.approx(np.pi * 64, rel=0.05) and area(plane, 2, 3) == area(PLANE, 2, 3)
    plane = redrawn(PLANE, "myocardium", arc(18))
    assert area(plane, 2, 3) == pytest.approx(np.pi * 324, rel=0.02) and area(plane, 3) == area(PLANE, 3)


@pytest.mark.parametrize("backwards", [False, True])
def test_an_open_stroke_moves_only_the_outline_between_its_ends(backwards):
    cut = np.linspace([45.5, 10], [45.5, 54], 20)[:: -1 if backwards else 1]
    assert np.sum((redrawn(PLANE, "lv", cut) == 3) != (PLANE == 3) & (np.arange(70) <= 45)[:, None]) <= 2
    bulge = redrawn(PLANE, "myocardium", arc(19, -45, 45)[:: -1 if backwards else 1])
    assert area(bulge, 2) - area(PLANE, 2) == pytest.approx(np.pi * (19**2 - 15**2) / 4, rel=0.1)
    assert np.array_equal(bulge[:45], PLANE[:45])


def test_the_rv_never_takes_from_the_lv_and_keeps_its_other_piece():
    plane = redrawn(PLANE, "rv", arc(14, centre=(25, 25)))
    assert np.array_equal(plane > 1, PLANE > 1) and area(plane, 1) > area(PLANE, 1)
    assert area(redrawn(PLANE, "rv", arc(3, centre=(8, 48))), 1) > area(PLANE, 1)
    assert np.unique(erased(PLANE, arc(15.5))).tolist() == [0, 1]


def test_a_slice_comes_back_as_it_was_or_else_as_its_neighbour():
    stack = STACK.copy()
    stack[:, :, 5] = without_side(STACK[:, :, 5], "lv")
    assert np.array_equal(stack[:, :, 5], STACK[:, :, 5] == 1)
    assert np.array_equal(with_side(stack, 5, "lv", [stack[:, :, 5], STACK[:, :, 5]]), STACK[:, :, 5])
    assert np.array_equal(with_side(stack, 5, "lv", []) == 3, STACK[:, :, 4] == 3)
    assert with_side(stack * (stack != 1), 0, "rv", []) is None
