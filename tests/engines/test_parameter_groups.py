import copy

import pytest
import torch
from torch import nn

from custom.engines import parameter_groups
from custom.errors import InputError
from custom.networks import ConvUNetR


def settings(network, groups):
    names = {parameter: name for name, parameter in network.named_parameters()}
    return {names[parameter]: (group["lr"], group["weight_decay"]) for group in groups for parameter in group["params"]}


def test_the_rate_falls_block_by_block_towards_the_stem():
    network = ConvUNetR("tiny", depth=2)
    groups = parameter_groups(network, 1.0, 0.1, layer_decay=0.5)
    found = settings(network, groups)
    assert groups[0]["lr"] == 1.0
    assert sum(len(group["params"]) for group in groups) == len(found) == len(list(network.parameters()))
    assert found["head.weight"] == (1.0, 0.1)
    assert found["encoder.transformer.norm.weight"] == (1.0, 0.0)
    assert found["encoder.transformer.blocks.1.mlp.fc1.weight"] == (0.5, 0.1)
    assert found["encoder.transformer.blocks.0.mlp.fc1.bias"] == (0.25, 0.0)
    assert found["encoder.stem.layers.0.conv.weight"] == (0.125, 0.1)
    assert found["encoder.transformer.cls_token"] == (0.125, 0.0)


def test_a_frozen_encoder_keeps_its_weights_and_statistics():
    network = ConvUNetR("tiny", (32, 32, 1))
    before = copy.deepcopy(network.state_dict())
    optimizer = torch.optim.AdamW(parameter_groups(network, 0.1, 0.1, freeze_encoder=True))
    network.train()(torch.rand(2, 1, 32, 32, 1)).square().mean().backward()
    optimizer.step()
    unchanged = {key for key, value in network.state_dict().items() if torch.equal(value, before[key])}
    assert unchanged == {key for key in before if key.startswith("encoder.")}


def test_a_network_without_an_encoder_has_one_rate_and_nothing_to_freeze():
    network = nn.Linear(2, 2)
    assert settings(network, parameter_groups(network, 1.0, 0.1, 0.5)) == {"weight": (1.0, 0.1), "bias": (1.0, 0.0)}
    with pytest.raises(InputError, match="Linear has no encoder"):
        parameter_groups(network, 1.0, 0.1, freeze_encoder=True)


@pytest.mark.parametrize("decay", [0, 75, "high"])
def test_an_impossible_decay_is_named(decay):
    with pytest.raises(InputError, match="layer_decay"):
        parameter_groups(nn.Linear(2, 2), 1.0, 0.1, decay)
