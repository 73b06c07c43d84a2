"""Scores, intervals and probes."""

from custom.heart.signs import format_2_signs as list_signs  # saved configs of that format name it

__all__ = ["list_signs"]
