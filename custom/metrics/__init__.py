"""Scores, intervals, probes and cardiac volumes."""
