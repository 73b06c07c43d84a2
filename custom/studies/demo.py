"""All four bundles on generated data, ending on one page that links their reports."""

import shutil
from pathlib import Path
from typing import Any

import pandas as pd

from custom.data import write_connectomes, write_phantom
from custom.errors import InputError
from custom.files import read_json, write_text
from custom.reports.page import Page
from custom.runs.in_process import run_bundle
from custom.shipped import BUNDLES, SEGMENTATION

SYNTHETIC = "The data are synthetic: these scores show function, never accuracy."
# Each step's folder, what it does, and its headline score.
STEPS = {
    "mae": ("Pretrain the masked autoencoder on the phantom's cines", "loss"),
    "movid": ("Train MoViD from that encoder", "auroc"),
    "predictions": ("Classify new subjects with the trained MoViD", "auroc"),
    "segmentation": ("Fine-tune the starter segmenter on the phantom", "dice"),
    "medidl": ("Train MedIDL on generated connectomes", "auroc"),
}
_MARKER = ".demo"

_FULL: dict[str, dict[str, Any]] = {
    "phantom": {"subjects": 40, "views": ["sax"], "frames": 8},
    "new": {"subjects": 8},
    "connectomes": {},
    "mae": {"epochs": 4},
    "movid": {"epochs": 40, "warmup_epochs": 2},
    "segmentation": {"epochs": 2, "steps_per_epoch": 25, "validation_fraction": 0.1},
    "medidl": {},
}
_TINY = {"size": "tiny", "epochs": 1, "validation_fraction": 0.25}
_CLIPS = {"image_size": [32, 32], "frames": 4}
_QUICK: dict[str, dict[str, Any]] = {
    "phantom": {"subjects": 8, "views": ["sax"], "frames": 4, "masks": "ed_es"},
    "new": {"subjects": 2},
    "connectomes": {"subjects": 16, "regions": 12},
    "mae": _TINY | _CLIPS,
    "movid": _TINY | _CLIPS,
    "segmentation": {"epochs": 1, "steps_per_epoch": 1, "batch_size": 2, "validation_fraction": 0.1},
    "medidl": _TINY | {"epoch_subjects": 0, "explain": 0},
}


def run_demo(folder: Path, quick: bool = False) -> Path:
    """Write the demo into `folder`, in place of an earlier demo, and give its page."""
    _claim(folder)
    plan, data = _QUICK if quick else _FULL, folder / "data"
    print("Generating the cohorts.", flush=True)
    phantom = write_phantom(data / "phantom", **plan["phantom"])
    new = write_phantom(data / "new", seed=1, **plan["phantom"] | plan["new"])
    connectomes = write_connectomes(data / "connectomes", **plan["connectomes"])

    def run(step: str, bundle: Path, config: str, cohort: Path, **settings: Any) -> None:
        print(f"\n{list(STEPS).index(step) + 1} of {len(STEPS)}: {STEPS[step][0]}.", flush=True)
        run_bundle(bundle, config, dataset_dir=cohort, output_dir=folder / step, **plan.get(step, {}), **settings)

    run("mae", BUNDLES / "mae_pretraining", "train.json", phantom)
    run("movid", BUNDLES / "movid_classification", "train.json", phantom, pretrained=folder / "mae")
    run("predictions", folder / "movid", "inference.json", new)
    run("segmentation", SEGMENTATION, "train.json", phantom, pretrained=SEGMENTATION)
    run("medidl", BUNDLES / "medidl_classification", "train.json", connectomes)
    return _conclude(folder, quick)


def _claim(folder: Path) -> None:
    taken = [folder / name for name in ("data", *STEPS, "index.html") if (folder / name).exists()]
    if taken and not (folder / _MARKER).exists():
        raise InputError(f"{taken[0]} is there already, and is no demo's. Choose another folder.")
    if (page := folder / "index.html").is_file():  # the last file that a demo writes
        for file in (file for path in taken for file in path.rglob("*") if file.is_file()):
            if file.stat().st_mtime > page.stat().st_mtime:
                raise InputError(f"{file} was added or changed after the last demo. Move it, or choose another folder.")
    if taken:
        print(f"Replacing the earlier demo in {folder}.")
    for path in taken:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    write_text(folder / _MARKER, "The next demo replaces this one's folders.\n")


def _conclude(folder: Path, quick: bool) -> Path:
    page, rows = Page(folder, "clinical-bundles demo"), []
    for step, (title, score) in STEPS.items():
        metrics = read_json(folder / step / "metrics.json")
        rows.append((title, metrics["about"]["subjects"], score, metrics.get(score)))
    warning = SYNTHETIC + (" This was the quick form, which is too short to learn anything." if quick else "")
    page.warning(warning)
    page.table(pd.DataFrame(rows, columns=["Step", "Held-out subjects", "Score", "Value"]))
    page.heading("Reports")
    for step, (title, _) in STEPS.items():
        page.link(title, f"{step}/report.html")
    page.write("index.html")
    print("\nScores on held-out synthetic subjects:")
    for title, subjects, score, value in rows:
        print(f"  {title:<56} {score:>5} {'undefined' if value is None else f'{value:.3f}'}  ({subjects} subjects)")
    print(f"{warning}\nAll reports: {(folder / 'index.html').resolve()}", flush=True)
    return folder / "index.html"
