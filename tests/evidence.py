"""The toy classifier with calibration and the audit, and cohorts with known flaws."""

import json
import shutil

import numpy as np
import pandas as pd

from custom.networks import Calibration
from tests.toy import TOY, ToyNet


class CalibratedToy(ToyNet):
    def __init__(self, outputs, **sizes):
        super().__init__(outputs, **sizes)
        self.calibration = Calibration(outputs)

    def outputs(self, image):
        outputs = super().outputs(image[:, 0])
        return outputs | self.calibration.outputs(image, outputs["logits"])


def write_bundle(folder):
    """The toy bundle, wired as the real classifiers are. Drawing is slow, so its report has only the verdict."""
    shutil.copytree(TOY, folder)
    for name in ("train", "inference"):
        path = folder / "configs" / f"{name}.json"
        config = json.loads(path.read_text())
        config["network_def"]["_target_"] = "tests.evidence.CalibratedToy"
        config["report"]["sections"] = ["audit.audit_verdict"]
        if name == "train":
            config["required_sensitivity"] = None
            config["calibrator"] = "$fitting.Calibrator(@parts, @outcome, True, @required_sensitivity)"
            config["imports"].append("$import custom.fitting as fitting")
            steps = list(config["steps"].items())
            steps.insert(1, ("check_threshold", "$@calibrator.check()"))
            steps.insert(-5, ("calibrate", "$@calibrator.fit(@network_def, @dataset)"))
            config["steps"] = dict(steps)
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
