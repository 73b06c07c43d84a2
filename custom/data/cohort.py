"""The one way from `dataset_dir` to subjects, whatever its layout."""

import difflib
import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from custom.data.dicom.cohort import read_dicom_cohort, read_dicom_folder, read_series_table
from custom.data.dicom.headers import looks_like_dicom
from custom.data.layouts.challenges import read_acdc, read_mnms, read_mnms2
from custom.data.layouts.folders import VOLUME_SUFFIXES, files_under, read_loose, scan_files
from custom.data.names import suffix_of
from custom.data.subject import Subject, add_error, files_of
from custom.data.synthetic.phantom import default_phantom
from custom.data.tables.cells import category_key
from custom.data.tables.labels import join_labels
from custom.data.tables.rows import IMAGE_COLUMNS, Row, file_problem, read_rows, subjects_of
from custom.data.tables.text import TABLE_SUFFIXES
from custom.errors import InputError

logger = logging.getLogger(__name__)


def read_cohort(
    dataset_dir: str | Path | None,
    *,
    labelled: bool = False,
    lenient: bool = False,
    columns: Mapping[str, str] | None = None,
    keep_classes: Sequence[str] | str | None = None,
    official_split: bool = False,
    label_table: str | Path | None = None,
    series_table: str | Path | None = None,
) -> list[Subject]:
    """The subjects of a table, of one scan, or of a folder: with a table, ACDC, M&Ms, M&Ms-2, DICOM or loose scans.

    No pixel data is read.

    Args:
        dataset_dir: the data; None gives the generated phantom.
        labelled: every subject needs a label.
        lenient: put a subject's problems in its `error`, instead of raising all of them together.
        columns: the table's own column names, by ours.
        keep_classes: leave out the subjects of other classes.
        official_split: obey the challenge's own split. A table's `split` is always obeyed.
        label_table: labels and covariates for scans that are found without a table.
        series_table: the check's series.csv, with DICOM views corrected.
    """
    root = default_phantom() if dataset_dir is None else _existing("dataset_dir", dataset_dir)
    views = read_series_table(_existing("series_table", series_table)) if series_table else {}
    table = _table_in(root)
    if label_table and table == root:
        raise InputError(f"dataset_dir and label_table are both tables. Put the labels in {root}, or give a folder.")
    if label_table:
        table = _existing("label_table", label_table)
    rows = read_rows(table, columns, strict=labelled) if table else []

    if table and not label_table and any(column in rows[0] for column in IMAGE_COLUMNS):
        subjects = subjects_of(rows, table, partial(read_dicom_folder, views=views))
    else:
        subjects = _discover(root.parent if root == table else root, views, table, rows)
        _use_official_split(subjects, official_split)
        if table and (unmatched := join_labels(subjects, rows, table)):
            logger.warning("%d rows have no scan and are left out. The first: %s.", len(unmatched), unmatched[0])
        for subject in subjects:
            for file in [] if "series" in subject or "error" in subject else files_of(subject):
                if problem := file_problem(Path(file)):
                    add_error(subject, f"Subject {subject['subject']}: {problem}")
    if official_split and not any("split" in subject for subject in subjects):
        raise InputError(
            f"official_split is set, but {root} has none. Give the challenge's whole download, or unset it."
        )

    subjects = _keep(_merge_repeats(subjects), keep_classes)
    _complete(subjects, table, labelled)
    if not lenient and (problems := [line for one in subjects for line in one.get("error", "").splitlines()]):
        raise InputError.listing(list(dict.fromkeys(problems)))
    if notes := [f"{subject['subject']}, {note}" for subject in subjects for note in subject.get("notes", [])]:
        logger.warning("%s.%s", notes[0], f" The check lists {len(notes) - 1} more notes." if notes[1:] else "")
    return subjects


def _existing(setting: str, value: str | Path) -> Path:
    path = Path(os.path.normpath(Path(str(value)).expanduser().absolute()))  # a link keeps its own name
    if not str(value).strip() or not path.exists():
        names = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        nearest = difflib.get_close_matches(path.name, names, n=1, cutoff=0.8) if str(value).strip() else []
        mend = f"Did you mean {path.with_name(nearest[0])}?" if nearest else "Correct the path."
        raise InputError(f"{setting} {str(value)!r} does not exist. {mend}")
    return path


def _table_in(root: Path) -> Path | None:
    if not root.is_dir():
        if suffix_of(root) in (".xls", ".ods"):
            raise InputError(f"{root} is in a spreadsheet format that is not read. Save it as xlsx or CSV.")
        return root if suffix_of(root) in TABLE_SUFFIXES else None
    tables = sorted(f for f in root.iterdir() if f.stem.lower() == "subjects" and suffix_of(f) in TABLE_SUFFIXES)
    if len(tables) > 1:
        raise InputError(f"{root} has both {tables[0].name} and {tables[1].name}. Give the right one as dataset_dir.")
    return tables[0] if tables else None


def _discover(root: Path, views: Mapping[str, str], table: Path | None, rows: list[Row]) -> list[Subject]:
    if not root.is_dir():
        if problem := file_problem(root):
            raise InputError(f"dataset_dir {problem}")
        if suffix_of(root) not in VOLUME_SUFFIXES and looks_like_dicom(root):
            return read_dicom_cohort([root], views) or read_loose(root.parent, [root])
        return read_loose(root.parent, [root])
    files = files_under(root)
    if subjects := read_acdc(files) or read_mnms(root, files) or read_mnms2(root, files):
        return subjects
    scans = scan_files(files)
    others = set(files) - set(scans)
    dicoms = [file for file in files if file in others and looks_like_dicom(file)]
    if len(dicoms) > sum(suffix_of(file) in VOLUME_SUFFIXES for file in scans):
        subjects = read_dicom_cohort(dicoms, views)
    subjects = subjects or read_loose(root, scans)
    if table and not subjects:
        raise InputError(
            f"{table} has no column {', '.join(IMAGE_COLUMNS)}, only {', '.join(rows[0])}, and {root} holds no scans. "
            "Rename a column, or name it with --columns \"{'image': 'YOUR COLUMN'}\"."
        )
    if not subjects:
        tables = [file for file in files if suffix_of(file) in TABLE_SUFFIXES]
        mend = f"To use {tables[0]}, give it as dataset_dir." if tables else "Correct the path, or unpack the archives."
        raise InputError(f"dataset_dir {root} holds no subjects.csv, DICOM files or other scans. {mend}")
    return subjects


def _use_official_split(subjects: list[Subject], wanted: bool) -> None:
    for subject in [] if wanted else subjects:
        subject.pop("split", None)


def _merge_repeats(subjects: list[Subject]) -> list[Subject]:
    """One entry for each name, since results are filed by it. Where case is ignored, P1 and p1 are one folder."""
    counts = Counter(subject["subject"].casefold() for subject in subjects)
    merged: dict[str, Subject] = {}
    for subject in subjects:
        key = subject["subject"].casefold()
        first = merged.setdefault(key, subject)
        if first is subject and counts[key] > 1:
            add_error(
                first,
                f"Subject {first['subject']} appears {counts[key]} times. "
                "Give each row or scan its own subject, and tie one person's together with a column patient.",
            )
    return list(merged.values())


def _keep(subjects: list[Subject], classes: Sequence[str] | str | None) -> list[Subject]:
    if classes is None:
        return subjects
    names = classes if isinstance(classes, list | tuple) else str(classes).split(",")
    wanted = {category_key(str(name)): str(name).strip() for name in names}
    found = {category_key(subject["label"]): subject["label"] for subject in subjects if "label" in subject}
    for key in wanted.keys() - found.keys() if found else ():
        problem = f"keep_classes names {wanted[key]!r}, but the classes are {', '.join(sorted(found.values()))}."
        # A trained bundle keeps the setting, and a new cohort may lack a class; a near miss is a slip.
        if not wanted.keys() & found.keys() or difflib.get_close_matches(key, found.keys() - wanted.keys(), cutoff=0.8):
            raise InputError(f"{problem} Correct the setting.")
        logger.warning(problem)
    return [subject for subject in subjects if "label" not in subject or category_key(subject["label"]) in wanted]


def _complete(subjects: list[Subject], table: Path | None, labelled: bool) -> None:
    """Give everyone the same covariates, and insist on what only some subjects have."""
    names = dict.fromkeys(name for subject in subjects for name in subject["covariates"])
    present = {key for key in ("label", "split", "fold") if any(key in subject for subject in subjects)}
    for subject in subjects:
        subject["covariates"] = names | subject["covariates"]
        if labelled and "label" not in present:
            where = f"{table} has no filled column label" if table else "The scans have no labels"
            mend = (
                "Add one, or name it with --columns \"{'label': 'YOUR COLUMN'}\""
                if table
                else "Add a subjects.csv with the columns subject and label, or give one as --label_table"
            )
            add_error(subject, f"{where}. {mend}.")
        for key in sorted(present) if labelled and "error" not in subject else ():
            if key not in subject:
                add_error(
                    subject, f"Subject {subject['subject']} has no {key}. Fill it in in {table or 'a label_table'}."
                )
