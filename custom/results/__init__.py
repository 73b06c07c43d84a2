"""What each task writes: tables, masks and pictures."""

from custom.results.bundles import medidl_results, movid_results, note_registrations
from custom.results.classification import ClassifierResults
from custom.results.reconstruction import ReconstructionResults
from custom.results.segmentation import SegmentationResults

__all__ = [
    "ClassifierResults",
    "ReconstructionResults",
    "SegmentationResults",
    "medidl_results",
    "movid_results",
    "note_registrations",
]
