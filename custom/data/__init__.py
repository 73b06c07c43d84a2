"""Cohorts from folders and tables, readers, splits, samplers and the phantom."""

from custom.data.classes import infer_classes, named_classes
from custom.data.cohort import read_cohort
from custom.data.datasets import SubjectDataset, SubjectStream, check_cohort, prepare_subjects
from custom.data.home import home
from custom.data.image import Image
from custom.data.masks import read_masks
from custom.data.names import safe_name
from custom.data.outlines import (
    by_network,
    known_views,
    learned_views,
    of_trained_views,
    outlined_subjects,
    outlined_views,
    untrained_views,
)
from custom.data.samplers import EpochSampler, ShardSampler
from custom.data.splits import split_cohort
from custom.data.synthetic.connectomes import default_connectomes, write_connectomes
from custom.data.synthetic.phantom import write_phantom
from custom.data.views import infer_views
from custom.data.volumes import read_image, write_like

__all__ = [
    "EpochSampler",
    "Image",
    "ShardSampler",
    "SubjectDataset",
    "SubjectStream",
    "by_network",
    "check_cohort",
    "default_connectomes",
    "home",
    "infer_classes",
    "infer_views",
    "known_views",
    "learned_views",
    "named_classes",
    "of_trained_views",
    "outlined_subjects",
    "outlined_views",
    "prepare_subjects",
    "read_cohort",
    "read_image",
    "read_masks",
    "safe_name",
    "split_cohort",
    "untrained_views",
    "write_connectomes",
    "write_like",
    "write_phantom",
]
