"""Results of phantoms whose true masks stand in for a model's, and the real review server on them."""

import sys
from contextlib import contextmanager
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd

from custom.data import read_cohort, write_phantom
from custom.data.outlines import read_scan
from custom.data.volumes import read_image
from custom.files import read_csv, write_csv, write_json
from custom.results.outlined import Outlined, fingerprint
from custom.results.segmentation import SegmentationResults
from custom.runs.folder import hold
from custom.transforms.hearts import Original
from custom.weights.storage import FORMAT_VERSION
from tests.data import dicoms
from tests.servers import free_port, serving

ED, ES, FRAMES, MARKUP = 0, 4, 10, "<img src=x onerror=alert(1)> & =1"


def write_results(root):
    """`plain` is NIfTI with a 4ch, `MARKUP` is DICOM with an export, and `holed` lacks the LV in a middle slice."""
    scans, out = write_phantom(root / "scans", 1, views=["sax", "4ch"], frames=FRAMES), root / "out"
    cine = read_image(scans / "phantom001" / "sax.nii.gz")
    grid = dicoms.grid("sax", cine.array.shape, cine.spacing[:2], 12)
    dicoms.save(scans / "study", dicoms.datasets(cine.array.astype(np.uint16), grid))
    files = {view: f"phantom001/{view}.nii.gz" for view in ("sax", "4ch")}
    rows = [
        {"subject": "plain", **files},
        {"subject": MARKUP, "sax": "study"},
        {"subject": "holed", "sax": files["sax"]},
    ]
    pd.DataFrame(rows).to_csv(scans / "subjects.csv", index=False)
    cohort = read_cohort(scans / "subjects.csv")
    with hold(out):
        write_csv(out / "cohort.csv", pd.DataFrame(cohort)[["subject", "patient"]])
        results = SegmentationResults(dicom=True)
        results.save([results.write(subject, drafts_of(subject, scans), out) for subject in cohort], out)
        about = {"part": "new", "subjects": len(cohort), "warnings": [], "synthetic": True, "bundle": "segmentation"}
        write_json(out / "metrics.json", {"about": about})
        write_json(out / "run.json", {"format": FORMAT_VERSION, "settings": {}, "data": {}, "mlflow_run": None})
    return out


def drafts_of(subject, scans, scale=1):
    drafts = []
    for scan in subject["scans"]:
        image = read_scan(scan)
        masks = voxels(scans / "phantom001" / f"{scan['view']}_gt.nii.gz").reshape(image.array.shape)
        if subject["subject"] == "holed":
            masks[:, :, 3] *= masks[:, :, 3] == 1
        draft = Outlined(scan["stem"], scan["view"], None, image, masks, [0.1] * FRAMES)
        draft = replace(draft, scanned=fingerprint(scale * image.array), drawn=fingerprint(masks))
        drafts.append((draft, Original(scan, image, {}, ())))
    return drafts


def voxels(path):
    return np.asarray(nib.load(path).dataobj).copy()


def millilitres(mask, file, label=3):
    return np.count_nonzero(mask == label) * np.prod(nib.load(file).header.get_zooms()[:3]) / 1000


def row_of(out, subject):
    return read_csv(out / "measurements.csv").set_index("subject").loc[subject]


@contextmanager
def reviewing(out):
    """The server's address, and a function that kills it."""
    port = free_port()
    command = [sys.executable, "-m", "custom", "review", out, "--port", port, "--no_browser"]
    with serving(command, f"http://127.0.0.1:{port}/", out.parent / "review.log") as kill:
        yield f"http://127.0.0.1:{port}", kill
