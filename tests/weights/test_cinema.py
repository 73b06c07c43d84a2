"""CineMA's checkpoints in our networks, against outputs of CineMA's own classes on random weights."""

import csv
import itertools
import json
import re
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from custom.errors import InputError
from custom.networks import CineEncoder, ConvUNetR, MaskedAutoencoder
from custom.networks.cine.patches import Positions, Selection, take
from custom.weights import load_pretrained
from custom.weights.adaptation import match_weights

FIXTURES = Path(__file__).parents[3] / "shared" / "reference" / "cinema"
NARROW = {"stem_channels": (8, 16), "width": 32, "depth": 2, "heads": 4}

pytestmark = pytest.mark.skipif(not FIXTURES.is_dir(), reason="CineMA's fixtures are not beside the repository")


def fixture(name):
    """The weights' file, the inputs and outputs, and each view's size."""
    views = json.loads((FIXTURES / f"{name}_config.json").read_text())["views"]
    sizes = {view: [*entry["image_size"], 1][:3] for view, entry in views.items()}
    return FIXTURES / f"{name}_weights.safetensors", load_file(FIXTURES / f"{name}_io.safetensors"), sizes


def volume(image):
    return image if image.ndim == 5 else image[..., None]


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def one_view(weights, view, folder):
    state = {k: v for k, v in load_file(weights).items() if "_dict." not in k or k.split(".")[1] == view}
    save_file(state, folder / f"{view}.safetensors")
    return folder / f"{view}.safetensors"


def encoder_from(weights, size, **arguments):
    network = nn.ModuleDict({"encoder": CineEncoder("base", size, **NARROW, **arguments)})
    load_pretrained(network, weights)
    return network.encoder.eval()


def together(encoders, images, visible=None):
    """CineMA passes all views through the transformer at once, and so do its fixtures."""
    chosen = {v: Selection(e.grid_of(images[v].shape[2:]), visible and visible[v]) for v, e in encoders.items()}
    maps = {v: e.stem(images[v], chosen[v]) for v, e in encoders.items()}
    tokens = torch.cat([e.embed(maps[v], chosen[v]) for v, e in encoders.items()], dim=1)
    encoded = next(iter(encoders.values())).transformer(tokens)
    parts = encoded[:, 1:].split([selection.count for selection in chosen.values()], dim=1)
    fused = {v: encoders[v].fusion(part, maps[v], chosen[v]) for v, part in zip(encoders, parts, strict=True)}
    return encoded[:, :1], fused


def test_a_long_axis_frame_has_cinemas_features():
    weights, io, sizes = fixture("mae")
    features = encoder_from(weights, sizes["lax_4c"])(volume(io["input.lax_4c"]))
    close(features.tokens, io["alone.lax_4c"])
    close(features.cls, io["alone.cls"][:, 0])
    close(features.skips[1], volume(io["full.lax_4c.stem1"]))


def test_a_stack_of_slices_takes_the_short_axis_stem():
    weights, io, sizes = fixture("mae")
    features = encoder_from(weights, sizes["sax"], z_stride=1)(io["input.sax"])
    close(features.skips[1], io["full.sax.stem1"])


@pytest.mark.parametrize(("name", "channels"), [("mae", 1), ("classifier", 2)])
def test_every_view_has_cinemas_features(name, channels, tmp_path):
    weights, io, sizes = fixture(name)
    encoders = {
        view: encoder_from(one_view(weights, view, tmp_path), size, z_stride=1, in_channels=channels)
        for view, size in sizes.items()
    }
    cls, features = together(encoders, {view: volume(io[f"input.{view}"]) for view in sizes})
    close(cls, io["features.cls"])
    for view in sizes:
        close(features[view], io[f"features.{view}"])


@pytest.mark.parametrize("resized", ["on loading", "on calling"])
def test_another_input_size_gives_what_cinema_gives(resized):
    weights, io, sizes = fixture("mae")
    images = {view: volume(io[f"resized.input.{view}"]) for view in ("sax", "lax_4c")}
    encoders = {
        view: encoder_from(weights, image.shape[2:] if resized == "on loading" else sizes[view], z_stride=1)
        for view, image in images.items()
    }
    for view, features in together(encoders, images)[1].items():
        close(features, io[f"resized.features.{view}"])


def test_the_autoencoder_predicts_cinemas_hidden_patches(tmp_path):
    weights, io, sizes = fixture("mae")
    networks, visible, hidden = {}, {}, {}
    for view, size in sizes.items():
        networks[view] = MaskedAutoencoder(
            "base", size, correct_interpolation=False, decoder=(16, 2, 2), z_stride=1, **NARROW
        ).eval()
        assert "Left random: nothing" in load_pretrained(networks[view], one_view(weights, view, tmp_path))
        mask = io[f"mask.{view}"]
        visible[view], hidden[view] = (part.nonzero()[:, 1].reshape(len(mask), -1) for part in (~mask, mask))
    images = {view: volume(io[f"input.{view}"]) for view in sizes}
    _, fused = together({view: network.encoder for view, network in networks.items()}, images, visible)
    context = torch.cat([networks[view].decoder.context(fused[view], visible[view]) for view in sizes], dim=1)
    for view, network in networks.items():
        close(fused[view], io[f"masked.{view}.fused"])
        predicted = network.pixels(network.decoder(context, hidden[view]))
        close(predicted, io[f"pred.{view}"])
        original = take(network.patches(images[view][:, 0]), hidden[view])
        close((predicted - original).square().mean(), io[f"loss.{view}"])


@pytest.mark.parametrize("name", ["seg2d", "seg3d"])
def test_a_fine_tuned_segmenter_loads_whole_and_gives_cinemas_logits(name):
    weights, io, sizes = fixture(name)
    [(view, size)] = sizes.items()
    network = ConvUNetR("base", size, channels=(4, 8, 16, 20, 24), **NARROW).eval()
    summary = load_pretrained(network, weights)
    assert summary.endswith("Adapted: nothing.\nLeft random: nothing.\nNot used: nothing.")
    close(network(volume(io[f"input.{view}"])), volume(io["logits"]))


def test_a_segmenter_with_another_decoder_is_refused():
    weights, _, sizes = fixture("seg2d")
    with pytest.raises(InputError, match="segmenter doesn't fit"):
        load_pretrained(ConvUNetR("base", sizes["lax_4c"], channels=(4, 8, 16, 20, 32), **NARROW), weights)


def test_inflated_over_time_the_stem_sees_a_still_cine_as_cinema_sees_its_frame():
    weights, io, sizes = fixture("mae")
    encoder = encoder_from(weights, [*sizes["lax_4c"][:2], 6])
    features = encoder(io["input.lax_4c"][..., None].repeat(1, 1, 1, 1, 6))
    close(features.skips[1], io["full.lax_4c.stem1"][..., None].repeat(1, 1, 1, 1, 3))
    table = encoder.positions.table
    close(table.mean(dim=3).flatten(1).T, load_file(weights)["enc_down_dict.lax_4c.pos_embed"][0])
    assert (table[..., 0] - table[..., 1]).abs().max() > 0.5


def test_our_table_of_positions_is_cinemas_on_a_square_grid():
    close(Positions(32, (4, 4, 1))((4, 4, 1)), load_file(fixture("mae")[0])["enc_down_dict.lax_2c.pos_embed"])


def expand(key):
    pieces = re.split(r"\{(.*?)\}", key)
    for index in range(1, len(pieces), 2):
        first, dots, last = pieces[index].partition("..")
        pieces[index] = map(str, range(int(first), int(last) + 1)) if dots else first.split(",")
    return ["".join(parts) for parts in itertools.product(*([p] if isinstance(p, str) else p for p in pieces))]


def base_checkpoint(model):
    """Keys and shapes without memory; only the tables of positions have values."""
    state = {}
    with (FIXTURES / "base_keys.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            shape = [int(length) for length in row["shape"].split("x")]
            if row["model"] == model and row["key"].endswith("pos_embed"):
                grid = (12, 12, 16) if shape[1] == 2304 else (16, 16, 1)
                state[row["key"]] = Positions(shape[2], grid)(grid)
            elif row["model"] == model:
                state.update({key: torch.empty(shape, device="meta") for key in expand(row["key"])})
    return state


@pytest.mark.parametrize(
    ("model", "view", "keys"),
    [("mae", view, 603) for view in ("sax", "lax_2c", "lax_3c", "lax_4c")]
    + [
        (f"{task}_{view}", view, keys)
        for task, keys in (("seg", 380), ("classifier", 250))
        for view in ("sax", "lax_4c")
    ],
)
def test_every_key_and_shape_of_the_base_models_is_accounted_for(model, view, keys):
    state = base_checkpoint(model)
    assert len(state) == keys
    size = (192, 192, 16) if view == "sax" else (256, 256, 1)
    with torch.device("meta"):
        if model == "mae":
            network = MaskedAutoencoder("base", size, correct_interpolation=False, z_stride=1)
        elif model.startswith("seg"):
            network = ConvUNetR("base", size)
        else:
            network = nn.ModuleDict({"encoder": CineEncoder("base", size, 2, z_stride=1)})
    if view in ("lax_2c", "lax_3c"):  # never chosen while the four-chamber stem is there
        state = {key: value for key, value in state.items() if not re.search(rf"\.lax_(?!{view[-2:]})", key)}

    match = match_weights(state, network)
    assert (match.view, match.random, match.adapted) == (view, [], {})
    spare = r"pred_head_dict\." if model.startswith("classifier") else rf"\w+_dict\.(?!{view})"
    assert match.unused == [key for key in state if re.match(spare, key)]
    used = sum(value.numel() for key, value in state.items() if key not in match.unused)
    assert used == sum(value.numel() for value in network.state_dict().values())


def test_the_base_autoencoder_starts_a_cine_model_and_a_segmenter():
    with torch.device("meta"):
        cine, segmenter = MaskedAutoencoder("base", (128, 128, 16), correct_interpolation=False), ConvUNetR("base")
    match = match_weights(base_checkpoint("mae"), cine)
    assert (match.view, match.random) == ("lax_4c", [])
    assert not any(key.startswith("encoder.") for key in match_weights(base_checkpoint("mae"), segmenter).random)
    with pytest.raises(InputError, match="Set size to base and stem to cinema"):
        match_weights(base_checkpoint("mae"), MaskedAutoencoder("small"))
