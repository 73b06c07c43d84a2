"""MONAI dictionary transforms for cines, connectomes, brains and X-rays."""

from custom.transforms.clips import ResampleCined, ScaleCined
from custom.transforms.labels import EncodeLabeld
from custom.transforms.motion import TemporalDifferenceCropd
from custom.transforms.views import LoadViewsd

__all__ = ["EncodeLabeld", "LoadViewsd", "ResampleCined", "ScaleCined", "TemporalDifferenceCropd"]
