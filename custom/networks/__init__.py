"""Plain torch modules, which know nothing of files, configs or engines."""

from custom.networks.anatomy import Anatomy
from custom.networks.autoencoder import HiddenPatches, MaskedAutoencoder
from custom.networks.baselines import PlainCNN, PlainViT, ResNet50
from custom.networks.calibration import Calibration
from custom.networks.convunetr import ConvUNetR
from custom.networks.encoder import CineEncoder
from custom.networks.fixed_encoders import EdgeEncoder, ImageNetEncoder, PixelEncoder, TangentEncoder
from custom.networks.learned_encoders import GINEncoder, ResidualEncoder, SwinEncoder, ViTEncoder
from custom.networks.logistic import LogisticBaseline
from custom.networks.medidl import MedIDL, MedIDLOutputs
from custom.networks.movid import MoViD, MoViDTraining
from custom.networks.segmenters import Ensemble, NamedLogits
from custom.networks.stems import Stem
from custom.networks.unet import SliceUNet
from custom.networks.wrappers import AllOutputs

__all__ = [
    "AllOutputs",
    "Anatomy",
    "Calibration",
    "CineEncoder",
    "ConvUNetR",
    "EdgeEncoder",
    "Ensemble",
    "GINEncoder",
    "HiddenPatches",
    "ImageNetEncoder",
    "LogisticBaseline",
    "MaskedAutoencoder",
    "MedIDL",
    "MedIDLOutputs",
    "MoViD",
    "MoViDTraining",
    "NamedLogits",
    "PixelEncoder",
    "PlainCNN",
    "PlainViT",
    "ResNet50",
    "ResidualEncoder",
    "SliceUNet",
    "Stem",
    "SwinEncoder",
    "TangentEncoder",
    "ViTEncoder",
]
