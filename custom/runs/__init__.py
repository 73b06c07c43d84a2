"""A run's folder: settings, result files, export as a bundle, tracking."""

from custom.audit.covariates import KendallTable, ScoresWithinStrata
from custom.audit.embeddings import EmbeddingProbes
from custom.results.alignments import Alignments
from custom.results.base import Results
from custom.results.cines import CineResults
from custom.results.classification import ClassifierResults
from custom.results.explanations import MedIDLExplanations
from custom.results.reconstruction import ReconstructionResults
from custom.results.segmentation import SegmentationResults
from custom.runs.export import load_weights
from custom.runs.folder import RunFolder
from custom.runs.in_process import predict
from custom.runs.segmenters import choose_segmenter, flag_limits, load_segmenter, weight_sources
from custom.runs.steps import run_steps
from custom.runs.stock_label import accept_label_request, publish_weights
from custom.runs.voting import join_ensemble
from custom.weights.pretrained import load_pretrained, pretrained_setting

__all__ = [
    "Alignments",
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
