"""Losses as plain torch modules."""

from custom.losses.reconstruction import ReconstructionLoss

__all__ = ["ReconstructionLoss"]
