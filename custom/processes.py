"""The processes that train together."""

import torch.distributed as dist


def rank_and_world() -> tuple[int, int]:
    """This process's number, and how many processes train together."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else (0, 1)
