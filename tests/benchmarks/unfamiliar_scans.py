"""How often the warning "unlike the training data" meets real held-out scans, and spoilt copies of them.

python tests/benchmarks/unfamiliar_scans.py ../shared/data
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from monai.bundle import ConfigParser
from PIL import Image
from torch.nn import functional

from custom.data import SubjectDataset, home, read_cohort
from custom.fitting.calibration import fit_familiarity
from custom.networks.calibration import Familiarity


def cines(data):
    parser = ConfigParser()
    parser.read_config(Path(__file__).parents[2] / "bundles/movid_classification/configs/inference.json")
    cohort = read_cohort(data / "cardiac" / "acdc_cine_cropped")
    dataset = SubjectDataset(cohort, parser.get_parsed_content("clips"), cache_dir=home() / "samples")
    return [torch.as_tensor(sample["image"]).float() for sample in dataset]


def connectomes(data):
    files = pd.read_csv(data / "abide" / "subjects.csv")["image"][::4]
    matrices = [np.corrcoef(np.load(data / "abide" / file).astype(float).T) for file in files]
    return [torch.tensor(matrix).nan_to_num().float()[None] for matrix in matrices]


def x_rays(data):
    files = pd.read_csv(data / "nih_cxr" / "subjects.csv").drop_duplicates("patient")["image"][:150]
    pictures = [np.array(Image.open(data / "nih_cxr" / file).convert("L").resize((224, 224))) for file in files]
    return [torch.tensor((picture - picture.min()) / np.ptp(picture)).float()[None] for picture in pictures]


def blurred(images):
    planes = images.movedim((2, 3), (-2, -1))
    small = functional.avg_pool2d(planes.reshape(-1, 1, *planes.shape[-2:]), 8)
    large = functional.interpolate(small, planes.shape[-2:], mode="bilinear")
    return large.reshape(planes.shape).movedim((-2, -1), (2, 3))


SPOILT = {
    "unchanged": lambda images: images,
    "pure noise": torch.rand_like,
    "noise added": lambda images: images + 0.5 * images.std() * torch.randn_like(images),
    "blurred": blurred,
    "inverted": lambda images: 1 - images,
    "upside down": lambda images: images.flip(2),
}

if __name__ == "__main__":
    torch.manual_seed(0)
    np.seterr(invalid="ignore")
    for read in (cines, connectomes, x_rays):
        images = torch.stack(read(Path(sys.argv[1])))
        warned = dict.fromkeys(SPOILT, 0)
        for fold in range(3):
            held = torch.arange(len(images)) % 3 == fold
            familiarity = Familiarity(images.shape[1])
            fit_familiarity(familiarity, [images[~held]])
            for name, spoil in SPOILT.items():
                warned[name] += int((familiarity.distance(spoil(images[held])) > 1).sum())
        print(read.__name__, len(images), warned)
