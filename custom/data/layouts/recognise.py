"""Which layout a folder has."""

from collections.abc import Callable, Mapping
from pathlib import Path

from custom.data.dicom.cohort import read_dicom_cohort, read_dicom_folder
from custom.data.dicom.headers import looks_like_dicom
from custom.data.layouts.archives import unpack
from custom.data.layouts.bids import read_bids
from custom.data.layouts.biobank import read_subject_folders
from custom.data.layouts.challenges import read_acdc, read_mnms, read_mnms2
from custom.data.layouts.folders import SCAN_SUFFIXES, Folder
from custom.data.layouts.loose import read_files, read_loose
from custom.data.layouts.nnunet import read_nnunet
from custom.data.layouts.reviewed import read_reviewed
from custom.data.layouts.studies import read_studies
from custom.data.names import suffix_of
from custom.data.subject import Scan, Subject
from custom.data.tables.rows import file_problem
from custom.errors import InputError

# The first that finds subjects has the folder.
LAYOUTS: dict[str, Callable[[Folder], list[Subject]]] = {
    "reviewed results": read_reviewed,
    "ACDC": read_acdc,
    "M&Ms": read_mnms,
    "M&Ms-2": read_mnms2,
    "nnU-Net's raw data": read_nnunet,
    "BIDS": read_bids,
    "DICOM studies": read_studies,
    "a folder for each subject, with files named after their views": read_subject_folders,
    "loose scans of another kind": read_files,
}


def recognise(folder: Folder) -> tuple[str, list[Subject]]:
    """The layout's name and its subjects, if any."""
    return next(((name, subjects) for name, layout in LAYOUTS.items() if (subjects := layout(folder))), ("", []))


def read_one_file(file: Path, views: Mapping[str, str]) -> list[Subject]:
    if problem := file_problem(file):
        raise InputError(f"dataset_dir {problem}")
    dicom = suffix_of(file) not in SCAN_SUFFIXES and looks_like_dicom(file)
    return (dicom and read_dicom_cohort([file], views)) or read_loose(file.parent, [file])


def scans_in(path: Path, view: str | None, subject: Subject, views: Mapping[str, str]) -> list[Scan]:
    """The scans in a folder or archive that a table's row names."""
    folder = Folder.at(path if path.is_dir() else unpack(path))
    if len(folder.dicoms) >= len(folder.volumes) or len(subjects := recognise(folder)[1]) != 1:
        return read_dicom_folder(folder.root, view, subject, views)
    if "error" in subjects[0]:
        raise InputError(subjects[0]["error"])
    scans = [scan | {"view": view} if view and "view" not in scan else scan for scan in subjects[0]["scans"]]
    if scans := [scan for scan in scans if view in (None, scan.get("view"))]:
        return scans
    raise InputError(f"no file in the folder is the {view}. Name the file.")
