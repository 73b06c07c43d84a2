"""What a cohort holds, found by opening every scan: sizes, problems and duplicates."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from custom.data.content import scan_digest
from custom.data.datasets import SubjectDataset
from custom.data.image import Image
from custom.data.masks import read_masks
from custom.data.subject import Subject, files_of, is_dicom
from custom.data.tables.rows import file_problem
from custom.data.volumes import is_volume, read_image
from custom.errors import InputError, root_cause


@dataclass
class Opened:
    """One subject with its voxels. `images` and `masks` are by the scan's index; other kinds of file have none."""

    subject: Subject
    problems: list[str]
    images: dict[int, Image] = field(default_factory=dict)
    masks: dict[int, dict[int, np.ndarray]] = field(default_factory=dict)
    uncertain: dict[str, Image] = field(default_factory=dict)  # by the series' name
    sample: dict[str, Any] = field(default_factory=dict)  # what the bundle's preprocessing made of it


def open_subject(subject: Subject, scans: SubjectDataset) -> Opened:
    """Read a subject as training would, going on past each problem, so that a missing label hides no damaged scan."""
    opened = Opened(subject, list(subject.get("problems", [])))
    for index, scan in enumerate(subject["scans"]):
        source = scan["source"]
        missing = not is_dicom(source) and any(file_problem(Path(file)) for file in files_of(scan))
        if (missing and "error" in subject) or not (is_dicom(source) or is_volume(source)):
            continue
        try:
            cine = scan.get("view", "sax") != "sax" and "phase" not in scan
            opened.images[index] = read_image(source, cine=cine)
            opened.masks[index] = read_masks(scan, opened.images[index])
        except InputError as error:
            opened.problems.append(f"Subject {subject['subject']}: {error}")
    for scan in subject.get("uncertain", []):
        with suppress(InputError):  # training does not read these
            opened.uncertain[scan["stem"]] = read_image(scan["source"])
    alone = SubjectDataset(
        [{key: value for key, value in subject.items() if key not in ("error", "problems")}], scans.preprocessing
    )
    alone.cache = scans.cache
    try:
        opened.sample = alone.prepared(0)
        subject["notes"] = opened.sample.get("notes", [])  # some are only made in reading the pixels
    except Exception as error:
        cause = root_cause(error)
        reason = str(cause) if isinstance(cause, InputError) else f"{type(cause).__name__}: {cause}"
        opened.problems = opened.problems or [f"Subject {subject['subject']}: {' '.join(reason.split())}"]
    return opened


def describe_scans(opened: Opened) -> list[dict[str, Any]]:
    """A row for each scan: its view, size and `content`, a digest that survives renaming, flipping and converting."""
    rows = []
    for index, scan in enumerate(opened.subject["scans"]):
        row: dict[str, Any] = {"subject": opened.subject["subject"], "patient": opened.subject["patient"]}
        row["view"] = " ".join(filter(None, [scan.get("view", "not stated"), scan.get("phase")]))
        if image := opened.images.get(index):
            shape, spacing, axis = image.array.shape, image.spacing, image.slice_axis
            row |= dict(zip(("width", "height"), np.delete(shape[:3], axis), strict=True))
            row |= {"slices": shape[axis], "frames": shape[3], "outlined": len(opened.masks.get(index, ()))}
            row |= {"pixel_mm": round(np.delete(spacing, axis).mean(), 2), "slice_mm": round(spacing[axis], 2)}
        rows.append(row | {"content": scan_digest(scan)})
    return rows


def find_duplicates(scans: pd.DataFrame) -> list[list[str]]:
    """Groups of subjects who share a scan though they are different patients, and so may fall in different folds."""
    owners: dict[str, dict[str, str]] = defaultdict(dict)
    for row in scans.dropna(subset="content").itertuples():
        owners[row.content][row.subject] = row.patient
    groups = {tuple(sorted(group)) for group in owners.values() if len(set(group.values())) > 1}
    return [list(group) for group in sorted(groups)]
