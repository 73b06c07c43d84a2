"""Scores, intervals, probes and cardiac volumes."""

from custom.metrics.signs import list_signs
from custom.metrics.ventricles import measure_heart, volume_curves

__all__ = ["list_signs", "measure_heart", "volume_curves"]
