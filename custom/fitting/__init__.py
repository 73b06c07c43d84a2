"""What is fitted in closed form: discriminant, erasure, calibration."""

from custom.fitting.anatomy import fit_anatomy, use_anatomy
from custom.fitting.calibration import Calibrator
from custom.fitting.medidl import (
    CondensedDataset,
    PrepareCovariates,
    RefitErasure,
    fit_baseline,
    fit_medidl,
)
from custom.fitting.view_alignment import align_views

__all__ = [
    "Calibrator",
    "CondensedDataset",
    "PrepareCovariates",
    "RefitErasure",
    "align_views",
    "fit_anatomy",
    "fit_baseline",
    "fit_medidl",
    "use_anatomy",
]
