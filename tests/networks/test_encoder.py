import pytest
import torch

from custom.errors import InputError
from custom.networks import CineEncoder, ConvUNetR, HiddenPatches, MaskedAutoencoder, ResNet50

STEMS = ["cinema", "overlapping", "coarse"]
DEVICES = ["meta", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


@pytest.mark.parametrize("stem", STEMS)
@pytest.mark.parametrize(("depth", "z_stride", "grid"), [(6, 2, (2, 3, 3)), (5, 1, (2, 3, 5)), (1, 2, (2, 3, 1))])
def test_the_third_axis_is_time_depth_or_absent(stem, depth, z_stride, grid):
    encoder = CineEncoder("tiny", (32, 48, depth), 2, stem, z_stride=z_stride)
    features = encoder(torch.rand(2, 2, 32, 48, depth))
    assert features.volume().shape == (2, encoder.width, *grid)
    for skip, channels, (x, y, z) in zip(features.skips, encoder.stem.channels, encoder.stem.strides, strict=True):
        assert skip.shape == (2, channels, 32 // x, 48 // y, depth // z)


@pytest.mark.parametrize("stem", STEMS)
def test_with_every_token_visible_in_any_order_a_mask_changes_nothing(stem):
    encoder, image = CineEncoder("tiny", (32, 48, 4), stem=stem).eval(), torch.rand(1, 1, 32, 48, 4)
    order = torch.randperm(12)
    torch.testing.assert_close(encoder(image, order[None]).tokens, encoder(image).tokens[:, order], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": "huge"}, "one of tiny, small, base"),
        ({"stem": "conv"}, "one of cinema, overlapping, coarse"),
        ({"image_size": (60, 64, 8)}, r"multiple of \[16, 16, 2\]"),
        ({"image_size": (64, 64, 7)}, r"multiple of \[16, 16, 2\]"),
        ({"image_size": (64, 64)}, "frames or slices"),
    ],
)
def test_impossible_settings_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        CineEncoder(**arguments)


@pytest.mark.parametrize("stem", STEMS)
@pytest.mark.parametrize("depth", [1, 3])
def test_a_traced_segmenter_is_right_for_another_batch(stem, depth):
    network, image = ConvUNetR("tiny", (32, 64, depth), stem=stem).eval(), torch.rand(2, 1, 32, 64, depth)
    logits = network(image)
    assert logits.shape == (2, 4, 32, 64, depth)
    torch.testing.assert_close(torch.jit.trace(network, torch.rand_like(image[:1]), check_trace=False)(image), logits)


@pytest.mark.parametrize("stem", STEMS)
@pytest.mark.parametrize("kind", [ConvUNetR, MaskedAutoencoder])
def test_checkpointing_keeps_less_and_learns_the_same(kind, stem):
    def step(checkpointing):
        torch.manual_seed(0)
        network, kept = kind("tiny", (32, 32, 4), stem=stem, drop_path=0.3, checkpointing=checkpointing), []
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(1) or tensor, lambda tensor: tensor):
            loss = network(torch.rand(2, 1, 32, 32, 4)).square().mean()
        loss.backward()
        return len(kept), [parameter.grad for parameter in network.parameters()], list(network.buffers())

    (plain, *expected), (fewer, *found) = step(False), step(True)
    assert fewer < plain
    assert all(gradient is not None for gradient in expected[0])
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("stem", STEMS)
def test_everything_stays_on_the_device(device, stem):
    """The meta device holds no values, so a step that would make the host wait for a GPU fails on it."""
    image = torch.rand(2, 1, 32, 32, 4, device=device)
    for correct in (False, True):
        network = MaskedAutoencoder("tiny", (32, 32, 4), stem, correct_interpolation=correct).to(device)
        HiddenPatches(network)(image)["predicted"].sum().backward()
        assert {parameter.grad.device.type for parameter in network.parameters()} == {device}
        assert {output.device.type for output in network.eval().outputs(image).values()} == {device}
    assert ConvUNetR("tiny", (64, 64, 2), stem=stem).to(device)(image).device.type == device


@pytest.mark.parametrize("device", ["cpu", DEVICES[1]])
@pytest.mark.parametrize("stem", STEMS)
@pytest.mark.parametrize("correct", [False, True])
def test_bfloat16_trains_and_gives_nearly_the_same_reconstruction(device, stem, correct):
    torch.manual_seed(0)
    network = MaskedAutoencoder("tiny", (32, 32, 8), stem, correct_interpolation=correct).eval()
    image = torch.rand(2, 1, 32, 32, 8)
    expected = network(image)
    network, image = network.to(device), image.to(device)
    with torch.autocast(device, torch.bfloat16):
        found, pairs = network.outputs(image)["reconstruction"], HiddenPatches(network)(image)
    torch.testing.assert_close(found.cpu(), expected, atol=0.05, rtol=0)
    (pairs["predicted"] - pairs["original"]).square().mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("frames", [4, 8, 12])
@pytest.mark.parametrize("stem", ["cinema", "overlapping", "resnet"])
def test_bfloat16_gives_the_gradients_of_float32_on_shallow_maps(stem, frames):
    torch.manual_seed(0)
    encoder = ResNet50("tiny", 1) if stem == "resnet" else CineEncoder("tiny", (32, 32, frames), stem=stem)
    inputs = {}
    for layer in encoder.modules():
        if isinstance(layer, torch.nn.Conv3d):
            layer.register_forward_pre_hook(lambda layer, given: inputs.update({layer: torch.randn_like(given[0])}))
    encoder.eval()(torch.rand(2, 1, 32, 32, frames))
    for layer, volume in list(inputs.items()):
        with torch.autocast("cpu", torch.bfloat16):
            mixed = layer(volume)
        upstream = torch.randn(mixed.shape)
        found, expected = (torch.autograd.grad(y.float(), layer.weight, upstream)[0] for y in (mixed, layer(volume)))
        assert torch.cosine_similarity(found.flatten(), expected.flatten(), 0) > 0.99


@pytest.mark.parametrize("stem", STEMS)
def test_a_traced_autoencoder_remembers_no_device(stem):
    traced = torch.jit.trace(MaskedAutoencoder("tiny", (32, 32, 4), stem).eval(), torch.rand(1, 2, 32, 32, 4))
    assert "Device = prim::Constant" not in str(traced.inlined_graph)
