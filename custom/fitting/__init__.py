"""What is fitted beside a run's training: discriminant, erasure, calibration."""

from custom.fitting.calibration import Calibrator
from custom.fitting.choices import VoteTrials
from custom.fitting.discriminant import fit_anatomy
from custom.fitting.medidl import (
    CondensedDataset,
    PrepareCovariates,
    RefitErasure,
    fit_baseline,
    fit_medidl,
)
from custom.fitting.regression import fit_number_anatomy
from custom.fitting.views import align_views, count_views

__all__ = [
    "Calibrator",
    "CondensedDataset",
    "PrepareCovariates",
    "RefitErasure",
    "VoteTrials",
    "align_views",
    "count_views",
    "fit_anatomy",
    "fit_baseline",
    "fit_medidl",
    "fit_number_anatomy",
]
