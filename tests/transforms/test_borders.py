import io

import numpy as np
import PIL.Image
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from custom.transforms.borders import inside_borders

FILM = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(90, 80)), 3)
FILM = (40 + 170 * (FILM - FILM.min()) / np.ptp(FILM)).astype(np.float32)
WIDTHS = st.tuples(*[st.tuples(st.integers(0, 120), st.integers(0, 120))] * 2)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(WIDTHS, st.sampled_from([0, 128, 255]), st.integers(0, 12), st.sampled_from([0, 255]))
def test_a_margin_of_any_width_and_grey_goes_also_inside_a_frame(widths, grey, frame, frame_grey):
    picture = np.pad(np.pad(FILM, widths, constant_values=grey), frame, constant_values=frame_grey)
    np.testing.assert_array_equal(picture[inside_borders(picture)], FILM)


def test_a_noisy_compressed_margin_with_a_caption_goes():
    picture = np.pad(FILM, 40) + np.random.default_rng(0).uniform(0, 4, (170, 160))
    picture[8:14, 50:110:3] = 255
    PIL.Image.fromarray(picture.astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=90)
    rows, columns = inside_borders(np.asarray(PIL.Image.open(file), np.float32))
    np.testing.assert_allclose([rows.start, rows.stop, columns.start, columns.stop], [40, 130, 40, 120], atol=1)


def test_a_picture_with_no_film_in_it_stays_whole():
    assert inside_borders(np.eye(3, dtype=np.float32)) == (slice(0, 3), slice(0, 3))
