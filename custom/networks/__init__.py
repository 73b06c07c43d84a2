"""Plain torch modules, which know nothing of files, configs or engines."""

from custom.networks.calibration import Calibration
from custom.networks.cine.autoencoder import HiddenPatches, MaskedAutoencoder
from custom.networks.cine.baselines import PlainCNN, PlainViT, ResNet50
from custom.networks.cine.convunetr import ConvUNetR
from custom.networks.cine.discriminant import Discriminant
from custom.networks.cine.encoder import CineEncoder
from custom.networks.cine.format1 import Anatomy, MoViD
from custom.networks.cine.mamba import MambaUNet
from custom.networks.cine.movid import MoViDNet, MoViDTraining
from custom.networks.cine.regression import anatomy_for
from custom.networks.cine.stems import Stem
from custom.networks.cine.unet import SliceUNet
from custom.networks.medidl.dino import DinoEncoder
from custom.networks.medidl.fixed_encoders import EdgeEncoder, ImageNetEncoder, PixelEncoder, TangentEncoder
from custom.networks.medidl.learned_encoders import GINEncoder, ResidualEncoder, SwinEncoder, ViTEncoder
from custom.networks.medidl.logistic import LogisticBaseline
from custom.networks.medidl.measures import MeasureEncoder
from custom.networks.medidl.model import MedIDL, MedIDLOutputs
from custom.networks.medidl.regions import RegionEncoder
from custom.networks.wrappers import AllOutputs, NamedLogits

__all__ = [
    "AllOutputs",
    "Anatomy",
    "Calibration",
    "CineEncoder",
    "ConvUNetR",
    "DinoEncoder",
    "Discriminant",
    "EdgeEncoder",
    "GINEncoder",
    "HiddenPatches",
    "ImageNetEncoder",
    "LogisticBaseline",
    "MambaUNet",
    "MaskedAutoencoder",
    "MeasureEncoder",
    "MedIDL",
    "MedIDLOutputs",
    "MoViD",
    "MoViDNet",
    "MoViDTraining",
    "NamedLogits",
    "PixelEncoder",
    "PlainCNN",
    "PlainViT",
    "RegionEncoder",
    "ResNet50",
    "ResidualEncoder",
    "SliceUNet",
    "Stem",
    "SwinEncoder",
    "TangentEncoder",
    "ViTEncoder",
    "anatomy_for",
]
