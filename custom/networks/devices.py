"""What it takes for a GPU to give a processor's results: full precision, and no more at once than fits."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def use_true_float32() -> None:
    """By default, cards since Ampere round a float32 convolution's inputs to 10 bits (TF32)."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def in_pieces(function: Callable[..., Any], *batches: Tensor) -> Any:
    """`function(*batches)`, in halves of their first axis for as long as the device runs out of memory.

    The function must treat each row by itself, and give a tensor or a dictionary of tensors with the same rows.
    """
    try:
        return function(*batches)
    except torch.OutOfMemoryError:
        if len(batches[0]) < 2 or torch.is_grad_enabled():  # a backward pass needs all pieces at once
            raise
    # Not in the handler, whose traceback holds on to the failed attempt's tensors.
    first, second = (in_pieces(function, *half) for half in zip(*(batch.chunk(2) for batch in batches), strict=True))
    if isinstance(first, dict):
        return {key: torch.cat([first[key], second[key]]) for key in first}
    return torch.cat([first, second])
