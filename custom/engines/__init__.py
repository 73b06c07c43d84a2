"""What MONAI's trainers and handlers lack."""

from custom.engines.batches import PrepareTargets, PrepareViews
from custom.engines.distributed import GlobalBatchLoss, distribute, join_processes, leave_processes, local_device
from custom.engines.epochs import BestEpoch, EpochSeed
from custom.engines.format2 import IndexToBodyd, MeasureHeartd
from custom.engines.heart_signs import HeartSignsd, OutlineHeartd, use_anatomy
from custom.engines.loaders import ReadAheadLoader, default_workers, on_gpu
from custom.engines.muon import Muon
from custom.engines.parameter_groups import parameter_groups
from custom.engines.precision import AutocastInferer, needs_loss_scaling
from custom.engines.segmentation import HeartInferer, OutlineDice, PrepareScan, SliceSampler, ViewInferer, collate_scans
from custom.engines.training import train
from custom.engines.validation import ClassifierMetric, ReconstructionMetric, SubjectMetric

__all__ = [
    "AutocastInferer",
    "BestEpoch",
    "ClassifierMetric",
    "EpochSeed",
    "GlobalBatchLoss",
    "HeartInferer",
    "HeartSignsd",
    "IndexToBodyd",
    "MeasureHeartd",
    "Muon",
    "OutlineDice",
    "OutlineHeartd",
    "PrepareScan",
    "PrepareTargets",
    "PrepareViews",
    "ReadAheadLoader",
    "ReconstructionMetric",
    "SliceSampler",
    "SubjectMetric",
    "ViewInferer",
    "collate_scans",
    "default_workers",
    "distribute",
    "join_processes",
    "leave_processes",
    "local_device",
    "needs_loss_scaling",
    "on_gpu",
    "parameter_groups",
    "train",
    "use_anatomy",
]
