"""Mixed precision on any device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from monai.inferers import Inferer
from torch import Tensor, nn

from custom.networks.devices import in_pieces, use_true_float32

# Weights below which casting usually costs a processor more than bfloat16 saves. A UNet gains sooner.
LARGE_NETWORK = 20_000_000


class AutocastInferer(Inferer):
    """Runs the network in mixed precision, and returns float32.

    `precision` is `float32`, `bfloat16` or `auto`: on a GPU bfloat16, or float16 if it has none; on a processor
    bfloat16 if it is native there (emulated, it is several times slower) and the network has over `large` weights.

    Outside training, a batch that the device has no memory for goes through in smaller pieces.
    """

    def __init__(self, precision: str = "auto", large: int = LARGE_NETWORK) -> None:
        self.precision, self.large = precision, large
        use_true_float32()

    def __call__(self, inputs: Tensor, network: Callable, *args: Any, **kwargs: Any) -> Any:
        return in_pieces(partial(self._run, network, **kwargs), inputs, *args)

    def _run(self, network: Callable, inputs: Tensor, *args: Any, **kwargs: Any) -> Any:
        dtype = autocast_type(inputs.device, self.precision, network, self.large)
        if dtype is None:
            return network(inputs, *args, **kwargs)
        with torch.autocast(inputs.device.type, dtype):
            outputs = network(inputs, *args, **kwargs)
        return {key: _full(value) for key, value in outputs.items()} if isinstance(outputs, dict) else _full(outputs)


def autocast_type(
    device: torch.device | str, precision: str, network: Callable | None = None, large: int = LARGE_NETWORK
) -> torch.dtype | None:
    """The type that `AutocastInferer` computes in, or None for plain float32."""
    kind = torch.device(device).type
    if precision != "auto":
        return torch.bfloat16 if precision == "bfloat16" else None
    if kind == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if kind == "cpu" and native_bfloat16() and isinstance(network, nn.Module):
        return torch.bfloat16 if sum(p.numel() for p in network.parameters()) > large else None
    return None


def native_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def needs_loss_scaling(device: torch.device | str, precision: str) -> bool:
    """For a trainer's `amp`: only float16 gradients underflow."""
    return autocast_type(device, precision) == torch.float16


def _full(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value
