"""What a cohort is made of. Everything here is plain JSON data, so it can be hashed and sent to workers."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

VIEWS = ("sax", "2ch", "3ch", "4ch")


class DicomSource(TypedDict):
    """A cine held in DICOM files: `images[slice][frame]` is `[path, index of the frame within that file]`."""

    images: list[list[list[Any]]]


Source = str | DicomSource


class Mask(TypedDict):
    """Outlines of a scan, on its grid."""

    source: str
    frame: NotRequired[int]  # 0-based frame of the cine that a 3D mask outlines; a 4D mask has none
    labels: NotRequired[dict[str, int]]  # the file's values of "rv", "myocardium", "lv", where the layout fixes them


class Scan(TypedDict):
    """One file or series."""

    source: Source
    stem: str  # names its outputs; safe as a file name
    view: NotRequired[str]  # "sax", "2ch", "3ch" or "4ch", where known
    phase: NotRequired[str]  # "ED" or "ES" for a single frame stored by itself; such a scan is no cine
    masks: NotRequired[list[Mask]]


class SeriesRow(TypedDict):
    """What was made of a DICOM series: a row of the check's series.csv."""

    number: int
    description: str
    slices: int
    frames: int
    view: str  # one of VIEWS, "uncertain" or "ignore"
    note: str
    series: str  # the key by which a corrected table is matched


class Subject(TypedDict):
    """A row of a cohort."""

    subject: str
    patient: str
    scans: list[Scan]
    covariates: dict[str, str | float | None]  # every other column, by lower-case name; None is a gap
    label: NotRequired[str]
    split: NotRequired[str]  # "train", "validation" or "test"
    fold: NotRequired[int]
    phases: NotRequired[dict[str, int]]  # 0-based frames of "ED" and "ES" in the cines, where known
    tr: NotRequired[float]
    node_features: NotRequired[str]
    confounds: NotRequired[str]
    synthetic: NotRequired[bool]
    accession: NotRequired[str]  # of a DICOM study
    series: NotRequired[list[SeriesRow]]
    uncertain: NotRequired[list[Scan]]  # one image of each DICOM cine whose view is uncertain, to look at
    notes: NotRequired[list[str]]  # what was repaired or assumed in reading it
    error: NotRequired[str]  # why this subject cannot be read, a line a problem, in a cohort that was read leniently


def files_of(value: Any) -> list[str]:
    """Every file that a subject, scan or mask names, once each."""
    if isinstance(value, list):
        return list(dict.fromkeys(path for item in value for path in files_of(item)))
    if not isinstance(value, Mapping):
        return [value]
    if "images" in value:
        return files_of([image[0] for frames in value["images"] for image in frames])
    return files_of([value[key] for key in ("source", "scans", "masks", "node_features", "confounds") if key in value])


def add_error(subject: Subject, problem: str) -> None:
    """Record one more reason why a subject cannot be read, a line each."""
    subject["error"] = f"{subject['error']}\n{problem}" if "error" in subject else problem
