"""MoViD's segmentation table on ACDC: five networks at equal steps, on one split of the training patients.

    python -m tests.benchmarks.segmentation_table ../shared/data/cardiac OUT [--epochs 6]

The autoencoder and MoViD learn from the cropped cines, without the validation patients and without masks. A finished
row is kept. OUT/training and OUT/validation are the split that the starter's recipe was chosen on.
"""

import argparse
import shutil
import time
from pathlib import Path

from tests.commands import evaluate, metrics_of, train

VALIDATION = {f"patient{number:03}" for number in (5, 11, 16, 26, 33, 37, 45, 52, 58, 63, 71, 89, 93, 97)}
ONLY_TRAIN = {"validation_fraction": 0} | {f"steps#{name}": False for name in ("predict", "score", "report")}
ENCODER = {"architecture": "convunetr", "stem": "coarse"}
# Each row's settings, and the bundle and settings of its pretraining.
ROWS = {
    "unet": ({"poses": 1}, None),
    "mamba": ({"architecture": "mamba"}, None),
    "random": (ENCODER, None),
    "mae": (ENCODER, ("mae_pretraining", {"epochs": 10})),
    "movid": (ENCODER, ("movid_classification", {"epochs": 10, "anatomy": False, "steps#audit": False})),
}


def split(data, out):
    for folder in data.glob("acdc/training/patient???"):
        part = "validation" if folder.name in VALIDATION else "training"
        shutil.copytree(folder, out / part / folder.name)
    for folder in data.glob("acdc_cine_cropped/patient???"):
        if folder.name not in VALIDATION:
            shutil.copytree(folder, out / "cines" / folder.name)


def trained(bundle, data, run, **settings):
    if not (run / "models" / "model.pt").exists():
        start = time.process_time()
        train(bundle, data, run, **ONLY_TRAIN, **settings)
        print(f"{run.name} took {time.process_time() - start:.0f} CPU seconds.")
    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, default=6)
    arguments = parser.parse_args()
    out, schedule = arguments.out, {"epochs": arguments.epochs, "warmup_epochs": 1, "learning_rate": 0.008}
    if not (out / "cines").exists():
        split(arguments.data, out)

    for name, (settings, pretraining) in ROWS.items():
        start = pretraining and str(trained(pretraining[0], out / "cines", out / pretraining[0], **pretraining[1]))
        run = trained("cardiac_segmentation", out / "training", out / name, pretrained=start, **schedule, **settings)
        if not (run / "scored" / "metrics.json").exists():
            evaluate(run, out / "validation", run / "scored", report=False)
        metrics = metrics_of(run / "scored")
        print(name, *(f"{key} {metrics[key]:.3f} {metrics['intervals'][key]}" for key in ("dice", "hd95")), flush=True)


if __name__ == "__main__":
    main()
