"""The long-axis network, whose weights lie beside a segmentation bundle's `model.pt`."""

from pathlib import Path

from torch import nn

from custom.heart.structures import STRUCTURES
from custom.networks.cine.unet import SliceUNet
from custom.shipped import SEGMENTATION
from custom.weights.pretrained import load_whole
from custom.weights.storage import save_tensors

LONG_AXIS_WEIGHTS = Path("models") / "long_axes.pt"


def long_axis_network(*bundles: str | Path | None) -> SliceUNet:
    """With the weights of the first of these folders that has some, else with the starter's."""
    files = [Path(str(bundle)).expanduser() / LONG_AXIS_WEIGHTS for bundle in (*bundles, SEGMENTATION) if bundle]
    network = SliceUNet("small", out_channels=len(STRUCTURES) + 1)
    load_whole(network, next((file for file in files if file.is_file()), files[-1]))
    return network


def save_long_axes(network: nn.Module | None, bundle: Path) -> None:
    if network is not None:
        state = {key: value.cpu().contiguous() for key, value in network.state_dict().items()}
        save_tensors(bundle / LONG_AXIS_WEIGHTS, state)
