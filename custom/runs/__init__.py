"""A run's folder: settings, result files, export as a bundle, tracking."""

from custom.runs.classification import ClassifierResults
from custom.runs.export import load_weights
from custom.runs.folder import RunFolder
from custom.runs.pretrained import load_pretrained
from custom.runs.probing import EmbeddingProbes
from custom.runs.results import Results
from custom.runs.steps import run_steps

__all__ = [
    "ClassifierResults",
    "EmbeddingProbes",
    "Results",
    "RunFolder",
    "load_pretrained",
    "load_weights",
    "run_steps",
]
