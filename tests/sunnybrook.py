"""The Sunnybrook stack: a GE scanner, with the cardiologists' LV cavity on 15 images."""

import tarfile

import numpy as np
import pandas as pd
from PIL import Image

from custom.data import read_cohort
from custom.metrics.overlap import dice


def unpack(data, folder):
    """Unpack the study into `folder`/study, and return it as a subject."""
    with tarfile.open(data / "cardiac" / "sunnybrook_dicom" / "SCD0002001.tar.xz") as archive:
        archive.extractall(folder / "study", filter="data")
    (subject,) = read_cohort(folder / "study")
    return subject


def lv_dice(masks, data):
    """Of labels (X, Y, Z, T), slices from the base, over the outlined images together."""
    source = data / "cardiac" / "sunnybrook_dicom"
    table = pd.read_csv(source / "masks.csv")
    truth = np.stack([np.array(Image.open(source / name).convert("L")).T > 0 for name in table["mask"]], axis=2)
    return dice(masks[:, :, table["slice_from_base"], table["phase_index"]] == 3, truth)
