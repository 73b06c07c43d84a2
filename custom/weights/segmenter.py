"""The file of the segmenter that MoViD measures with."""

from pathlib import Path
from typing import NamedTuple, Self

import torch

from custom.data.views import UNNAMED
from custom.heart.structures import LONG_AXES
from custom.networks.cine.unet import SliceUNet
from custom.weights.adaptation import describe_segmenter
from custom.weights.storage import read_weights, save_tensors

_LEARNABLE = (*LONG_AXES, UNNAMED)  # in the order in which they are saved


class Segmenter(NamedTuple):
    """A network that outlines the short axis, and the `long_axes` of which it has learned masks too."""

    network: SliceUNet
    long_axes: set[str]  # `UNNAMED` is one whose view nothing states

    @classmethod
    def read(cls, weights: str | Path) -> Self:
        state = read_weights(weights)
        learned = state.pop("long_axes", torch.zeros(len(_LEARNABLE)))
        found = describe_segmenter(state) or {}
        network = SliceUNet(found["size"], context=found["context"])
        network.load_state_dict(state)
        return cls(network, {view for view, known in zip(_LEARNABLE, learned, strict=True) if known})

    def write(self, path: Path) -> None:
        state = {key: value.cpu().contiguous() for key, value in self.network.state_dict().items()}
        save_tensors(path, state | {"long_axes": torch.tensor([view in self.long_axes for view in _LEARNABLE])})
