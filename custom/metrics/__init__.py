"""Scores, intervals and probes."""

from custom.heart.signs import list_signs

__all__ = ["list_signs"]
