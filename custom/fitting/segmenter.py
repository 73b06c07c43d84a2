"""Refining the starter segmenter on a classifier's training subjects, where they have masks."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.engines import SupervisedTrainer
from monai.handlers import LrScheduleHandler
from monai.optimizers import WarmupCosineSchedule

from custom.data.datasets import SubjectDataset
from custom.data.samplers import Draw
from custom.engines import Muon, PrepareTargets, ReadAheadLoader, parameter_groups
from custom.engines.heart_signs import load_segmenter
from custom.losses import SegmentationLoss
from custom.networks import NamedLogits
from custom.runs.job import Job
from custom.shipped import SEGMENTATION
from custom.weights.storage import WEIGHTS, save_tensors

_REFINED = Path("models") / "segmenter.pt"
_BATCH, _LEARNING_RATE, _WEIGHT_DECAY = 8, 1e-3, 0.1


def find_starter(bundle_root: str) -> str:
    """The segmenter's weights that a trained bundle carries, or else the starter's."""
    own = Path(bundle_root) / _REFINED
    return str(own if own.is_file() else SEGMENTATION / WEIGHTS)


def outlined_views(outlines: SubjectDataset) -> list[str]:
    """The views that `refine_segmenter` learns."""
    stacks = (stack for index in range(len(outlines)) for stack in outlines.prepared(index)["_outlined"])
    return sorted({stack["view"] for stack in stacks})


def refine_segmenter(job: Job, starter: str, outlines: SubjectDataset, steps: int, device: str) -> str:
    """The file of the weights to outline with: the `starter`, trained for `steps` on the `outlines`, if there are any.

    It is short, so the first process does it alone, and a stopped run does it again.
    """
    slices = [sum(len(s["image"]) for s in outlines.prepared(index)["_outlined"]) for index in range(len(outlines))]
    if not (steps and sum(slices) and job.writes):
        return starter
    drawn = np.random.default_rng(outlines.seed).choice(len(slices), (steps, _BATCH), p=np.divide(slices, sum(slices)))
    batches = [[Draw(int(item), step, place) for place, item in enumerate(row)] for step, row in enumerate(drawn)]
    network = load_segmenter(starter).to(device)
    optimizer = Muon(parameter_groups(network, _LEARNING_RATE, _WEIGHT_DECAY), _LEARNING_RATE)
    schedule: Any = WarmupCosineSchedule(optimizer, steps // 10, steps)
    SupervisedTrainer(
        torch.device(device),
        1,
        ReadAheadLoader(outlines, batch_sampler=batches),
        NamedLogits(network),
        optimizer,
        SegmentationLoss(),
        prepare_batch=PrepareTargets(["target"]),
        train_handlers=[LrScheduleHandler(schedule, print_lr=False, epoch_level=False)],
        decollate=False,
    ).run()
    save_tensors(job.folder / _REFINED, {key: value.cpu().contiguous() for key, value in network.state_dict().items()})
    return str(job.folder / _REFINED)
