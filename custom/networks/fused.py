"""Linear layers and attention that predict through oneDNN on AMD's processors.

torch gives these products to MKL, which does not use AVX-512 there, and so has half of oneDNN's speed. oneDNN's
operator has no gradient and suits no other device, so training, tracing and compiling get torch's usual ones.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_CPU = torch.cpu.get_capabilities()
_PAYS = "AMD" in _CPU.get("cpu_name", "") and _CPU.get("avx512_bf16", False)  # Zen 4 and later
_LEAST_WEIGHTS, _LEAST_KEYS = 4096, 256  # below these, a call costs more than it saves
_QUERIES_AT_ONCE = 600  # so that their scores stay in the cache


def onednn_type(values: Tensor) -> torch.dtype | None:
    """The type in which oneDNN may compute on `values`, or None unless a processor is predicting."""
    recorded = torch.is_grad_enabled() or torch.jit.is_tracing() or torch.compiler.is_compiling()
    if recorded or not (values.is_cpu and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return None
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else values.dtype
    return dtype if dtype in (torch.float32, torch.bfloat16) else None


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "gelu" if gelu else "none", [], "none")


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    if _PAYS and (dtype := onednn_type(rows)) and weight.numel() >= _LEAST_WEIGHTS:
        return _product(rows.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype), gelu)
    rows = functional.linear(rows, weight, bias)
    return functional.gelu(rows) if gelu else rows


class Linear(nn.Linear):
    def forward(self, rows: Tensor, gelu: bool = False) -> Tensor:
        return linear(rows, self.weight, self.bias, gelu)


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
    """Attention of queries (B, Q, E) over keys and values (B, K, E)."""
    query, key, value = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in (query, key, value))
    if not (_PAYS and onednn_type(query) == query.dtype and key.shape[2] >= _LEAST_KEYS):
        return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
    parts = (part.flatten(0, 1).contiguous() for part in (query * query.shape[3] ** -0.5, key, value.mT))
    mixed = [
        _product(_product(rows, keys).softmax(-1), values)
        for queries, keys, values in zip(*parts, strict=True)
        for rows in queries.split(_QUERIES_AT_ONCE)
    ]
    return torch.cat(mixed).view(query.shape).transpose(1, 2).flatten(2)
