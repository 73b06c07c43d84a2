import numpy as np
import torch
from torch.nn import functional

from custom.heart.outlining.steadying import steady

FRAMES = 20


def beat(radii):
    """Labels (T, X, Y, 6) of a ring round a cavity of these radii in pixels, in all slices but the first."""
    distance = torch.hypot(*torch.meshgrid(*[torch.arange(40.0) - 19.5] * 2, indexing="ij"))
    beyond = distance - torch.as_tensor(radii)[:, None, None]
    return (2 * (beyond < 4) + (beyond < 0))[..., None] * torch.tensor([0, 1, 1, 1, 1, 1])


def steadied(labels):
    probabilities = steady(functional.one_hot(labels, 4).movedim(4, 1).half(), 1.6)
    torch.testing.assert_close(probabilities.sum(1).float(), torch.ones(labels.shape))
    return probabilities.argmax(1)


WHOLE = beat(11 + 2 * np.cos(np.arange(FRAMES) * 2 * np.pi / FRAMES))


def test_a_moving_wall_stays_where_it_is():
    assert steadied(WHOLE).equal(WHOLE)


def test_a_fragment_goes_and_a_lost_slice_returns_even_at_the_ends_of_the_cine():
    faulty = WHOLE.clone()
    faulty[-1, ..., 0], faulty[9, ..., 1] = WHOLE[-1, ..., 1], 0
    mended = steadied(faulty)
    assert not mended[..., 0].any() and mended[..., 2:].equal(WHOLE[..., 2:])
    assert (mended[9, ..., 1] == 3).sum() > 0.75 * (WHOLE[9, ..., 1] == 3).sum()


def test_frames_that_are_no_neighbours_have_no_say():
    half, blanked = beat(np.linspace(14, 8, FRAMES)), WHOLE.clone()
    blanked[5] = 0
    few = WHOLE[::4].clone()
    few[2, ..., 1] = 0
    assert all(steadied(labels).equal(labels) for labels in (half, blanked, few))


def test_a_slice_that_is_lost_for_a_moment_is_bridged_and_one_that_leaves_for_systole_is_not():
    brief, long = WHOLE.clone(), WHOLE.clone()
    brief[9:12, ..., 1], long[6:14, ..., 1] = 0, 0
    assert (steadied(brief)[10, ..., 1] == 3).sum() > 0.6 * (WHOLE[10, ..., 1] == 3).sum()
    assert not steadied(long)[7:13, ..., 1].any()
