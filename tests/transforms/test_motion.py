import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor

from custom.errors import InputError
from custom.transforms import TemporalDifferenceCropd

SAFE = {"smoothing_mm": 4, "peak_fraction": 0.25, "size_mm": 60}


def flicker(*boxes, shape=(100, 80), dtype=torch.float32):
    cine = torch.zeros(1, *shape, 4, dtype=dtype)
    for top, bottom, left, right in boxes:
        cine[:, top:bottom, left:right, 1::2] = 200
    return cine


def box(cine, **options):
    rows, columns = TemporalDifferenceCropd("image", "image", **options).box(cine)
    return rows.start, rows.stop, columns.start, columns.stop


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_published_rule_pads_the_largest_region_by_its_own_extent(dtype):
    assert box(flicker((30, 50, 20, 60), (80, 90, 0, 10), dtype=dtype)) == (27, 53, 14, 66)


def test_regions_that_touch_at_a_corner_are_one_and_the_box_stays_inside():
    assert box(flicker((0, 10, 0, 10), (10, 20, 10, 20), (60, 72, 60, 72))) == (0, 23, 0, 23)


def test_the_last_frame_is_not_compared_with_the_first():
    cine = torch.zeros(1, 20, 20, 3)
    cine[0, :10, :10] = torch.tensor([0.0, 2, 4])  # a mean change of 2, or 2.67 round the cycle
    cine[0, 14:18, 14:18] = torch.tensor([0.0, 3, 0])  # 3, or 2
    assert box(cine, percentile=90, padding=0) == (14, 18, 14, 18)


@pytest.mark.parametrize("frames", [1, 5])
def test_a_still_cine_is_kept_whole_with_a_warning(frames):
    with pytest.warns(UserWarning, match="Nothing moves"):
        assert box(torch.rand(1, 9, 7, 1).repeat(1, 1, 1, frames)) == (0, 9, 0, 7)


def test_the_safe_box_is_measured_in_millimetres():
    cine = MetaTensor(flicker((40, 50, 70, 80)), affine=torch.diag(torch.tensor([2.0, 1.5, 1, 1])))
    assert box(cine, **SAFE) == (30, 60, 40, 80)


@given(st.integers(0, 30), st.integers(0, 20), st.sampled_from([{}, SAFE]))
def test_inverse_puts_every_key_back_in_place(top, left, options):
    image = flicker((top, top + 8, left, left + 6), shape=(90, 70))
    crop = TemporalDifferenceCropd(["image", "mask"], "image", **options)
    cropped = crop({"image": image.numpy(), "mask": MetaTensor(image[..., 1:2])})
    assert cropped["image"].shape[1] < 90
    restored = crop.inverse(cropped)
    np.testing.assert_array_equal(restored["image"], image)
    np.testing.assert_array_equal(restored["mask"], image[..., 1:2])
    np.testing.assert_array_equal(restored["mask"].affine, np.eye(4))


def test_an_image_without_time_is_refused():
    with pytest.raises(InputError, match=r"\(C, H, W, T\)"):
        box(torch.rand(1, 8, 8))
