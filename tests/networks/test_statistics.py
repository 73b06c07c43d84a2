import copy

import torch
from torch import nn

from custom.networks.statistics import global_batch_norm


def test_the_shared_batch_norm_is_torchs_also_after_a_batch_that_is_empty_everywhere():
    torch.manual_seed(0)
    theirs = nn.BatchNorm2d(3)
    ours = copy.deepcopy(theirs)
    for count in (4, 0, 2):
        batch = 2 + torch.randn(count, 3, 5, 5)
        expected, found = theirs(batch), global_batch_norm(ours, batch)
        (expected.exp().sum() + found.exp().sum()).backward()
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
        torch.testing.assert_close(ours.weight.grad, theirs.weight.grad)
