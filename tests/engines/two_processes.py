"""What each of the two processes of `test_distributed.py` does. The folder to work in is the one argument."""

import json
import os
import sys
from datetime import timedelta
from pathlib import Path

import monai.bundle
import torch.distributed as dist

from custom.engines import leave_processes

folder = Path(sys.argv[1])
# A file stands in for torchrun's store, which would listen on every network interface.
meeting = dist.FileStore(str(folder / "store"), 2)
dist.init_process_group("gloo", store=meeting, rank=int(os.environ["RANK"]), world_size=2, timeout=timedelta(minutes=3))
written = []


def note_writes(event, arguments):
    if event in ("os.rename", "os.mkdir") or (event == "open" and "w" in str(arguments[1])):
        written.append(str(arguments[0]))


sys.addaudithook(note_writes)
for arguments in json.loads((folder / "jobs.json").read_text()):
    monai.bundle.run(**arguments, finalize=[])
(folder / f"written{dist.get_rank()}.json").write_text(json.dumps(written))
shared = {"dataset_dir": str(folder / "vectors"), "output_dir": str(folder / "archive"), "report#sections": []}
dist.barrier()
written.clear()
monai.bundle.run(config_file=str(folder / "two" / "toy" / "configs" / "inference.json"), **shared)
(folder / f"archived{dist.get_rank()}.json").write_text(json.dumps(written))
leave_processes()
