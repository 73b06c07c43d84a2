"""Cohorts from folders and tables, readers, splits, samplers and the phantom."""

from custom.data.classes import infer_classes, match_labels
from custom.data.datasets import SubjectDataset, SubjectStream, prepare_subjects
from custom.data.home import home
from custom.data.samplers import EpochSampler, ShardSampler
from custom.data.splits import split_cohort

__all__ = [
    "EpochSampler",
    "ShardSampler",
    "SubjectDataset",
    "SubjectStream",
    "home",
    "infer_classes",
    "match_labels",
    "prepare_subjects",
    "split_cohort",
]
