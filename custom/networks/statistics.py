"""Batch statistics and random draws over all the processes that train together."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from custom.processes import rank_and_world


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor) -> Tensor:
        total = value.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return _Sum.forward(ctx, gradients[0])


def sum_over_processes(value: Tensor) -> Tensor:
    """The sum of every process's `value`, with gradients. In a lone process, `value`."""
    return _Sum.apply(value) if rank_and_world()[1] > 1 else value


def global_moments(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel's mean and biased variance, and the count behind them, over all processes: (B, C, ...) to (C,).

    All three are zero if no process has a sample.
    """
    axes, shape = [0, *range(2, x.ndim)], [1, -1] + [1] * (x.ndim - 2)
    x = x.float()
    totals = sum_over_processes(torch.cat([x.sum(axes), x.new_full((1,), x.numel() // x.shape[1])]))
    count = totals[-1].detach()
    mean = totals[:-1] / count.clamp(min=1)
    return mean, sum_over_processes((x - mean.view(shape)).square().sum(axes)) / count.clamp(min=1), count


def global_batch_norm(norm: Any, x: Tensor) -> Tensor:
    """What the batch norm `norm` would make of `x` (B, C, ...) if it saw every process's batch."""
    if not norm.training:
        return type(norm).forward(norm, x)
    mean, variance, count = global_moments(x)
    if norm.track_running_stats:
        with torch.no_grad():
            norm.num_batches_tracked += 1
            momentum = (norm.momentum or 1 / norm.num_batches_tracked) * count.clamp(max=1)  # none of an empty batch
            norm.running_mean.lerp_(mean, momentum)
            norm.running_var.lerp_(variance * count / (count - 1).clamp(min=1), momentum)
    shape = [1, -1] + [1] * (x.ndim - 2)
    y = (x - mean.view(shape)) * (variance + norm.eps).rsqrt().view(shape)
    return (y * norm.weight.view(shape) + norm.bias.view(shape) if norm.affine else y).to(x.dtype)


def global_rand(batch: int, *shape: int, device: torch.device) -> Tensor:
    """Uniform numbers (batch, ...): this process's rows of what one process would draw for the whole batch."""
    rank, world = rank_and_world()
    return torch.rand(batch * world, *shape, device=device)[rank::world]
