"""A run's folder: settings, result files, export as a bundle, tracking."""

from custom.runs.alignments import Alignments
from custom.runs.calibrator import Calibrator
from custom.runs.cine_results import CineResults
from custom.runs.classification import ClassifierResults
from custom.runs.covariate_analyses import KendallTable, ScoresWithinStrata
from custom.runs.export import load_weights
from custom.runs.folder import RunFolder
from custom.runs.prediction import predict
from custom.runs.pretrained import load_pretrained, pretrained_setting
from custom.runs.probing import EmbeddingProbes
from custom.runs.reconstruction import ReconstructionResults
from custom.runs.results import Results
from custom.runs.saliency import MedIDLExplanations
from custom.runs.segmentation import SegmentationResults
from custom.runs.segmenters import choose_segmenter, flag_limits, load_segmenter, weight_sources
from custom.runs.steps import run_steps
from custom.runs.stock_label import accept_label_request, publish_weights
from custom.runs.voting import join_ensemble

__all__ = [
    "Alignments",
    "Calibrator",
    "CineResults",
    "ClassifierResults",
    "EmbeddingProbes",
    "KendallTable",
    "MedIDLExplanations",
    "ReconstructionResults",
    "Results",
    "RunFolder",
    "ScoresWithinStrata",
    "SegmentationResults",
    "accept_label_request",
    "choose_segmenter",
    "flag_limits",
    "join_ensemble",
    "load_pretrained",
    "load_segmenter",
    "load_weights",
    "predict",
    "pretrained_setting",
    "publish_weights",
    "run_steps",
    "weight_sources",
]
