"""Training in several processes as if in one: batch statistics and losses see the global batch."""

import os
from datetime import timedelta
from typing import Any

import ignite.distributed as idist
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from custom.networks.statistics import global_batch_norm, sum_over_processes
from custom.processes import rank_and_world

# In a study the others wait while the first predicts and reports, which can take hours; NCCL's own limit is ten
# minutes. A process that fails still ends them all, since torchrun sees to that.
_PATIENCE = timedelta(days=2)


def local_device() -> str:
    """This process's GPU under `torchrun`, or the processor."""
    return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"


def join_processes(device: str) -> None:
    """Join the processes that `torchrun` started."""
    if "RANK" not in os.environ:
        raise SystemExit("error: multi_gpu_train.json needs torchrun. Start it with `torchrun -m monai.bundle run`.")
    gpu = torch.device(device).type == "cuda"
    if gpu:
        torch.cuda.set_device(device)
    if not dist.is_initialized():
        dist.init_process_group("nccl" if gpu else "gloo", timeout=_PATIENCE)
    # ignite's first rank query is a collective call, so every process makes it now.
    idist.sync()


def leave_processes() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
        idist.sync()


def distribute(network: nn.Module) -> nn.Module:
    """`network` with its gradients and batch norms shared among the processes; alone, as it is."""
    if rank_and_world()[1] == 1:
        return network
    for module in network.modules():
        if isinstance(module, _BatchNorm):
            # torch's SyncBatchNorm runs on GPUs only, and would replace the modules that the optimiser holds.
            module.forward = global_batch_norm.__get__(module)  # type: ignore[method-assign]
    shared = DistributedDataParallel(network, find_unused_parameters=True)
    shared.broadcast_buffers = False  # they stay equal by themselves; the argument's name differs between versions
    return shared


class GlobalBatchLoss(nn.Module):
    """Applies `loss` to the outputs and targets of all processes, with gradients through the gather."""

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, outputs: Any, targets: Any) -> Tensor:
        return self.loss(_gather(outputs), _gather(targets))


def _gather(value: Any) -> Any:
    """(B, ...) in each process to (B x processes, ...), in the order that one process would have had."""
    rank, world = rank_and_world()
    if isinstance(value, dict):
        return {key: _gather(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_gather(item) for item in value]
    if world == 1 or not isinstance(value, Tensor):
        return value
    local = value.to(torch.uint8) if value.dtype == torch.bool else value
    slots = torch.stack([local if other == rank else torch.zeros_like(local) for other in range(world)], dim=1)
    return sum_over_processes(slots).flatten(0, 1).to(value.dtype)
