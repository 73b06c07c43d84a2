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


def outlines(data):
    """The cardiologists' LV cavity (X, Y), by slice from the base and frame."""
    source = data / "cardiac" / "sunnybrook_dicom"
    return {
        (row.slice_from_base, row.phase_index): np.array(Image.open(source / row.mask).convert("L")).T > 0
        for row in pd.read_csv(source / "masks.csv").itertuples()
    }


def lv_dice(masks, data):
    """Of labels (X, Y, Z, T), slices from the base, over the outlined images together."""
    truth = outlines(data)
    return dice(np.stack([masks[:, :, *place] == 3 for place in truth]), np.stack(list(truth.values())))
