"""Predicting takes other kernels than training, and must give what those give."""

import pytest
import torch
from torch.nn import functional

from custom.engines.precision import native_bfloat16
from custom.networks import CineEncoder, ConvUNetR, DinoEncoder, fused
from custom.networks.cine import convunetr

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch was built without oneDNN")


@pytest.fixture(autouse=True)
def products(monkeypatch):
    """Small networks take the paths of large ones, on any processor. Gives the calls of oneDNN's product."""
    calls, product = [], fused._product
    monkeypatch.setattr(fused, "_product", lambda *arguments: calls.append(1) or product(*arguments))
    for name, value in {"_PAYS": True, "_LEAST_WEIGHTS": 0, "_LEAST_KEYS": 0, "_QUERIES_AT_ONCE": 5}.items():
        monkeypatch.setattr(fused, name, value)
    monkeypatch.setattr(convunetr, "_BAND", 5000)
    torch.manual_seed(0)
    return calls


@pytest.mark.parametrize("stem", ["cinema", "overlapping"])
@pytest.mark.parametrize(("batch", "depth"), [(1, 1), (1, 2), (2, 3)])
def test_a_segmenter_predicts_what_it_computes_with_gradients(products, stem, batch, depth):
    network, image = ConvUNetR("tiny", (64, 32, depth), stem=stem).eval(), torch.rand(batch, 1, 64, 32, depth)
    expected = network(image)
    assert not products
    with torch.no_grad():
        torch.testing.assert_close(network(image), expected, atol=2e-5, rtol=0)
        with torch.autocast("cpu", enabled=native_bfloat16()):  # elsewhere oneDNN may refuse it, and is never asked
            torch.testing.assert_close(network(image).float(), expected, atol=0.1, rtol=0)
    assert products


def test_dino_predicts_what_it_computes_with_gradients(products):
    encoder, image = DinoEncoder(), torch.rand(2, 1, 56, 56)
    expected = encoder(image)
    with torch.no_grad():
        torch.testing.assert_close(encoder(image), expected, atol=1e-4, rtol=0)
    assert products


def test_attention_is_torchs_for_fewer_queries_than_keys():
    query, key, value = torch.randn(2, 7, 24) * 3, *torch.randn(2, 2, 11, 24)
    heads = (part.unflatten(2, (3, 8)).transpose(1, 2) for part in (query, key, value))
    expected = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
    with torch.no_grad():
        torch.testing.assert_close(fused.attend(query, key, value, 3), expected)


@torch.no_grad()
def test_a_trace_holds_no_operator_that_a_gpu_lacks():
    network, image = ConvUNetR("tiny", (32, 32, 2), stem="cinema").eval(), torch.rand(1, 1, 32, 32, 2)
    assert "mkldnn" not in str(torch.jit.trace(network, image, check_trace=False).inlined_graph)


@torch.no_grad()
def test_float64_stays_float64(products):
    tokens = CineEncoder("tiny", (32, 32, 2), stem="cinema").double()(torch.rand(1, 1, 32, 32, 2).double()).tokens
    assert tokens.dtype == torch.float64
    assert not products
