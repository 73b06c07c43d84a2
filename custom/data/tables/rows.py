"""A cohort table's rows as subjects."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from custom.data.names import safe_name, stem_of
from custom.data.subject import VIEWS, Mask, Scan, Subject, add_error, add_note
from custom.data.tables.cells import categories, decimal_mark, is_gap, looks_numeric, to_number, to_sex
from custom.data.tables.text import column_name, read_table
from custom.data.voxels import give_voxel_size, parse_voxel_size
from custom.errors import InputError

IMAGE_COLUMNS = ("image", *VIEWS)
_MASK_COLUMNS = ("mask", *(f"mask_{view}" for view in VIEWS))
_FILE_COLUMNS = (*IMAGE_COLUMNS, *_MASK_COLUMNS, "node_features", "confounds")
_KEY_COLUMNS = ("subject", "patient", "accession")
_WHOLE_NUMBERS = ("fold", "mask_frame", "ed_frame", "es_frame")
_NUMBERS = (*_WHOLE_NUMBERS, "tr", "age", "height", "weight")
_CATEGORIES = ("label", "patient", "split", "synthetic", "sex", "site", "centre", "center", "vendor", "scanner")
_NOT_COVARIATES = {*_FILE_COLUMNS, *_KEY_COLUMNS, *_WHOLE_NUMBERS, "label", "split", "tr", "synthetic", "voxel_size"}
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("validation", "val", "valid", "validate"), "validation"
)
_ALIASES = {f"{key}{gap}id": key for key in ("subject", "patient") for gap in ("_", "")} | {
    "accession_number": "accession",
    "accessionnumber": "accession",
}
_PRIVATE = re.compile(
    r"((patient|subject|first|last|full|given|family|middle|maiden|sur)('?s)?_?)?name|.*birth_?(date|day)|.*of_?birth|d\.?o\.?b\.?|born"
)
_UNITS = {"age": "y|yrs?|years?", "height": "cm", "weight": "kg", "tr": "s|sec"}


class Row(dict[str, Any]):
    """A row's values by column, None for a gap. `where` names it in messages; `problems` are its bad cells."""

    def __init__(self, where: str) -> None:
        self.where = where
        self.problems: list[str] = []
        self.notes: list[str] = []


class Rows(list[Row]):
    """The rows of the table at `path`. `unread` names its other rows and sheets that hold data."""

    def __init__(self, path: Path, table: pd.DataFrame) -> None:
        super().__init__(Row(f"{path}, row {number}") for number in table.index)
        self.path, self.unread = path, table.attrs["unread"]


def read_rows(path: Path, columns: Mapping[str, str] | None = None, strict: bool = False) -> Rows:
    """The typed rows of a table, without patients' names and birth dates.

    `columns` maps our column names to the table's own. A trained bundle keeps that setting, so a table that has our
    name instead is fine, and one that has neither is an error only if `strict`.
    """
    if not isinstance(columns, Mapping | None):
        raise InputError(f"The setting columns is {columns!r}. Write it like \"{{'label': 'Diagnosis'}}\".")
    asked = {column_name(str(ours)): column_name(str(theirs)) for ours, theirs in (columns or {}).items()}
    table = read_table(path, expected={*_KEY_COLUMNS, *IMAGE_COLUMNS, *_ALIASES, *asked.values()})
    if strict and (absent := [theirs for ours, theirs in asked.items() if theirs not in table and ours not in table]):
        raise InputError(
            f"{path} has no column {absent[0]!r}, only {', '.join(table.columns)}. "
            "The setting columns maps our name to the table's, as in \"{'label': 'Diagnosis'}\"."
        )
    renames = {ours: theirs for theirs, ours in _ALIASES.items() if theirs in table and ours not in table}
    renames |= {ours: theirs for ours, theirs in asked.items() if theirs in table}
    if table.empty:
        raise InputError(f"{path} has a header but no rows. Add a row for each subject.")
    texts = {
        name: list(table[name])
        for name in table.columns
        if name not in renames.values() and not _PRIVATE.fullmatch(name)
    }
    texts |= {ours: list(table[theirs]) for ours, theirs in renames.items()}
    rows = Rows(path, table)
    for name, cells in texts.items():
        _fill_column(rows, name, cells, table)
    return rows


def _fill_column(rows: list[Row], name: str, cells: list[str], table: pd.DataFrame) -> None:
    values: list[Any]
    if name in ("subject", "accession"):
        values = [cell or None for cell in cells]
    elif name in (*_FILE_COLUMNS, "voxel_size"):
        values = [None if is_gap(cell) else cell for cell in cells]
    elif name in _NUMBERS or (name not in _CATEGORIES and all(is_gap(c) or looks_numeric(c) for c in cells)):
        if name in _UNITS:
            cells = [re.sub(rf"(?<=\d)\s*({_UNITS[name]})$", "", cell, flags=re.I) for cell in cells]
        decimal = decimal_mark(cells, table.attrs["delimiter"])
        values = [None] * len(cells)
        for index, cell in enumerate(cells):
            try:
                values[index] = None if is_gap(cell) else to_number(cell, decimal)
            except ValueError as error:
                rows[index].problems.append(f"{rows[index].where}: {name} {cell!r} {error}.")
    else:
        odd = [(row, cell) for row, cell in zip(rows, cells, strict=True) if not (is_gap(cell) or looks_numeric(cell))]
        if name not in _CATEGORIES and 3 * len(odd) <= sum(map(looks_numeric, cells)):
            odd[0][0].notes.append(f"{odd[0][0].where}: {name} {odd[0][1]!r} is not a number, so that column is text")
        values = categories([to_sex(cell) for cell in cells] if name == "sex" else cells)
    for row, value in zip(rows, values, strict=True):
        row[name] = value


def annotate(subject: Subject, row: Row) -> None:
    """Give a subject its row's label, covariates and other facts."""
    problems = list(row.problems)
    for name, value in row.items():
        if name not in _NOT_COVARIATES:  # a gap keeps what a DICOM header gave
            subject["covariates"][name] = subject["covariates"].get(name) if value is None else value
    if row.get("label") is not None:
        subject["label"] = row["label"]
    if str(row.get("synthetic")).lower() in ("true", "yes", "1"):
        subject["synthetic"] = True
    if split := row.get("split"):
        if split.lower() in _SPLITS:
            subject["split"] = _SPLITS[split.lower()]
        else:
            problems.append(f"{row.where}: split is {split!r}. Write train, validation or test.")
    for name in _WHOLE_NUMBERS:
        least = 0 if name == "fold" else 1
        if (value := row.get(name)) is not None and (value != int(value) or value < least):
            problems.append(f"{row.where}: {name} is {value:g}. Write a whole number, counted from {least}.")
    if row.get("fold") is not None:
        subject["fold"] = int(row["fold"])
    if phases := {phase: int(frame) - 1 for phase in ("ED", "ES") if (frame := row.get(f"{phase.lower()}_frame"))}:
        subject["phases"] = phases
        if len(phases) > len(set(phases.values())):
            problems.append(f"{row.where}: ed_frame and es_frame are the same frame. Correct one, or leave both empty.")
    if row.get("tr") is not None:
        subject["tr"] = row["tr"]
        if row["tr"] <= 0:
            problems.append(f"{row.where}: tr is {row['tr']:g}. Write the repetition time in seconds.")
    for problem in problems:
        add_error(subject, problem)
    for note in row.notes:
        add_note(subject, note)


def subjects_of(rows: list[Row], path: Path, open_folder: Callable[..., list[Scan]]) -> list[Subject]:
    """A subject for each row of a table that names its images. `open_folder` gives the scans of a DICOM folder."""
    if "subject" not in rows[0]:
        raise InputError(
            f"{path} has no column 'subject', only {', '.join(rows[0])}. "
            "Rename one, or name it with --columns \"{'subject': 'YOUR COLUMN'}\"."
        )
    subjects = []
    for row in rows:
        name = row["subject"] or f"({row.where})"
        subject = Subject(subject=name, patient=row.get("patient") or name, scans=[], covariates={})
        if not row["subject"]:
            add_error(subject, f"{row.where} has no subject. Fill it in, or delete the row.")
        annotate(subject, row)
        try:
            subject["scans"] = _scans(row, path.parent, open_folder, subject)
        except InputError as error:
            add_error(subject, f"{row.where} (subject {name}): {error}")
        else:
            attach_files(subject, row, path.parent)
        subjects.append(subject)
    return subjects


def file_problem(file: Path, folder_allowed: bool = False) -> str | None:
    """What is wrong with a path, as far as can be told without opening it."""
    try:
        size = file.stat().st_size
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return f"{file} does not exist. Correct the path."
    except OSError as error:
        return f"{file} cannot be opened ({error.strerror}). Correct the path or its permissions."
    if folder_allowed and file.is_dir():
        return None
    if not file.is_file():
        return f"{file} is not a file. Correct the path."
    return None if size else f"{file} is empty (0 bytes). Copy it again."


def _locate(subject: Subject, row: Row, column: str, folder: Path) -> Path:
    """The file that a cell names. If there is none, the subject is given that error."""
    file = folder / re.sub(r"^~(?=/)", lambda _: str(Path.home()), row[column].replace("\\", "/"))
    if problem := file_problem(file, folder_allowed=column in IMAGE_COLUMNS):
        add_error(subject, f"{row.where} (subject {subject['subject']}): the {column} {problem}")
    return file


def _scans(row: Row, folder: Path, open_folder: Callable[..., list[Scan]], subject: Subject) -> list[Scan]:
    scans: list[Scan] = []
    for column in (column for column in IMAGE_COLUMNS if row.get(column)):
        file = _locate(subject, row, column, folder)
        view = str(row.get("view")).lower() if column == "image" else column
        if os.path.isdir(file):  # noqa: PTH112 (unlike Path's, it takes any text without raising)
            scans += open_folder(file, view if view in VIEWS else None, subject)
            continue
        scan = Scan(source=str(file), stem=safe_name(stem_of(file)))
        if view in VIEWS:
            scan["view"] = view
        scans.append(scan)
    if not scans:
        raise InputError(f"no image is given. Fill in {' or '.join(c for c in IMAGE_COLUMNS if c in row)}.")
    stems = [scan["stem"] for scan in scans]
    for scan in scans:
        if stems.count(scan["stem"]) > 1:  # as with 2ch/001.nii and 4ch/001.nii
            scan["stem"] += f"_{scan.get('view', 'image')}"
    return scans


def attach_files(subject: Subject, row: Row, folder: Path) -> None:
    """Give a subject that has its scans the masks and other files that its row names."""
    try:
        for scan in subject["scans"] if row.get("voxel_size") else ():
            give_voxel_size(scan, parse_voxel_size(row["voxel_size"]))
    except InputError as error:
        add_error(subject, f"{row.where}: {error}")
    if row.get("node_features"):
        subject["node_features"] = str(_locate(subject, row, "node_features", folder))
    if row.get("confounds"):
        subject["confounds"] = str(_locate(subject, row, "confounds", folder))
    for column in (column for column in _MASK_COLUMNS if row.get(column) and subject["scans"]):
        mask = Mask(source=str(_locate(subject, row, column, folder)))
        if row.get("mask_frame"):
            mask["frame"] = int(row["mask_frame"]) - 1
        try:
            _outlined_scan(subject["scans"], column, row)["masks"] = [mask]
        except InputError as error:
            add_error(subject, f"{row.where} (subject {subject['subject']}): {error}")


def _outlined_scan(scans: list[Scan], mask_column: str, row: Row) -> Scan:
    offered = [column for column in IMAGE_COLUMNS if column in row]
    if mask_column != "mask":
        view = mask_column.removeprefix("mask_")
    elif not offered or row.get("image"):
        return scans[0]
    elif len(offered) == 1 or "sax" in offered:
        view = "sax" if "sax" in offered else offered[0]
    else:
        raise InputError(
            f"the column mask could outline any of {', '.join(offered)}. Rename it like mask_{offered[-1]}."
        )
    for scan in scans:
        if scan.get("view") == view:
            return scan
    raise InputError(f"{mask_column} is given, but no {view} image. Add the image, or remove the mask.")
