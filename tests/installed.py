"""Checks the package as a user gets it: from a wheel and from a git URL, in new environments outside the checkout.

To stay short, the environments see this one's third-party packages through a .pth file, and the git install, which
holds the last commit, skips the demo. With --full, pip installs everything and both do it all.
"""

import argparse
import csv
import filecmp
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel as nib
import numpy as np

from tests.data import dicoms

ROOT = Path(__file__).resolve().parents[1]
NAMES = ["cardiac_segmentation", "mae_pretraining", "medidl_classification", "movid_classification"]


class User:
    """Someone in an empty folder, with a new environment that has `requirement` installed."""

    def __init__(self, folder, requirement, full):
        self.folder, self.bin = folder, folder / "env" / "bin"
        venv.create(folder / "env", symlinks=True)
        options = ["--constraint", ROOT / "constraints.txt"] if full else ["--no-deps", "--no-compile"]
        self.run(sys.executable, "-m", "pip", "--python", self.bin / "python", "install", *options, requirement)
        if not full:
            # A plain path, so that the .pth file there which points to the checkout is not read.
            packages = sysconfig.get_path("purelib", "venv", {"base": str(folder / "env")})
            Path(packages, "borrowed.pth").write_text(sysconfig.get_path("purelib") + "\n")
        found = self.run(self.bin / "python", "-c", "import custom; print(custom.__file__)")
        assert Path(found.strip()).is_relative_to(folder), found

    def run(self, *command):
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "MLFLOW"))}
        environment |= {"CLINICAL_BUNDLES_HOME": str(self.folder / "home"), "MLFLOW_DISABLE_TELEMETRY": "true"}
        environment |= {"OMP_NUM_THREADS": "1"}  # two users work at once
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{command} failed:\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def infer(self, bundle, scans, out):
        config = ["--config_file", f"{bundle}/configs/inference.json", "--bundle_root", bundle]
        self.run(self.bin / "python", "-m", "monai.bundle", "run", *config, "--dataset_dir", scans, "--output_dir", out)
        return self.folder / out

    def segments_with_the_starter_weights(self, study):
        self.run(self.bin / "clinical-bundles", "get", "bundles")
        assert sorted(path.name for path in (self.folder / "bundles").iterdir()) == NAMES
        weights = Path("bundles", "cardiac_segmentation", "models", "model.pt")
        assert filecmp.cmp(self.folder / weights, ROOT / weights, shallow=False)
        assert (self.folder / "bundles" / NAMES[0] / "docs" / "manual" / "segmentation.md").is_file()
        self.run(self.bin / "clinical-bundles", "segment", study, "masks")
        [mask] = self.folder.glob("masks/*/*_seg.nii.gz")
        assert np.unique(nib.load(mask).dataobj).tolist() == [0, 1, 2, 3]
        assert "LV ejection fraction" in mask.with_name("report.html").read_text(encoding="utf-8")

    def runs_the_demo(self):
        """Gives one of its scans as a DICOM study."""
        assert "synthetic" in self.run(self.bin / "clinical-bundles", "demo", "demo", "--quick")
        (self.folder / "demo" / "data" / "new").rename(self.folder / "new")
        scan = nib.load(min(self.folder.glob("new/*/sax.nii.gz")))
        cine, (*pixel, step) = np.asarray(scan.dataobj).clip(0).astype(np.uint16), scan.header.get_zooms()[:3]
        dicoms.save(self.folder / "study", dicoms.datasets(cine, dicoms.grid("sax", cine.shape, pixel, step)))
        return self.folder / "study"

    def moves_its_classifier(self):
        expected = _predictions(self.folder / "demo" / "predictions")
        (self.folder / "demo" / "movid").rename(self.folder / "moved here")
        for name in ("demo", "home"):
            shutil.rmtree(self.folder / name)
        assert expected and _predictions(self.infer("moved here", "new", "again")) == expected


def _predictions(folder):
    with (folder / "predictions.csv").open() as file:
        return list(csv.DictReader(file))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    full = parser.parse_args().full
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        folder = Path(scratch).resolve()
        installing = pool.submit(User, folder / "git", f"git+{ROOT.as_uri()}", full)
        subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
        wheel = User(folder / "wheel", next(folder.glob("*.whl")), full)
        study, git = wheel.runs_the_demo(), installing.result()
        checks = [pool.submit(user.segments_with_the_starter_weights, study) for user in (wheel, git)]
        checks.append(pool.submit(wheel.moves_its_classifier))
        if full:
            checks.append(pool.submit(lambda: git.runs_the_demo() and git.moves_its_classifier()))
        for check in checks:
            check.result()
    print("The package works from a wheel and from git.")


if __name__ == "__main__":
    main()
