import copy

import huggingface_hub
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from custom.errors import InputError
from custom.networks import CineEncoder, ConvUNetR, MaskedAutoencoder
from custom.weights import load_pretrained, pretrained_setting
from custom.weights.adaptation import match_weights

STEMS = ["cinema", "overlapping", "coarse"]
CLIP = (32, 48, 4)


def run_of(network, folder):
    (folder / "models").mkdir()
    torch.save(network.state_dict(), folder / "models" / "model.pt")
    return folder


def classifier(classes=2, **encoder):
    network = nn.ModuleDict({"encoder": CineEncoder("tiny", CLIP, **encoder), "classifier": nn.Linear(32, classes)})
    network.register_buffer("threshold", torch.rand(()))
    return network.eval()


@pytest.mark.parametrize("stem", STEMS)
def test_a_further_input_channel_starts_without_effect(stem, tmp_path):
    source, network = MaskedAutoencoder("tiny", CLIP, stem).eval(), classifier(stem=stem, in_channels=2)
    summary = load_pretrained(network, run_of(source, tmp_path))
    image = torch.rand(2, 2, *CLIP)
    torch.testing.assert_close(network.encoder(image).tokens, source.encoder(image[:, :1]).tokens, atol=1e-4, rtol=0)
    assert "Adapted: further input channels start at zero (1)." in summary
    assert "Left random: threshold (1), classifier (2)." in summary
    assert "Not used: decoder" in summary


@pytest.mark.parametrize("stem", STEMS)
def test_a_segmenters_2d_stem_sees_a_still_cine_as_it_saw_the_frame(stem, tmp_path):
    source, network = ConvUNetR("tiny", (32, 32, 1), stem=stem).eval(), classifier(stem=stem)
    assert "Left random: threshold (1), encoder.fusion" in load_pretrained(network, run_of(source, tmp_path))
    frame = torch.rand(2, 1, 32, 48, 1)
    found = network.encoder(frame.repeat(1, 1, 1, 1, 4)).skips[-1]
    torch.testing.assert_close(found, source.encoder(frame).skips[-1].expand_as(found), atol=1e-4, rtol=0)


@pytest.mark.parametrize("stem", STEMS)
@pytest.mark.parametrize("slices", [1, 3])
def test_a_cine_encoder_starts_a_segmenter_inside_a_wrapper(stem, slices, tmp_path):
    source = classifier(stem=stem, in_channels=2)
    network = nn.Sequential(ConvUNetR("tiny", (64, 64, slices), stem=stem))
    load_pretrained(network, run_of(source, tmp_path))
    left_random = {key.split(".")[1] for key in match_weights(source.state_dict(), network).random}
    assert left_random == {"image_skip", "down", "skips", "levels", "head"}
    assert torch.equal(network[0].encoder.transformer.cls_token, source.encoder.transformer.cls_token)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_head_is_taken_only_if_it_fits_and_fitted_values_never(classes, tmp_path):
    source, network = classifier(), classifier(classes)
    summary = load_pretrained(network, run_of(source, tmp_path))
    assert torch.equal(network.classifier.bias, source.classifier.bias) == (classes == 2)
    assert ("classifier" in summary.splitlines()[3]) == (classes == 3)
    assert network.threshold != source.threshold


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: MaskedAutoencoder("small", stem="coarse"), "Set size to small and stem to coarse"),
        (lambda: classifier(stem="cinema"), "Set size to tiny and stem to cinema"),
        (lambda: classifier(depth=2), "2 blocks, but this network has the overlapping stem, width 32 and 1 blocks"),
        (lambda: classifier(stem_channels=(4, 8, 24)), r"has shape \[24, 8, 3, 3, 3\] there"),
        (lambda: nn.Linear(2, 2), "hold no cine encoder"),
    ],
)
def test_weights_that_do_not_fit_are_refused_and_change_nothing(source, message, tmp_path):
    network = classifier()
    before = copy.deepcopy(network.state_dict())
    with pytest.raises(InputError, match=message):
        load_pretrained(network, run_of(source(), tmp_path))
    torch.testing.assert_close(network.state_dict(), before)


def test_a_network_without_the_encoder_loads_whole_or_not_at_all(tmp_path):
    source, network = nn.Linear(2, 3), nn.Linear(2, 3)
    load_pretrained(network, run_of(source, tmp_path))
    assert torch.equal(network.weight, source.weight)
    with pytest.raises(InputError, match="don't fit: weight has shape"):
        load_pretrained(nn.Linear(2, 4), tmp_path)
    with pytest.raises(InputError, match="the network has no bias"):
        load_pretrained(nn.Linear(2, 3, bias=False), tmp_path)
    torch.save({"model": classifier().state_dict()}, tmp_path / "other.pt")
    with pytest.raises(InputError, match="Linear has none"):
        load_pretrained(network, tmp_path / "other.pt")


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("runs/mae", lambda path: None, "doesn't exist"),
        ("empty", lambda path: path.mkdir(), "no weights at"),
        ("page.safetensors", lambda path: path.write_text("<html>"), "can't be read as weights"),
        ("module.pt", lambda path: torch.save(nn.Linear(2, 2), path), "can't be read as weights"),
        ("tensor.pt", lambda path: torch.save(torch.ones(3), path), "other than named tensors"),
        ("nan.pt", lambda path: torch.save({"weight": torch.tensor(torch.nan)}, path), "weight in .* is not finite"),
    ],
)
def test_what_is_no_weights_file_is_named(name, write, message, tmp_path):
    write(tmp_path / name)
    with pytest.raises(InputError, match=message):
        load_pretrained(classifier(), tmp_path / name)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("mathpluscode/CineMA", "pretrained/cinema.safetensors"),
        ("mathpluscode/cinema/a/b.safetensors", "a/b.safetensors"),
    ],
)
def test_cinemas_name_asks_the_hub_for_its_file(name, file, monkeypatch, tmp_path):
    source, network = classifier(), classifier()
    save_file(source.state_dict(), tmp_path / "cached.safetensors")
    hub = {("mathpluscode/CineMA", file): tmp_path / "cached.safetensors"}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *address: hub[address])
    load_pretrained(network, name)
    assert torch.equal(network.classifier.weight, source.classifier.weight)


def test_without_a_network_the_error_says_how_to_pass_a_file(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"resolve/main/pretrained/cinema.safetensors .* --pretrained FILE"):
        load_pretrained(classifier(), "mathpluscode/CineMA")


def test_settings_follow_the_weights(tmp_path):
    run = run_of(MaskedAutoencoder("tiny", stem="coarse"), tmp_path)
    assert [pretrained_setting(run, name, "default") for name in ("size", "stem")] == ["tiny", "coarse"]
    assert pretrained_setting(None, "size", "small") == "small"
    assert load_pretrained(classifier(), None) is None
