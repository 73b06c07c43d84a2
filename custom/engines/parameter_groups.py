"""The optimiser's parameter groups, for training from scratch and for fine-tuning."""

from typing import Any

from torch import nn

from custom.errors import InputError
from custom.networks.cine.encoder import CineEncoder


def _depths_below_head(encoder: CineEncoder) -> dict[nn.Parameter, int]:
    blocks = encoder.transformer.blocks
    entry = [*encoder.stem.parameters(), *encoder.projection.parameters(), encoder.transformer.cls_token]
    depths = dict.fromkeys(entry, len(blocks) + 1)
    for index, block in enumerate(blocks):
        depths.update(dict.fromkeys(block.parameters(), len(blocks) - index))
    return depths


def parameter_groups(
    network: nn.Module,
    learning_rate: float,
    weight_decay: float,
    layer_decay: float = 1.0,
    freeze_encoder: bool = False,
) -> list[dict[str, Any]]:
    """Groups for Muon or AdamW, the one with the full rate first. Biases, norms and learned tokens get no weight decay.

    Args:
        layer_decay: each block of a `CineEncoder` learns this much more slowly than the one above it, and the stem
            more slowly than the first block.
        freeze_encoder: keep the weights and the batch-norm statistics of `network.encoder` as they are.
    """
    if not (isinstance(layer_decay, int | float) and 0 < layer_decay <= 1):
        raise InputError(f"layer_decay is {layer_decay}: set it above 0 and at most 1, which is no decay.")
    encoder = getattr(network, "encoder", None)
    if freeze_encoder:
        if not isinstance(encoder, nn.Module):
            raise InputError(f"freeze_encoder is set, but {type(network).__name__} has no encoder: leave it out.")
        encoder.requires_grad_(False)
        for module in encoder.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                # Engines put the whole network in training mode at every step.
                module.register_forward_pre_hook(_use_stored_statistics)
    depths = _depths_below_head(encoder) if isinstance(encoder, CineEncoder) and layer_decay < 1 else {}

    groups: dict[tuple[int, bool], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            exempt = parameter.ndim < 2 or name.endswith("_token")
            groups.setdefault((depths.get(parameter, 0), exempt), []).append(parameter)
    return [
        {
            "params": parameters,
            "lr": learning_rate * layer_decay**depth,
            "weight_decay": 0.0 if exempt else weight_decay,
        }
        for (depth, exempt), parameters in sorted(groups.items())
    ]


def _use_stored_statistics(norm: nn.Module, inputs: Any) -> None:
    norm.eval()
