"""What each of the two processes of `test_distributed.py` does."""

import json
import os
import sys
from datetime import timedelta

import monai.bundle
import torch.distributed as dist

from custom.engines import leave_processes


def work(rank, jobs, folder):
    """Train the `jobs`, predict with the toy, and note in `folder` which paths were written."""
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NVIDIA_TF32_OVERRIDE="0")
    # A file stands in for torchrun's store, which would listen on every network interface.
    meeting = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group("gloo", store=meeting, rank=rank, world_size=2, timeout=timedelta(minutes=3))
    written = []

    def note_writes(event, arguments):
        if event in ("os.rename", "os.mkdir") or (event == "open" and "w" in str(arguments[1])):
            written.append(str(arguments[0]))

    sys.addaudithook(note_writes)
    for arguments in jobs:
        monai.bundle.run(**arguments, finalize=[])
    (folder / f"written{rank}.json").write_text(json.dumps(written))
    shared = {"dataset_dir": str(folder / "vectors"), "output_dir": str(folder / "archive"), "report#sections": []}
    dist.barrier()
    written.clear()
    monai.bundle.run(config_file=str(folder / "two" / "toy" / "configs" / "inference.json"), **shared)
    (folder / f"archived{rank}.json").write_text(json.dumps(written))
    leave_processes()
