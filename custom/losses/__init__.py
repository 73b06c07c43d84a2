"""Losses as plain torch modules."""

from custom.losses.medidl import CovariateAlignmentLoss, MedIDLLoss
from custom.losses.movid import CrossViewConsistencyLoss, DiseaseContrastiveLoss, MoViDLoss, ViewContrastiveLoss
from custom.losses.reconstruction import ReconstructionLoss
from custom.losses.segmentation import SegmentationLoss

__all__ = [
    "CovariateAlignmentLoss",
    "CrossViewConsistencyLoss",
    "DiseaseContrastiveLoss",
    "MedIDLLoss",
    "MoViDLoss",
    "ReconstructionLoss",
    "SegmentationLoss",
    "ViewContrastiveLoss",
]
