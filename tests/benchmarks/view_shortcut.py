"""MoViD from labels alone, when the view gives the class away in training and misleads in testing.

    python -m tests.benchmarks.view_shortcut DATA/cardiac/acdc_cine_cropped OUT [--seeds 2 3 4] [--rows default]

In each of five folds, four of five training patients keep one view: their class's number modulo 3. A test patient is
scored by one view: that of the next class (misleading), or of its own. Finished folds are kept.
"""

import argparse
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.special import softmax

from custom.metrics.scores import weighted_scores
from tests.benchmarks.seeds import SEEDS, print_rows, weights_of
from tests.commands import study

CLASSES = ["DCM", "HCM", "MINF", "NOR", "RV"]
VIEWS = ["2ch", "3ch", "4ch"]  # stand for basal, mid and apical, since only these can be files of their own
NO_TERMS = dict.fromkeys(("disease_weight", "view_weight", "consistency_weight", "adversary_weight"), 0)
ROWS = {"no_terms": NO_TERMS, "prior_alone": NO_TERMS | {"view_prior": True}, "default": {}}
SETTINGS = {"anatomy": False, "explain": False, "tracking_uri": "off", "val_interval": 1000, "report": None}
SETTINGS["clips#long_axis_zoom"] = 1  # these are short axes under other names


def write_views(data, folder):
    """Each slice as a cine of its own."""
    rows = []
    for cine in sorted(data.glob("patient???/*_4d.nii.gz")):
        info = dict(line.split(": ") for line in (cine.parent / "Info.cfg").read_text().splitlines() if line)
        rows.append({"subject": cine.parent.name, "label": info["Group"]})
        (folder / cine.parent.name).mkdir(parents=True, exist_ok=True)
        for number, view in enumerate(VIEWS):
            rows[-1][view] = f"{cine.parent.name}/{view}.nii"
            nib.save(nib.load(cine).slicer[:, :, number : number + 1], folder / rows[-1][view])
    pd.DataFrame(rows).to_csv(folder / "subjects.csv", index=False)


def keep_one_view(subjects, seed):
    kept, rng = [], np.random.default_rng(seed)
    for number, name in enumerate(CLASSES):
        members = [subject for subject in subjects if subject["label"] == name]
        for place, index in enumerate(rng.permutation(len(members))):
            scans = [scan for scan in members[index]["scans"] if place % 5 == 4 or scan["view"] == VIEWS[number % 3]]
            kept.append(members[index] | {"scans": scans})
    return kept


def auroc(run, shift):
    """From the view of the class that comes `shift` after each patient's own."""
    truth = pd.read_csv(run / "predictions.csv", index_col="subject").sort_index()
    names = [name.removeprefix("p_") for name in truth.filter(like="p_")]
    views = [VIEWS[(CLASSES.index(label) + shift) % len(CLASSES) % 3] for label in truth["label"]]
    logits = pd.read_csv(run / "view_logits.csv", index_col=["subject", "view"]).filter(like="logit_")
    probabilities = softmax(logits.loc[list(zip(truth.index, views, strict=True))].to_numpy(), axis=1)
    return weighted_scores(truth["label"].map(names.index).to_numpy(), probabilities, weights_of(truth.index))["auroc"]


def view_probe(run):
    probes = pd.read_csv(run / "probes.csv")
    return probes.query("embedding == 'disease' and target == 'view' and probe == 'non-linear'")["score"].max()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--rows", choices=ROWS, nargs="+", default=ROWS)
    arguments = parser.parse_args()
    cohort = arguments.out / "cohort"
    if not (cohort / "subjects.csv").exists():
        write_views(arguments.data, cohort)
    biased = {
        "_target_": "tests.benchmarks.view_shortcut.keep_one_view",
        "subjects": "$@parts['train']",
        "seed": "@seed",
    }
    runs = {name: [arguments.out / f"{name}{seed}" for seed in arguments.seeds] for name in arguments.rows}
    for name, folders in runs.items():
        for seed, run in zip(arguments.seeds, folders, strict=True):
            if not (run / "metrics.json").exists():
                settings = SETTINGS | ROWS[name] | {"seed": seed, "train#dataset#data": biased}
                study("CrossValidation", "movid_classification", cohort, run, **settings)
    for title, shift in (("AUROC with the misleading view", 1), ("AUROC with the training's pairing", 0)):
        print_rows(title, {name: [auroc(run, shift) for run in folders] for name, folders in runs.items()})
    print("\nA non-linear probe's balanced accuracy for the view, from the disease embedding; chance is 0.33")
    for name, folders in runs.items():
        print(f"{name}:", *(f"{view_probe(run):.2f}" for run in folders))


if __name__ == "__main__":
    main()
