"""The files that a table's rows name."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from custom.data.layouts.folders import ARCHIVE, files_under, scan_files
from custom.data.names import safe_name, stem_of
from custom.data.subject import VIEWS, Mask, Scan, Subject, add_error
from custom.data.tables.rows import IMAGE_COLUMNS, MASK_COLUMNS, Row, Rows, annotate, file_problem
from custom.data.voxels import amend_header, parse_voxel_size
from custom.errors import InputError


def subjects_of(rows: Rows, open_folder: Callable[..., list[Scan]]) -> list[Subject]:
    """A subject for each row of a table that names its images. `open_folder` gives those of a folder or archive."""
    path = rows.path
    if "subject" not in rows[0]:
        raise InputError(
            f"{path} has no column 'subject', only {', '.join(rows[0])}. "
            "Rename one, or name it with --columns \"{'subject': 'YOUR COLUMN'}\"."
        )
    _complete_names(rows)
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


def _complete_names(rows: Rows) -> None:
    """If the column `image` has bare names of files that are not beside the table, look for those in subfolders."""
    named = [row for row in rows if row.get("image")]
    if not named or any(
        re.search(r"[/\\]", r["image"]) or os.path.lexists(rows.path.parent / r["image"]) for r in named
    ):
        return
    places = defaultdict(list)
    for file in scan_files(files_under(rows.path.parent)):
        for name in (file.name, stem_of(file)):
            places[name].append(str(file))
    for row in named:
        if len(found := places[row["image"]]) > 1:
            row.problems.append(f"{row.where}: the image may be {found[0]} or {found[1]}. Give its path.")
        row["image"] = found[0] if found else row["image"]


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
        if os.path.isdir(file) or (ARCHIVE.search(file.name) and not file_problem(file)):  # noqa: PTH112 (never raises)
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
            amend_header(scan, voxel_size=parse_voxel_size(row["voxel_size"]))
    except InputError as error:
        add_error(subject, f"{row.where}: {error}")
    if row.get("node_features"):
        subject["node_features"] = str(_locate(subject, row, "node_features", folder))
    if row.get("confounds"):
        subject["confounds"] = str(_locate(subject, row, "confounds", folder))
    for column in (column for column in MASK_COLUMNS if row.get(column) and subject["scans"]):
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
