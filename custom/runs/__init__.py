"""A run's life: settings, steps, folder, export as a bundle, older formats, tracking."""

from custom.runs.in_process import predict
from custom.runs.migration import accept_label_request, choose_segmenter
from custom.runs.segmenter import find_segmenter
from custom.runs.steps import run_steps

__all__ = ["accept_label_request", "choose_segmenter", "find_segmenter", "predict", "run_steps"]
