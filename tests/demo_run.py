"""The quick demo, run once for all test files and workers: it leaves a trained bundle of each kind."""

import os

from filelock import FileLock

from custom.__main__ import main

TRAINED = {
    "mae_pretraining": "mae",
    "movid_classification": "movid",
    "cardiac_segmentation": "segmentation",
    "medidl_classification": "medidl",
}


def demo_folder(tmp_path_factory):
    """Tests only read it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "demo"
    with FileLock(f"{folder}.lock"):
        if not (folder / "index.html").exists():
            main(["demo", str(folder), "--quick"])
    return folder
