"""How much of the labelled heart the motion crop holds: python tests/benchmarks/motion_crop.py ../shared/data/cardiac

The box is found as the bundle finds it, and scored on all outlined slices and frames. With no crop, the network reads
the middle of the picture.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from monai.bundle import ConfigParser
from monai.data import MetaTensor

from custom.data import read_cohort
from custom.data.masks import read_masks
from custom.data.views import LEVELS, find_views
from custom.data.volumes import read_image
from custom.transforms import TemporalDifferenceCropd

parser = ConfigParser()
parser.read_config(Path(__file__).parents[2] / "bundles/movid_classification/configs/inference.json")
rules = {"default": parser.get_parsed_content("crop"), "published": TemporalDifferenceCropd("image", "image")}
rows = []
for folder in ("acdc_cine_cropped", "acdc_ed_es"):
    for subject in read_cohort(Path(sys.argv[1]) / folder):
        _, cine, _ = next(find_views(subject["scans"], list(LEVELS)))
        masks = (read_masks(still, read_image(still["source"]))[0] for still in cine.stills)
        heart = sum(np.count_nonzero(mask, axis=2) for mask in masks)
        image = MetaTensor(cine.planes(cine.image.array), np.diag([*cine.pixel_size, 1, 1]))
        reach = rules["default"].size_mm / 2 / np.array(cine.pixel_size)
        middle = [slice(max(round(n / 2 - r), 0), round(n / 2 + r)) for n, r in zip(heart.shape, reach, strict=True)]
        boxes = {name: rule.box(image) for name, rule in rules.items()} | {"no crop": tuple(middle)}
        for name, box in boxes.items():
            kept = heart[box]
            rows.append((folder, name, kept.sum() / heart.sum(), kept.size / heart.size))
table = pd.DataFrame(rows, columns=["data", "rule", "held", "area"]).assign(whole=lambda rows: rows["held"] >= 0.99)
summary = {
    "cases": ("held", "size"),
    "holding_99": ("whole", "sum"),
    "least": ("held", "min"),
    "area": ("area", "mean"),
}
print(table.groupby(["data", "rule"]).agg(**summary).round(3))
