"""MoViD's checks of function on the phantom, from labels alone. Synthetic: they say nothing of accuracy.

python -m tests.benchmarks.movid_checks views OUT  how well probes read three long-axis views from each embedding
python -m tests.benchmarks.movid_checks rare OUT   9% positives, and a third of the views missing
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from custom.data import write_phantom
from tests.commands import metrics_of, train


def run(out, subjects, epochs, **phantom):
    data = write_phantom(out / "phantom", subjects, seed=2, views=("2ch", "3ch", "4ch"), masks=None, **phantom)
    settings = {"epochs": epochs, "validation_fraction": 0.4, "explain": False, "seed": 2, "tracking_uri": "off"}
    settings["clips#long_axis_zoom"] = 1  # the phantom has no atria, and fits without
    folder = train("movid_classification", data, out / "run", **settings)
    found, losses = metrics_of(folder), pd.read_csv(folder / "history.csv")["train_loss"]
    print(f"AUROC {found['auroc']:.3f}", np.round(found["intervals"]["auroc"], 3), found["audit"]["patients"])
    print(f"Every loss is finite: {np.isfinite(losses).all()}")
    return folder


def views(out):
    probes = pd.read_csv(run(out, 100, 60) / "probes.csv").query("target == 'view' and not within_class")
    print(probes[["embedding", "probe", "score", "chance", "p"]].to_string(index=False))


def rare(out):
    run(out, 200, 30, prevalence=0.09, missing=1 / 3)


if __name__ == "__main__":
    {"views": views, "rare": rare}[sys.argv[1]](Path(sys.argv[2]))
