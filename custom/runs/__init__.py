"""A run's folder: settings, result files, export as a bundle, tracking."""

from custom.runs.results import Results

__all__ = ["Results"]
