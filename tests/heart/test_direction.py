import numpy as np
import pytest

from custom.heart.direction import TOWARDS_APEX, apex_first
from custom.heart.shapes import shows_heart
from tests.hearts import disc_heart


@pytest.mark.parametrize("spare", [(0, 0), (4, 0), (0, 4)])
def test_the_apex_is_where_the_heart_tapers_whatever_slices_lie_beyond_it(spare):
    masks = np.pad(disc_heart(), ((0, 0), (0, 0), spare))
    assert apex_first(masks) is False
    assert apex_first(masks[:, :, ::-1]) is True
    assert apex_first(np.stack([masks * 0, masks], axis=3)[:, :, ::-1]) is True


def test_a_speck_above_the_base_is_no_apex():
    masks = np.pad(disc_heart(radii=(9, 11, 11, 11, 10, 9, 7, 5)), ((0, 0), (0, 0), (1, 0)))
    masks[40:46, 20:26, 0] = 2
    assert apex_first(masks) is False and apex_first(masks[:, :, ::-1]) is True


@pytest.mark.parametrize("masks", [disc_heart(radii=(9, 9, 9)), disc_heart(radii=(9,)), disc_heart() * 0])
def test_without_a_taper_the_position_decides_and_then_the_custom(masks):
    assert apex_first(masks, -TOWARDS_APEX) and not apex_first(masks, TOWARDS_APEX) and not apex_first(masks)


def test_a_clear_taper_overrules_the_position_as_in_a_heart_that_points_elsewhere():
    assert not apex_first(disc_heart(), -TOWARDS_APEX)


def test_a_heart_has_myocardium_around_its_lv():
    masks = disc_heart()
    assert shows_heart(masks) and shows_heart(masks[:, :, 2:3, None])
    masks[40:][masks[40:] == 2] = 0
    assert not shows_heart(masks) and not shows_heart(masks * 0)
