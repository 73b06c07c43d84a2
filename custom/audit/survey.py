"""What a cohort holds, found by opening every scan: sizes, problems and duplicates."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from custom.data.content import find_copies
from custom.data.datasets import SubjectDataset
from custom.data.image import Image
from custom.data.masks import read_masks
from custom.data.names import MATRIX_SUFFIXES, PICTURE_SUFFIXES, suffix_of
from custom.data.radiographs import read_radiograph
from custom.data.regions import read_regions
from custom.data.subject import Subject, files_of, is_dicom
from custom.data.tables.rows import file_problem
from custom.data.volumes import is_volume, read_image
from custom.data.voxels import require_voxel_size
from custom.errors import InputError, root_cause


@dataclass
class Opened:
    """One subject with its voxels. `images` and `masks` are by the scan's index; other kinds of file have none."""

    subject: Subject
    problems: list[str]
    images: dict[int, Image] = field(default_factory=dict)
    masks: dict[int, dict[int, np.ndarray]] = field(default_factory=dict)
    shapes: dict[int, tuple[int, ...]] = field(default_factory=dict)  # of matrices and pictures
    uncertain: dict[str, Image] = field(default_factory=dict)  # by the series' name
    sample: dict[str, Any] = field(default_factory=dict)  # what the bundle's preprocessing made of it


def open_subject(subject: Subject, scans: SubjectDataset) -> Opened:
    """Read a subject as training would, going on past each problem, so that a missing label hides no damaged scan."""
    opened = Opened(subject, list(subject.get("problems", [])))
    bare = scans.preprocessing is dict  # no bundle is named, so no loader will find what is wrong with a scan
    for index, scan in enumerate(subject["scans"]):
        source = scan["source"]
        missing = not is_dicom(source) and any(file_problem(Path(file)) for file in files_of(scan))
        if missing and "error" in subject:
            continue
        try:
            if not (is_dicom(source) or is_volume(source)):
                opened.shapes |= {index: _shape_of(files_of(source)[0])} if bare else {}
                continue
            cine = scan.get("view", "sax") != "sax" and "phase" not in scan
            opened.images[index] = read_image(source, cine=cine)
            opened.masks[index] = read_masks(scan, opened.images[index])
            if bare and "tr" not in subject and ("view" in scan or opened.images[index].array.shape[3] > 1):
                require_voxel_size(opened.images[index])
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
    except Exception as error:
        cause = root_cause(error)
        reason = str(cause) if isinstance(cause, InputError) else f"{type(cause).__name__}: {cause}"
        opened.problems = opened.problems or [f"Subject {subject['subject']}: {' '.join(reason.split())}"]
    return opened


def _shape_of(path: str) -> tuple[int, ...]:
    if suffix_of(path) in MATRIX_SUFFIXES:
        return read_regions(path).values.shape
    return read_radiograph(path).shape if suffix_of(path) in PICTURE_SUFFIXES else read_image(path).array.shape[1::-1]


def describe_scans(opened: Opened) -> list[dict[str, Any]]:
    """A row for each scan, with its view and size."""
    rows = []
    for index, scan in enumerate(opened.subject["scans"]):
        row: dict[str, Any] = {"subject": opened.subject["subject"], "patient": opened.subject["patient"]}
        row["view"] = " ".join(filter(None, [scan.get("view", "not stated"), scan.get("phase")]))
        if image := opened.images.get(index):
            shape, spacing, axis = image.array.shape, image.spacing, image.slice_axis
            row |= dict(zip(("width", "height"), np.delete(shape[:3], axis), strict=True))
            row |= {"slices": shape[axis], "frames": shape[3], "outlined": len(opened.masks.get(index, ()))}
            row |= {"pixel_mm": round(np.delete(spacing, axis).mean(), 2), "slice_mm": round(spacing[axis], 2)}
        rows.append(row | dict(zip(("rows", "columns"), opened.shapes.get(index, ()), strict=False)))
    return rows


def find_duplicates(cohort: Sequence[Subject]) -> list[list[Subject]]:
    """Groups of subjects who share a scan, unless they are one patient with one label."""
    return [group for group in find_copies(cohort) if len({(s["patient"], s.get("label")) for s in group}) > 1]
