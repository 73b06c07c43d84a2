"""Scores, intervals, probes and cardiac volumes."""

from custom.metrics.ventricles import measure_heart, volume_curves

__all__ = ["measure_heart", "volume_curves"]
