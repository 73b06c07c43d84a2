"""Plain torch modules, which know nothing of files, configs or engines."""

from custom.networks.autoencoder import HiddenPatches, MaskedAutoencoder
from custom.networks.convunetr import ConvUNetR
from custom.networks.encoder import CineEncoder
from custom.networks.stems import Stem
from custom.networks.wrappers import AllOutputs

__all__ = ["AllOutputs", "CineEncoder", "ConvUNetR", "HiddenPatches", "MaskedAutoencoder", "Stem"]
