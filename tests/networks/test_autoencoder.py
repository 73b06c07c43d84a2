import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from custom.errors import InputError
from custom.losses import ReconstructionLoss
from custom.networks import HiddenPatches, MaskedAutoencoder
from custom.networks.cine.interpolation import interpolate_hidden
from custom.transforms import RandClipd

SIZE = (32, 48, 4)


def autoencoder(stem="coarse", correct=True):
    torch.manual_seed(0)
    network = MaskedAutoencoder("tiny", SIZE, stem, correct_interpolation=correct)
    if correct:
        torch.nn.init.normal_(network.correction.head.weight, std=0.02)  # at zero it would hide any leak
    return network


@pytest.mark.parametrize("stem", ["cinema", "overlapping", "coarse"])
@pytest.mark.parametrize("correct", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_hidden_pixels_reach_neither_predictions_nor_statistics(stem, correct, training):
    network, image = autoencoder(stem, correct).train(training), torch.rand(3, 1, *SIZE)

    def step(clips):
        own = copy.deepcopy(network)
        torch.manual_seed(1)
        return HiddenPatches(own)(clips)["predicted"], list(own.buffers())

    torch.manual_seed(1)
    hidden = copy.deepcopy(network).outputs(image)["hidden"]
    assert hidden.float().mean() == 0.5
    for other in (100 * torch.rand_like(image), torch.nan):
        torch.testing.assert_close(step(torch.where(hidden, other, image)), step(image), atol=0, rtol=0)
    assert not torch.equal(step(torch.where(hidden, image, 0.5))[0], step(image)[0])


@pytest.mark.parametrize("correct", [False, True])
def test_the_transformer_gets_only_the_visible_tokens(correct):
    network, counts = autoencoder(correct=correct), []
    network.encoder.transformer.register_forward_pre_hook(lambda _, inputs: counts.append(inputs[0].shape[1]))
    HiddenPatches(network)(torch.rand(2, 1, *SIZE))
    assert counts == [6]


def test_the_loss_is_the_squared_error_on_hidden_pixels():
    network, image = autoencoder().eval(), 0.4 + 0.2 * torch.rand(2, 3, *SIZE)
    outputs = network.outputs(image)
    expected = (outputs["reconstruction"] - image)[outputs["hidden"]].square().mean()
    torch.testing.assert_close(ReconstructionLoss()(HiddenPatches(network)(image)), expected)


def test_untrained_it_is_the_interpolation():
    outputs = MaskedAutoencoder("tiny", SIZE).outputs(torch.rand(2, 2, *SIZE))
    torch.testing.assert_close(outputs["reconstruction"], outputs["interpolation"])


def test_scoring_masks_repeat_and_training_masks_do_not():
    network, image = autoencoder().eval(), torch.rand(2, 3, *SIZE)
    hidden = network.outputs(image)["hidden"]
    assert torch.equal(hidden[1], network.outputs(image[1:])["hidden"][0])
    assert not torch.equal(hidden[0, 0], hidden[0, 1])
    network.train()
    assert not torch.equal(network.outputs(image)["hidden"], network.outputs(image)["hidden"])


@pytest.mark.parametrize("ratio", [0, 0.99, 1, -0.5, 50, "half"])
def test_a_mask_must_hide_some_patches_but_not_all(ratio):
    with pytest.raises(InputError, match="mask_ratio"):
        MaskedAutoencoder("tiny", SIZE, mask_ratio=ratio)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("ratio", "shares"), [(0.75, [0, 1, 1, 1]), (0.625, [0, 0.5, 1, 1])])
def test_later_masking_shows_the_start_of_the_beat(training, ratio, shares):
    network = MaskedAutoencoder("tiny", (32, 32, 8), mask_ratio=ratio, masking="later").train(training)
    hidden = network.outputs(torch.rand(2, 2, 32, 32, 8))["hidden"]
    assert (hidden.float().mean(dim=(2, 3)) == torch.tensor(shares).repeat_interleave(2)).all()


def test_interpolation_is_linear_in_time_and_goes_round_the_cycle():
    cine = torch.tensor([9.0, 1, 9, 9, 4, 9]).reshape(1, 1, 1, 6)
    visible = (cine != 9).reshape(1, 1, 1, 6)
    torch.testing.assert_close(interpolate_hidden(cine, visible).flatten(), torch.tensor([2.0, 1, 2, 3, 4, 3]))


def test_a_pixel_that_is_never_seen_takes_after_its_nearer_neighbour():
    cine = torch.tensor([0.0, 5, 5, 1]).reshape(1, 4, 1, 1)
    near, far = 2.0**-3, 3.0**-3
    expected = torch.tensor([0, far / (near + far), near / (near + far), 1])
    torch.testing.assert_close(interpolate_hidden(cine, cine != 5).flatten(), expected)


@given(st.lists(st.booleans(), min_size=18, max_size=18).filter(any))
def test_interpolation_keeps_visible_pixels_and_their_range(shown):
    visible = torch.tensor(shown).reshape(1, 2, 3, 3)
    pixels = visible.repeat_interleave(4, 1).repeat_interleave(2, 2).repeat_interleave(2, 3)
    cine = 1 + torch.rand(pixels.shape, generator=torch.Generator().manual_seed(0))
    filled = interpolate_hidden(torch.where(pixels, cine, torch.nan), visible)
    torch.testing.assert_close(filled[pixels], cine[pixels])
    assert cine[pixels].min() - 1e-5 <= filled.min() <= filled.max() <= cine[pixels].max() + 1e-5


def test_every_clip_of_a_subject_gets_drawn():
    draw, sample = RandClipd().set_random_state(0), {"image": torch.arange(5.0).reshape(5, 1, 1, 1)}
    assert {draw(sample)["image"].item() for _ in range(50)} == {0, 1, 2, 3, 4}
