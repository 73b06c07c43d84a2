"""Reading, checking and adapting weights: one loader for every bundle."""

from custom.weights.long_axes import long_axis_network, save_long_axes
from custom.weights.pretrained import holds_segmenter, load_pretrained, pretrained_setting

__all__ = ["holds_segmenter", "load_pretrained", "long_axis_network", "pretrained_setting", "save_long_axes"]
