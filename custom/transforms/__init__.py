"""MONAI dictionary transforms for cines, connectomes, brains and X-rays."""

from custom.transforms.cine_augmentation import RandCined
from custom.transforms.clips import ResampleCined, ScaleCined
from custom.transforms.covariates import EncodeCovariatesd, infer_covariates
from custom.transforms.graphs import LoadConnectomed, LoadFMRId
from custom.transforms.hearts import LoadHeartd, LoadOutlinesd, SplitScansd
from custom.transforms.images import LoadT1d, LoadXRayd
from custom.transforms.long_axes import RandLongAxisPatchd
from custom.transforms.masks import RestoreMaskd
from custom.transforms.measures import LoadMeasuresd
from custom.transforms.modalities import describe_inputs
from custom.transforms.motion import TemporalDifferenceCropd
from custom.transforms.one_clip import RandClipd, count_clips
from custom.transforms.patches import RandHeartPatchd, RandScannerd
from custom.transforms.views import LoadViewsd

__all__ = [
    "EncodeCovariatesd",
    "LoadConnectomed",
    "LoadFMRId",
    "LoadHeartd",
    "LoadMeasuresd",
    "LoadOutlinesd",
    "LoadT1d",
    "LoadViewsd",
    "LoadXRayd",
    "RandCined",
    "RandClipd",
    "RandHeartPatchd",
    "RandLongAxisPatchd",
    "RandScannerd",
    "ResampleCined",
    "RestoreMaskd",
    "ScaleCined",
    "SplitScansd",
    "TemporalDifferenceCropd",
    "count_clips",
    "describe_inputs",
    "infer_covariates",
]
