"""Plain torch modules, which know nothing of files, configs or engines."""

from custom.networks.anatomy import Anatomy
from custom.networks.autoencoder import HiddenPatches, MaskedAutoencoder
from custom.networks.baselines import PlainCNN, PlainViT, ResNet50
from custom.networks.calibration import Calibration
from custom.networks.convunetr import ConvUNetR
from custom.networks.encoder import CineEncoder
from custom.networks.movid import MoViD, MoViDTraining
from custom.networks.segmenters import NamedLogits
from custom.networks.stems import Stem
from custom.networks.unet import SliceUNet
from custom.networks.wrappers import AllOutputs

__all__ = [
    "AllOutputs",
    "Anatomy",
    "Calibration",
    "CineEncoder",
    "ConvUNetR",
    "HiddenPatches",
    "MaskedAutoencoder",
    "MoViD",
    "MoViDTraining",
    "NamedLogits",
    "PlainCNN",
    "PlainViT",
    "ResNet50",
    "SliceUNet",
    "Stem",
]
