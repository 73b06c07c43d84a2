import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from custom.data.outlines import LONG_AXIS
from custom.data.synthetic.long_axes import draw_long_axis
from custom.heart.long_axes.landmarks import find_ventricle, heart_pose
from custom.heart.structures import LV, OF_VIEW, STRUCTURES
from custom.losses import SegmentationLoss
from custom.transforms import RandLongAxisPatchd


@given(st.sampled_from(list(OF_VIEW)), st.integers(0, 10**6))
def test_a_drawn_heart_has_its_views_chambers_and_a_wall_that_is_open_unless_in_short_axis(view, seed):
    picture, labels = draw_long_axis(view, (300, 300), np.random.default_rng(seed))
    assert np.isfinite(picture).all() and picture.min() >= 0
    assert set(np.unique(labels)) == {0, *(STRUCTURES[name] for name in OF_VIEW[view])}
    assert (find_ventricle(labels, (1, 1), outflow=view == "3ch") is None) == (view == "sax")
    assert np.array_equal(picture, draw_long_axis(view, (300, 300), np.random.default_rng(seed))[0])


@pytest.mark.parametrize("turns", range(4))
def test_a_users_frame_is_turned_upright_with_its_mask_and_says_what_nobody_drew(turns):
    labels = np.rot90(draw_long_axis("4ch", (240, 200), np.random.default_rng(1))[1], turns)[::2]
    mask = torch.from_numpy(labels * (labels <= LV))[None]
    frame = {"image": (mask == LV).half(), "mask": mask, "spacing": [2.0, 1.0], "centre": [100.0, 100.0]}
    transform, axes = RandLongAxisPatchd(drawn_share=0).set_random_state(0), []
    for _ in range(9):
        patch = transform({LONG_AXIS: True, "_outlined": [frame]})
        assert patch["outlined"].tolist() == [True] * 4 + [False] * 2
        torch.testing.assert_close(patch["image"][0], patch["target"][LV])
        axes.append(heart_pose(patch["target"][..., 0].argmax(0).numpy(), (1, 1))[1])
    assert np.median(np.imag(axes)) > 0.95


def test_a_chamber_that_nobody_drew_costs_nothing_wherever_it_lies_in_the_background():
    truth = torch.tensor([[0, 0, 1, 2, 3, 3]])
    target = torch.nn.functional.one_hot(truth, 6).movedim(2, 1).float()
    outlined = torch.tensor([[True] * 4 + [False] * 2])

    def loss(labels, **more):
        logits = 30 * torch.nn.functional.one_hot(torch.tensor([labels]), 6).movedim(2, 1).float()
        return float(SegmentationLoss()({"logits": logits}, {"target": target, **more}))

    assert loss([4, 5, 1, 2, 3, 3], outlined=outlined) == pytest.approx(0, abs=1e-5)
    assert loss([4, 5, 1, 2, 3, 3]) > 1 and loss([0, 0, 1, 2, 3, 4], outlined=outlined) > 1
