import torch

from custom.networks import MambaUNet
from custom.networks.cine.mamba import StateSpaceBlock, selective_scan


def test_the_scan_equals_its_closed_form():
    torch.manual_seed(0)
    x, step, rates, write, read = torch.randn(7, 3), torch.rand(7, 3), torch.rand(2, 3), *torch.randn(2, 7, 2)
    elapsed = step.cumsum(0)[:, None] - step.cumsum(0)
    kernel = (-elapsed[:, :, None] * rates).exp() * torch.ones(7, 7).tril()[..., None, None]
    expected = torch.einsum("tn,tsnc,sn,sc->tc", read, kernel, write, step * x)
    torch.testing.assert_close(selective_scan(x, step, rates, write, read), expected)


def test_a_block_scans_rows_and_columns_in_both_directions():
    torch.manual_seed(0)
    block, maps = StateSpaceBlock(8, 2), torch.randn(1, 5, 6, 8)
    block.step_bias.data.fill_(-1)
    for weight in (block.select, block.step, block.local.weight):
        weight.data.copy_(weight.data[:1].clone() if weight.ndim == 3 else weight.data.mean((2, 3), keepdim=True))
    # With its routes alike, a block must commute with whatever only swaps them.
    torch.testing.assert_close(block(maps.transpose(1, 2)), block(maps).transpose(1, 2))
    torch.testing.assert_close(block(maps.flip(1, 2)), block(maps).flip(1, 2))
    changed = maps.clone()
    changed[0, 0, 0] = torch.randn(8)
    assert not block(changed)[0, 3, 3].equal(block(maps)[0, 3, 3])


def test_slices_of_any_size_are_outlined_each_by_itself():
    torch.manual_seed(0)
    network, stacks = MambaUNet("tiny").eval(), torch.rand(2, 1, 21, 37, 3)
    logits = network(stacks)
    assert logits.shape == (2, 4, 21, 37, 3)
    torch.testing.assert_close(logits[1:, ..., 2:], network(stacks[1:, ..., 2:]), atol=1e-4, rtol=0)
    torch.testing.assert_close(torch.jit.script(network)(stacks), logits)
