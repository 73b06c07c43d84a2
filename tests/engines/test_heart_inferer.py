import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser
from torch import nn

from custom.engines import HeartInferer, Muon
from custom.engines.muon import orthogonalise
from custom.networks import SliceUNet
from tests.commands import BUNDLES
from tests.hearts import disc_heart


class ReadsLabels(nn.Module):
    """Takes each pixel's value for its label, and notes what it was given."""

    def __init__(self):
        super().__init__()
        self.inputs = []

    def forward(self, image):
        self.inputs.append(image)
        return -20 * (image - torch.arange(4.0).reshape(4, 1, 1, 1)) ** 2


def cine(*centres):
    return torch.from_numpy(np.stack([disc_heart((200, 170), centre) for centre in centres])).float()[None]


@pytest.mark.parametrize("options", [{}, {"augment": True}, {"poses": 3}, {"windows": True}, {"locate": False}])
@pytest.mark.parametrize("patch_size", [(64, 64, 1), (32, 32, 4), (224, 64, 8)])
def test_every_way_of_looking_puts_labels_back_in_place(options, patch_size):
    frames, network = cine((150, 20), (148, 22)), ReadsLabels()
    assert HeartInferer(patch_size, **options)(frames, network).max(2).indices.equal(frames.long())
    if options.get("windows"):
        assert {image.shape[2:] for image in network.inputs} == {patch_size}


def test_all_poses_and_either_slice_order_give_one_answer():
    torch.manual_seed(0)
    frames, network = torch.rand(1, 2, 16, 16, 3), SliceUNet("tiny", context=1).eval()
    infer = HeartInferer((16, 16, 1), augment=True, locate=False)
    found = infer(frames, network)
    assert infer(frames.flip(4), network).flip(5).equal(found)
    torch.testing.assert_close(infer(frames.rot90(1, (2, 3)), network).rot90(-1, (3, 4)), found)


def test_only_the_first_frame_is_seen_whole():
    frames, network = cine(*[(60, 100)] * 10), ReadsLabels()
    HeartInferer((64, 64, 1))(frames, network)
    assert sum(image.numel() for image in network.inputs) == 6 * (200 * 170 + 10 * 64 * 64)


def test_the_box_grows_when_the_heart_leaves_it():
    frames = cine((60, 100), (60, 100), (90, 100))
    assert HeartInferer((64, 64, 1))(frames, ReadsLabels()).max(2).indices.equal(frames.long())


@pytest.mark.parametrize("blank", [[0], [0, 1], [0, 1, 2]])
def test_blank_frames_hide_no_heart(blank):
    frames = cine(*[(60, 100)] * 3)
    frames[0, blank] = 0
    assert HeartInferer((64, 64, 1))(frames, ReadsLabels()).max(2).indices.equal(frames.long())


def test_cinemas_input_is_clipped_scaled_and_then_padded_at_the_end():
    frame, network = 50 + 900 * torch.rand(20, 24, 3, generator=torch.Generator().manual_seed(0)), ReadsLabels()
    HeartInferer((32, 32, 4), windows=True, box_percentiles=(0.95, 99.5))(frame[None, None], network)
    low, high = np.percentile(frame, [0.95, 99.5])
    expected = ((frame.numpy().clip(low, high) - low) / (high - low) * 255).astype(np.uint8) / 255
    np.testing.assert_allclose(network.inputs[-1][0, 0], np.pad(expected, ((0, 12), (0, 8), (0, 1))), atol=1e-6)


@pytest.mark.parametrize("shape", [(16, 144), (90, 12)])
def test_orthogonalising_keeps_directions_and_evens_their_lengths(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, -1, shape[1])
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalise(matrix) @ right.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-2, rtol=0)
    assert core.diag().min() > 0.6 and core.diag().max() < 1.25


def test_muon_steps_a_matrix_as_torchs_does_and_a_bias_as_adam():
    torch.manual_seed(0)
    ours, theirs = nn.Conv2d(4, 8, 3), nn.Linear(36, 8)
    theirs.load_state_dict({"weight": ours.weight.flatten(1), "bias": ours.bias})
    optimisers = [
        Muon(ours.parameters(), 0.01, 0.1),
        torch.optim.Muon([theirs.weight], 0.01, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam([theirs.bias], 0.01, betas=(0.9, 0.99)),
    ]
    for _ in range(5):
        theirs.weight.grad, theirs.bias.grad = torch.randn(8, 36), torch.randn(8)
        ours.weight.grad, ours.bias.grad = theirs.weight.grad.reshape(8, 4, 3, 3).clone(), theirs.bias.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours.weight.flatten(1), theirs.weight, atol=1e-3, rtol=0)
    torch.testing.assert_close(ours.bias, theirs.bias)


@pytest.mark.parametrize(
    ("native", "size", "halved"), [(True, "small", True), (True, "tiny", False), (False, "small", False)]
)
def test_the_bundle_runs_a_network_of_the_starters_size_in_bfloat16_where_that_is_native(
    monkeypatch, native, size, halved
):
    monkeypatch.setattr("custom.engines.precision.native_bfloat16", lambda: native)
    parser, network, types = ConfigParser(), SliceUNet(size, context=1).eval(), []
    parser.read_config(BUNDLES / "cardiac_segmentation" / "configs" / "inference.json")
    network.register_forward_hook(lambda *_: types.append(torch.is_autocast_enabled("cpu")))
    parser.get_parsed_content("inferer")(torch.rand(1, 1, 16, 16, 1), network)
    assert set(types) == {halved}
