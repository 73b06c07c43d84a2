"""The toy classifier with calibration and the audit, and cohorts with known flaws."""

import json
import shutil

import numpy as np
import pandas as pd

from custom.networks import Calibration
from tests.toy import TOY, ToyNet


class CalibratedToy(ToyNet):
    def __init__(self, outputs, width=6):
        super().__init__(outputs, width)
        self.calibration = Calibration(outputs)

    def outputs(self, image):
        outputs = super().outputs(image[:, 0])
        return outputs | self.calibration.outputs(image, outputs["logits"])


def write_bundle(folder, sections=()):
    """The toy bundle, wired as the real classifiers are. Drawing is slow, so it has only the given sections."""
    shutil.copytree(TOY, folder)
    for name in ("train", "inference"):
        path = folder / "configs" / f"{name}.json"
        config = json.loads(path.read_text())
        config["network_def"]["_target_"] = "tests.evidence.CalibratedToy"
        config["report"]["sections"] = [f"$reports.{section}" for section in ("audit_verdict", *sections)]
        if name == "train":
            config["required_sensitivity"] = None
            config["calibrator"] = {"_target_": "custom.runs.Calibrator"} | {
                key: f"@{key}" for key in ("parts", "classes", "dataset", "required_sensitivity")
            }
            config["steps"].insert(1, "$@calibrator.check()")
            config["steps"].insert(-3, "$@calibrator.fit(@network_def)")
        else:
            config["ensemble"] = None
            config["steps"].insert(2, "$runs.join_ensemble(@network, @ensemble, @folder, @subjects)")
        path.write_text(json.dumps(config))
    return folder


def write_cohort(folder, subjects=80, *, disease=3.0, site_bias=0.0, prevalence=0.5, seed=0):
    """Vectors whose first value shows the disease and whose second the site, which `site_bias` ties to the label."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(seed)
    labels = np.arange(subjects) < prevalence * subjects
    sites = np.where(rng.random(subjects) < site_bias, labels, np.arange(subjects) % 2)
    names = [f"s{seed}_{number}" for number in range(subjects)]
    for name, label, site in zip(names, labels, sites, strict=True):
        vector = rng.normal(size=(1, 4)) + np.array([disease * label, 4 * site, 0, 0])
        np.save(folder / f"{name}.npy", vector.astype("float32"))
    table = {"subject": names, "image": [f"{name}.npy" for name in names], "label": np.where(labels, "sick", "control")}
    table |= {"site": np.where(sites, "north", "south"), "sex": rng.choice(["F", "M"], subjects)}
    pd.DataFrame(table | {"age": rng.integers(20, 80, subjects)}).to_csv(folder / "subjects.csv", index=False)
    return folder
