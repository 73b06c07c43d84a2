"""Reading, checking and adapting weights: one loader for every bundle."""

from custom.weights.pretrained import load_pretrained, pretrained_setting

__all__ = ["load_pretrained", "pretrained_setting"]
