import torch
from torch import nn

from custom.networks import SliceUNet
from custom.networks.cine.unet import ConvNorm
from custom.networks.ensemble import Ensemble


def test_slices_of_any_size_are_outlined_each_by_itself():
    torch.manual_seed(0)
    network, stacks = SliceUNet("tiny").eval(), torch.rand(2, 1, 21, 13, 3)
    logits = network(stacks)
    assert logits.shape == (2, 4, 21, 13, 3)
    torch.testing.assert_close(logits[1:, ..., 2:], network(stacks[1:, ..., 2:]))
    torch.testing.assert_close(torch.jit.script(network)(stacks), logits)


def test_a_slice_is_seen_with_its_neighbours_as_training_brings_them():
    torch.manual_seed(0)
    network, stack = SliceUNet("tiny", context=1).eval(), torch.rand(1, 1, 21, 13, 4)
    logits, (first, second, third, fourth) = network(stack), stack.split(1, dim=4)
    torch.testing.assert_close(logits[..., 2:3], network(torch.cat([second, third, fourth], dim=1)))
    torch.testing.assert_close(logits[..., :1], network(torch.cat([0 * first, first, second], dim=1)))
    assert network(first).shape == (1, 4, 21, 13, 1) and not network(first).allclose(logits[..., :1])
    torch.testing.assert_close(torch.jit.script(network)(stack), logits)


def test_a_folded_norm_equals_the_norm():
    torch.manual_seed(0)
    block, x = ConvNorm(3, 5, stride=2), torch.randn(4, 3, 8, 6)
    nn.init.normal_(block[1].weight), nn.init.normal_(block[1].bias)
    block(3 * x + 1)
    block.eval()
    torch.testing.assert_close(block(x), block[1](block[0](x)))


def test_an_ensemble_averages_probabilities():
    members, x = [nn.Linear(3, 4), nn.Linear(3, 4)], torch.randn(5, 3)
    torch.testing.assert_close(
        Ensemble(members[0], members)(x).softmax(1), sum(member(x).softmax(1) for member in members) / 2
    )
