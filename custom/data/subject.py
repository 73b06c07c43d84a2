"""What a cohort is made of. Everything here is plain JSON data, so it can be hashed and sent to workers."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, NotRequired, TypedDict

VIEWS = ("sax", "2ch", "3ch", "4ch")
_MOST_NAMED = 20  # on the console; the check lists all


class DicomSource(TypedDict):
    """A cine held in DICOM files: `images[slice][frame]` is `[path, index of the frame within that file]`."""

    images: list[list[list[Any]]]
    voxel_size: NotRequired[list[float]]


class FileSource(TypedDict):
    """A volume that a path alone does not describe: split over several files, or with facts that its header lacks."""

    files: list[str]
    axis: NotRequired[int]  # 2 if each file holds slices, 3 if a frame
    cine: NotRequired[bool]  # each file is one slice over time, stored as (X, Y, T)
    voxel_size: NotRequired[list[float]]  # millimetres, which take the place of the header's
    frame_seconds: NotRequired[float | None]  # likewise, from the files' names; None if the timing is in doubt
    beat_seconds: NotRequired[float | None]  # between R waves, from a sidecar


Source = str | DicomSource | FileSource


class Mask(TypedDict):
    """Outlines of a scan, on its grid."""

    source: Source
    frame: NotRequired[int]  # 0-based frame of the cine that a 3D mask outlines; a 4D mask has none
    labels: NotRequired[dict[str, int]]  # the file's values of "rv", "myocardium", "lv", where the layout fixes them
    either_order: NotRequired[bool]  # the LV is 1 or 3 and the RV the other, as the anatomy shows


class Scan(TypedDict):
    """One file or series."""

    source: Source
    stem: str  # names its outputs; safe as a file name
    view: NotRequired[str]  # "sax", "2ch", "3ch" or "4ch", where known
    phase: NotRequired[str]  # "ED" or "ES" for a single frame stored by itself; such a scan is no cine
    cine: NotRequired[bool]  # whether a file of three axes is known to be one slice over time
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
    ids: NotRequired[dict[str, str]]  # the person's other IDs, such as an MRN, by heading; never written anywhere
    patient_chosen: NotRequired[bool]  # the setting `columns` names the patients' column, so no other ties rows
    label: NotRequired[str]
    target_column: NotRequired[str]  # the covariate that is predicted in place of the label
    split: NotRequired[str]  # "train", "validation" or "test"
    fold: NotRequired[int]
    phases: NotRequired[dict[str, int]]  # 0-based frames of "ED" and "ES" in the cines, where known
    measures: NotRequired[dict[str, float | None]]  # from FreeSurfer's tables, in place of scans; None is a gap
    tr: NotRequired[float]
    node_features: NotRequired[str]
    confounds: NotRequired[str]
    outliers: NotRequired[str]  # XCP-D's table of the frames that motion has spoiled
    session: NotRequired[str]  # its BIDS session without "ses-", or "" if it has none
    synthetic: NotRequired[bool]
    date: NotRequired[str]  # of the scan, as YYYY-MM-DD
    accession: NotRequired[str]  # of a DICOM study
    series: NotRequired[list[SeriesRow]]
    uncertain: NotRequired[list[Scan]]  # one image of each DICOM cine whose view is uncertain, to look at
    notes: NotRequired[list[str]]  # what was repaired or assumed in reading it
    problems: NotRequired[list[str]]  # each reason why this subject cannot be read, in a cohort that was read leniently
    error: NotRequired[str]  # all of them as one message


class Cohort(list[Subject]):
    """Subjects. `left_out` names, under each reason, the rows and files that were found and are not among them."""

    def __init__(self, subjects: Iterable[Subject] = (), left_out: Mapping[str, list[str]] | None = None) -> None:
        super().__init__(subjects)
        self.left_out = dict(left_out or {})

    def leave_out(self, reason: str, names: Iterable[object]) -> None:
        """`reason` completes "Left out, because"."""
        if names := list(map(str, names)):
            self.left_out[reason] = [*self.left_out.get(reason, []), *names]


def warn_left_out(reason: str, names: list[str]) -> None:
    more = f"; and {len(names) - _MOST_NAMED} more, which the check lists" if names[_MOST_NAMED:] else ""
    logging.getLogger(__name__).warning("Left out, because %s: %s%s.", reason, "; ".join(names[:_MOST_NAMED]), more)


def is_dicom(source: object) -> bool:
    """Whether a source is a series from a DICOM folder."""
    return isinstance(source, Mapping) and "images" in source


def files_of(value: Any) -> list[str]:
    """Every file that a subject, scan or mask names, once each."""
    if isinstance(value, list):
        return list(dict.fromkeys(path for item in value for path in files_of(item)))
    if not isinstance(value, Mapping):
        return [value]
    if "images" in value:
        return files_of([image[0] for frames in value["images"] for image in frames])
    keys = ("source", "files", "scans", "masks", "node_features", "confounds", "outliers")
    return files_of([value[key] for key in keys if key in value])


def add_error(subject: Subject, problem: str) -> None:
    """Record one more reason why a subject cannot be read."""
    subject["problems"] = [*subject.get("problems", []), problem]
    subject["error"] = " ".join(subject["problems"])


def add_note(subject: Subject, note: str) -> None:
    """Record something that was repaired or assumed."""
    subject["notes"] = [*subject.get("notes", []), note]
