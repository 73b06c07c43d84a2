"""MONAI dictionary transforms for cines, connectomes, brains and X-rays."""

from custom.transforms.labels import EncodeLabeld

__all__ = ["EncodeLabeld"]
