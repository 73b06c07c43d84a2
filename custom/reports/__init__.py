"""Figures and the HTML page, drawn from saved results only."""

from custom.reports.classification import classifier_scores, embedding_maps, probe_table
from custom.reports.page import Report
from custom.reports.training import learning_curves

__all__ = ["Report", "classifier_scores", "embedding_maps", "learning_curves", "probe_table"]
