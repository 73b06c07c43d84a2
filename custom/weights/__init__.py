"""Reading, checking and adapting weights: one loader for every bundle."""

from custom.weights.pretrained import holds_segmenter, load_pretrained, pretrained_setting

__all__ = ["holds_segmenter", "load_pretrained", "pretrained_setting"]
