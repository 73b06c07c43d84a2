"""Whether pretraining pays with few labels: segmentation from 5 patients, and diagnosis from 3 a class.

    python -m tests.benchmarks.few_labels DATA/cardiac/acdc OUT [--seeds 2 3 4]

Each seed draws its own labelled patients from `training`, and trains its own autoencoder on all of them. The same
network then learns from the autoencoder and from random weights, and is scored on `testing`. Finished runs are kept.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from custom.data import read_cohort
from custom.metrics.scores import weighted_scores
from custom.targets.scored import read_labelled
from tests.benchmarks.seeds import SEEDS, print_rows, weights_of
from tests.benchmarks.segmentation_table import ENCODER, trained
from tests.commands import evaluate


def dice(scored):
    scores = pd.read_csv(scored / "scores.csv").groupby("subject")["dice"].mean()
    weights = weights_of(scores.index)
    return weights @ scores.to_numpy() / weights.sum(axis=1)


def auroc(scored):
    table, labels, probabilities, _ = read_labelled(scored)
    return weighted_scores(labels, probabilities, weights_of(table["patient"]))["auroc"]


# Each task's bundle, labelled patients a class, settings and score.
TASKS = {
    "segmentation": ("cardiac_segmentation", 1, ENCODER | {"epochs": 15}, dice),
    "diagnosis": ("movid_classification", 3, {"anatomy": False, "epochs": 200, "steps#audit": False}, auroc),
}


def draw(data, folder, count, seed):
    labels = pd.Series({subject["subject"]: subject["label"] for subject in read_cohort(str(data))})
    for name in labels.groupby(labels).sample(count, random_state=np.random.default_rng(seed)).index:
        if not (folder / name).exists():
            shutil.copytree(data / name, folder / name)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    arguments = parser.parse_args()
    training, testing = arguments.data / "training", arguments.data / "testing"
    found = {task: {"scratch": [], "pretrained": []} for task in TASKS}
    for seed in arguments.seeds:
        out, common = arguments.out / str(seed), {"seed": seed, "tracking_uri": "off"}
        autoencoder = trained("mae_pretraining", training, out / "mae", epochs=20, **common)
        for task, (bundle, count, settings, score) in TASKS.items():
            few = draw(training, out / task / "labelled", count, seed)
            for name, start in (("scratch", None), ("pretrained", str(autoencoder))):
                run = trained(bundle, few, out / task / name, pretrained=start, **common, **settings)
                if not (run / "scored" / "metrics.json").exists():
                    evaluate(run, testing, run / "scored", report=False, tracking_uri="off")
                found[task][name].append(score(run / "scored"))
    for task, rows in found.items():
        print_rows(f"{task}: {TASKS[task][-1].__name__}", rows)


if __name__ == "__main__":
    main()
