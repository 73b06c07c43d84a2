"""Result folders that an earlier release wrote. Before one is changed, its ledger is completed."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from custom.data.names import safe_name
from custom.data.outlines import read_scan
from custom.data.subject import Scan
from custom.files import Ledger, read_csv, read_json
from custom.heart.corrections import voxel_counts
from custom.results.archive import Archive
from custom.results.edits import counts_in, scores_in
from custom.results.hearts import person_of, write_record
from custom.results.mask_files import RECORD as HEART
from custom.results.mask_files import claim_mask, mask_file, voxel_fingerprint
from custom.results.outlined import Outlined, fingerprint
from custom.results.previews import redraw_preview
from custom.results.segmentation import TABLES
from custom.runs.record import RECORD, read_record
from custom.weights.storage import FORMAT_VERSION

# Format 2 listed no NIfTI file in its ledger. These are its maps.
_MAPS = ("*/*_gradcam.nii.gz", "*/*_saliency.nii.gz", "regions*.nii.gz")


def adopt_results(ledger: Ledger) -> None:
    folder = ledger.folder
    if read_record(folder).get("format") == FORMAT_VERSION or ledger.notes(folder / RECORD):
        return
    if (folder / "measurements.csv").is_file() and "edited" not in read_csv(folder / "measurements.csv"):
        _adopt_format_1(ledger)
    for file in (file for pattern in _MAPS for file in folder.glob(pattern)):
        ledger.add(file, file)
    for record in folder.glob(f"*/{HEART}"):
        for scan in map(Outlined.from_json, read_json(record)["scans"]):
            claim_mask(record.parent, scan)
            image = record.with_name(f"{scan.stem}.nii.gz")  # of a DICOM scan
            if image.is_file() and voxel_fingerprint(image, np.float32) == scan.scanned:
                ledger.add(image, image)
    for name in read_csv(folder / "errors.csv")["subject"] if (folder / "errors.csv").is_file() else ():
        Archive(folder).withdraw(name)  # a subject that failed kept its older results
    ledger.note(folder / RECORD, {"adopted": True})


def _adopt_format_1(ledger: Ledger) -> None:
    """Format 1 had no ledger and no record for each subject, so both are made from its tables."""
    folder = ledger.folder
    tables = {name: read_csv(file) for name in (*TABLES, "cohort") if (file := folder / f"{name}.csv").is_file()}
    names = [*(f"{name}.csv" for name in TABLES), "errors.csv", "metrics.json", "report.html"]
    for file in (file for name in (*names, "figures/*.svg", "*/*_preview.npz") for file in folder.glob(name)):
        ledger.add(file, file)
    for subject in tables["measurements"]["subject"]:
        rows = {name: table[table["subject"] == subject].to_dict("records") for name, table in tables.items()}
        known = {name: value for name, value in rows["cohort"][0].items() if value == value}  # not NaN
        phases = {phase: int(known[key]) - 1 for phase in ("ED", "ES") if (key := f"{phase.lower()}_frame") in known}
        if (place := folder / safe_name(subject)).is_dir() and not (place / HEART).is_file():
            person = person_of({"subject": subject, "patient": "", "scans": [], "covariates": known, "phases": phases})
            stems = dict.fromkeys(row["scan"] for row in rows["volumes"])
            write_record(place, person, [_read_back(place, stem, rows) for stem in stems], scores_in(rows))


def _read_back(folder: Path, stem: str, tables: Mapping[str, Any]) -> Outlined:
    """A mask of format 1. Only its rows of `volumes.csv` can tell whether it is still the model's."""
    rows = [row for row in tables["volumes"] if row["scan"] == stem]
    known: Any = {key: rows[0][key] for key in ("view", "phase") if isinstance(rows[0][key], str)}
    image = read_scan(Scan(source=str(mask_file(folder, stem)), stem=stem) | known)
    doubts = [row["uncertainty"] for row in rows]
    scan = Outlined(stem, known.get("view"), known.get("phase"), image, image.array.astype(np.uint8), doubts)
    sizes, drafted = voxel_counts(scan.voxels), counts_in(rows, scan)
    if sizes == drafted:
        return replace(scan, drawn=fingerprint(scan.voxels))
    changed = [frame for frame, size in enumerate(sizes) if [size] != drafted[frame : frame + 1]]
    redraw_preview(folder / f"{stem}_preview.npz", scan.masks)
    return replace(scan, drawn="lost", drafted=drafted, corrected=changed)
