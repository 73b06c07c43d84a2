"""The folders of the public challenges ACDC, M&Ms and M&Ms-2, as downloaded. Each reader gives [] for other folders."""

import re
from collections.abc import Sequence
from pathlib import Path

from custom.data.layouts.folders import Folder
from custom.data.names import safe_name, stem_of, suffix_of
from custom.data.subject import Mask, Scan, Subject, add_error
from custom.data.tables.rows import Row, annotate, read_rows

_ACDC_LABELS = {"rv": 1, "myocardium": 2, "lv": 3}
_MNMS_LABELS = {"lv": 1, "myocardium": 2, "rv": 3}
_FOLDER_SPLITS = {
    "training": "train",
    "labeled": "train",
    "unlabeled": "train",
    "validation": "validation",
    "testing": "test",
}


def read_acdc(download: Folder) -> list[Subject]:
    """Folders with `Info.cfg`: the cine, where there is one, then the ED and ES frames."""
    subjects = []
    for info in (file for file in download.files if file.name == "Info.cfg"):
        folder = info.parent
        subject = _new_subject(folder)
        try:
            facts = dict(re.findall(r"(\w+)\s*:[ \t]*(\S+)", info.read_text(errors="replace")))
            subject["phases"] = {phase: int(facts[phase]) - 1 for phase in ("ED", "ES")}
            subject["covariates"] = {key.lower(): float(facts[key]) for key in ("Height", "Weight") if key in facts}
        except (OSError, KeyError, ValueError):
            add_error(subject, f"{info} needs lines like 'ED: 1', 'ES: 12' and 'Height: 170'. Copy it again.")
        else:
            if "Group" in facts:
                subject["label"] = facts["Group"]
            _add_acdc_scans(subject, folder)
        subjects.append(subject)
    return subjects


def _add_acdc_scans(subject: Subject, folder: Path) -> None:
    cine = _scan(folder, "4d", "sax")
    frames = []
    for phase, frame in subject["phases"].items():
        name = f"frame{frame + 1:02d}"
        masks = _masks(folder, name, _ACDC_LABELS)
        if scan := _scan(folder, name, "sax", masks):
            scan["phase"] = phase
            frames.append(scan)
        if cine and masks:
            cine.setdefault("masks", []).append({**masks[0], "frame": frame})
    subject["scans"] = [cine, *frames] if cine else frames
    if not cine and len(frames) < 2:
        add_error(subject, f"{folder} has neither {folder.name}_4d.nii.gz nor both frames that Info.cfg names.")


def read_mnms(download: Folder) -> list[Subject]:
    """Folders with `CODE_sa.nii.gz`, and the table of diagnoses."""
    folders = [file.parent for file in download.volumes if stem_of(file) == f"{file.parent.name}_sa"]
    if not folders:
        return []
    table = _information(download, "dataset_information")
    columns = {"subject": "External code", "label": "Pathology", "vendor": "VendorName", "site": "Centre"}
    rows = {row["subject"]: row for row in read_rows(table, columns, strict=True)} if table else {}
    subjects = []
    for folder in folders:
        subject = _new_subject(folder)
        masks = [] if folder.parent.name == "Unlabeled" else _masks(folder, "sa", _MNMS_LABELS)
        download.pass_over("the mask of an unlabelled case is empty", filter(None, [_nifti(folder, "sa_gt")]))
        subject["scans"] = [scan for scan in [_scan(folder, "sa", "sax", masks)] if scan]
        if row := _row_of(subject, rows, table):
            phases = {phase: row.pop(phase.lower(), None) for phase in ("ED", "ES")}
            # Frames count from 0 here. Cases without outlines have the same number twice.
            if all(isinstance(frame, float) for frame in phases.values()) and phases["ED"] != phases["ES"]:
                subject["phases"] = {phase: int(frame) for phase, frame in phases.items()}
            row.pop("unnamed:_0", None)
            annotate(subject, row)
        subjects.append(subject)
    return subjects


def read_mnms2(download: Folder) -> list[Subject]:
    """Folders with `001_SA_CINE.nii.gz` and its kin: both cines, then the ED and ES frames of both views."""
    pattern = re.compile(r"(\d+)_(SA|LA)_(CINE|ED|ES)")
    matches = ((file.parent, pattern.fullmatch(stem_of(file))) for file in download.volumes)
    folders = dict.fromkeys(folder for folder, match in matches if match and match[1] == folder.name)
    if not folders:
        return []
    table = _information(download, "dataset_information")
    found = read_rows(table, {"subject": "SUBJECT_CODE", "label": "DISEASE"}, strict=True) if table else []
    rows = {re.sub(r"[.,]0+$", "", row["subject"]).zfill(3): row for row in found if row["subject"]}
    subjects = []
    for folder in folders:
        subject = _new_subject(folder)
        number = int(folder.name)
        subject["split"] = "train" if number <= 160 else "validation" if number <= 200 else "test"
        for kind in ("CINE", "ED", "ES"):
            for axis, view in (("SA", "sax"), ("LA", "4ch")):
                if scan := _scan(folder, f"{axis}_{kind}", view, _masks(folder, f"{axis}_{kind}", _MNMS_LABELS)):
                    if kind != "CINE":
                        scan["phase"] = kind
                    subject["scans"].append(scan)
        if row := _row_of(subject, rows, table):
            annotate(subject, row)
        subjects.append(subject)
    return subjects


def _new_subject(folder: Path) -> Subject:
    subject = Subject(subject=folder.name, patient=folder.name, scans=[], covariates={})
    if split := _FOLDER_SPLITS.get(folder.parent.name.lower()):
        subject["split"] = split
    return subject


def _nifti(folder: Path, name: str) -> Path | None:
    paths = (folder / f"{folder.name}_{name}{suffix}" for suffix in (".nii.gz", ".nii"))
    return next((path for path in paths if path.is_file()), None)


def _masks(folder: Path, name: str, labels: dict[str, int]) -> list[Mask]:
    path = _nifti(folder, f"{name}_gt")
    return [Mask(source=str(path), labels=dict(labels))] if path else []


def _scan(folder: Path, name: str, view: str, masks: Sequence[Mask] = ()) -> Scan | None:
    if not (path := _nifti(folder, name)):
        return None
    scan = Scan(source=str(path), stem=safe_name(stem_of(path)), view=view)
    if masks:
        scan["masks"] = list(masks)
    return scan


def _information(download: Folder, name: str) -> Path | None:
    """The challenge's table, which lies above the root when the user points at one part of the download."""
    above = [file for parent in download.root.parents[:3] for file in sorted(parent.glob("*.csv"))]
    found = (file for file in [*download.files, *above] if suffix_of(file) == ".csv" and name in file.name.lower())
    if table := next(found, None):
        download.passed.pop(table, None)
    return table


def _row_of(subject: Subject, rows: dict[str, Row], table: Path | None) -> Row | None:
    if table and subject["subject"] not in rows:
        add_error(subject, f"{table} has no row for {subject['subject']}. Add one, or move that folder away.")
    return rows.get(subject["subject"])
