import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.losses import DiceCELoss

from custom.losses import SegmentationLoss


@given(seed=st.integers(0, 2**31))
def test_it_is_monais_dice_and_cross_entropy_of_soft_labels(seed):
    logits, target = 3 * torch.randn(2, 3, 4, 6, 5, 2, generator=torch.Generator().manual_seed(seed))
    reference = DiceCELoss(include_background=False, softmax=True, batch=True, smooth_nr=1, smooth_dr=1)
    loss = SegmentationLoss()({"logits": logits}, {"target": target.softmax(1)})
    torch.testing.assert_close(loss, reference(logits, target.softmax(1)))
