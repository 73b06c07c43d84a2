"""Refining the starter segmenter on a classifier's training subjects, where they have masks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.engines import SupervisedTrainer
from monai.handlers import LrScheduleHandler
from monai.optimizers import WarmupCosineSchedule

from custom.data.datasets import SubjectDataset, prepare_subjects
from custom.data.samplers import Draw
from custom.data.views import LONG_AXES
from custom.engines import Muon, PrepareTargets, ReadAheadLoader, parameter_groups
from custom.errors import InputError
from custom.losses import SegmentationLoss
from custom.networks import NamedLogits
from custom.runs.job import Job
from custom.shipped import SEGMENTATION
from custom.weights.segmenter import Segmenter
from custom.weights.storage import WEIGHTS

_REFINED = Path("models") / "segmenter.pt"
_BATCH, _LEARNING_RATE, _WEIGHT_DECAY = 8, 1e-3, 0.1


def find_starter(*bundles: str | None) -> str:
    """The segmenter of the first of these bundles that carries one, or else the starter's weights."""
    carried = (Path(bundle).expanduser() / _REFINED for bundle in bundles if bundle)
    return str(next(filter(Path.is_file, carried), SEGMENTATION / WEIGHTS))


def use_anatomy(setting: Any, views: Sequence[str], starter: str, outlines: SubjectDataset) -> bool:
    """What the setting `anatomy` comes to; None means wherever the `starter` knows a view, or can learn it."""
    if setting not in (None, True, False):
        raise InputError(f"anatomy is {setting!r}: set it to true or false, or leave it out.")
    if setting is False or not set(views) <= set(LONG_AXES):
        return setting is not False
    prepare_subjects(outlines)
    possible = not (Segmenter.read(starter).long_axes | _outlined_views(outlines)).isdisjoint(views)
    if setting and not possible:
        raise InputError(
            "anatomy is true, but the segmenter knows none of these long axes, and no training subject has a mask of "
            "the LV and the myocardium in them. Add a short axis or masks, or leave it out."
        )
    return possible


def _outlined_views(outlines: SubjectDataset) -> set[str]:
    return {stack["view"] for index in range(len(outlines)) for stack in outlines.prepared(index)["_outlined"]}


def refine_segmenter(job: Job, starter: str | None, outlines: SubjectDataset, steps: int, device: str) -> str | None:
    """The file of the weights to outline with: the `starter`, trained for `steps` on the `outlines`, if there are any.

    It is short, so the first process does it alone, and a stopped run does it again.
    """
    slices, incomplete = [], 0
    for sample in map(outlines.prepared, range(len(outlines))):
        slices.append(sum(len(stack["image"]) for stack in sample["_outlined"]))
        incomplete += sample["_incomplete"]
    if incomplete:
        job.warn([f"The masks of {incomplete} frames lack the LV, the myocardium or the RV, and were not learned."])
    if not (starter and sum(slices) and job.writes):
        return starter
    drawn = np.random.default_rng(outlines.seed).choice(len(slices), (steps, _BATCH), p=np.divide(slices, sum(slices)))
    batches = [[Draw(int(item), step, place) for place, item in enumerate(row)] for step, row in enumerate(drawn)]
    network, long_axes = Segmenter.read(starter)
    network.to(device)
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
    Segmenter(network, long_axes | _outlined_views(outlines)).write(job.folder / _REFINED)
    return str(job.folder / _REFINED)
