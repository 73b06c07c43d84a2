from itertools import product

import numpy as np
import pytest

from custom.heart.view import View
from custom.review.pictures import orientation, outlines, slice_lines
from tests.data import dicoms
from tests.hearts import disc_heart

MASKS = disc_heart()[..., None]


def view_of(kind, masks=MASKS):
    return View(masks, dicoms.ras(dicoms.grid(kind, masks.shape, (1.5, 2), 10)), kind)


@pytest.mark.parametrize("kind", ["sax", "2ch", "4ch"])
def test_a_scan_looks_the_same_in_whatever_order_its_pixels_are_stored(kind):
    view, seen = view_of(kind), []
    for order, signs in product(([0, 1], [1, 0]), product((1, -1), repeat=2)):
        affine = view.affine[:, [*order, 2, 3]] * [*signs, 1, 1]
        shown = orientation(View(MASKS, affine, kind))
        seen.append((affine[:3, :2] @ np.linalg.inv(shown["turn"]), shown["letters"]))
    assert all(np.allclose(ways, seen[0][0]) and letters == seen[0][1] for ways, letters in seen)
    (across, down), (right, top, *_) = seen[0][0].T, seen[0][1]
    assert np.linalg.norm(across) == pytest.approx(1) and right[0] in "LP" and top[0] in "SA"
    assert across @ [-1, -1, 0] > 0 and down @ [0, 1, 1] < 0


def test_a_scan_without_a_position_has_no_letters_and_its_rv_on_the_left():
    shown = orientation(View(MASKS.swapaxes(0, 1), np.diag([1, 1, 10, 1])))
    assert shown["letters"] == [] and (shown["turn"] @ [0, -1]).tolist() == [-1, 0]


def test_a_slice_line_holds_the_points_of_that_slice():
    stack, plane = view_of("sax"), view_of("4ch", MASKS[:, :, :1])
    for index, (a, b, c) in enumerate(slice_lines(plane, stack)):
        pixel = -c * np.array([a, b]) / (a * a + b * b)
        assert np.linalg.solve(stack.affine, plane.affine @ [*pixel, 0, 1])[2] == pytest.approx(index, abs=1e-6)
    assert index == 5


def test_an_outline_lies_on_its_mask():
    (line,) = outlines(MASKS[..., 0])[0]["lv"]
    assert np.linalg.norm(np.reshape(line, (-1, 2)) - [40, 25], axis=1) == pytest.approx(11, abs=0.6)
