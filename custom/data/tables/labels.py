"""Joining a table of labels and covariates to subjects that were found without it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from custom.data.dicom.cohort import hidden_id
from custom.data.subject import Subject, add_error
from custom.data.tables.rows import Row, annotate, attach_files
from custom.errors import InputError

_KEYS = ("accession", "subject", "patient")


def join_labels(subjects: list[Subject], rows: list[Row], path: Path) -> list[str]:
    """Give each subject its row, found by accession number, subject or patient ID. Returns where rows found nobody."""
    if not any(key in rows[0] for key in _KEYS):
        raise InputError(
            f"{path} has no column subject, patient or accession, only {', '.join(rows[0])}. "
            "Rename one, or name it with --columns \"{'patient': 'YOUR COLUMN'}\"."
        )
    finders = {key: _finder(subjects, key) for key in _KEYS}
    dicom = any("series" in subject for subject in subjects)
    matched: dict[int, Row] = {}
    unmatched = []
    for row in rows:
        # Only DICOM names its patients; elsewhere a row's patient could equal another subject's name by chance.
        person = (row.get("patient") if dicom or not row.get("subject") else None) or row.get("subject") or ""
        of_patient = finders["patient"](person) or finders["patient"](hidden_id(person))
        if row.get("accession"):
            found = finders["accession"](row["accession"])
            if found and of_patient:  # two hospitals may use one number
                for subject in [] if (own := [one for one in found if one in of_patient]) else found:
                    add_error(
                        subject, f"{row.where}: the accession number belongs to another patient. Correct the row."
                    )
                found = own
            found = found or [one for one in of_patient if "accession" not in one]
        else:
            found = finders["subject"](row.get("subject") or "") or of_patient
        if not found:
            unmatched.append(row.where if dicom else f"{row.where} ({person})")
        for subject in found:
            if len(found) > 1:
                problem = f"{row.where} fits {len(found)} studies, {subject['subject']} among them"
                add_error(subject, f"{problem}. Give each a row with its number in a column accession, or its subject.")
            elif id(subject) in matched:
                problem = f"{row.where} and {matched[id(subject)].where} both describe {subject['subject']}"
                add_error(subject, f"{problem}. Keep one.")
            else:
                matched[id(subject)] = row
                annotate(subject, row)
                attach_files(subject, row, path.parent)
                if row.get("patient") and not dicom:
                    subject["patient"] = row["patient"]
    if len(unmatched) == len(rows):
        raise InputError(f"No row of {path} fits a scan. Its IDs should look like {subjects[0]['patient']!r}.")
    return unmatched


def _finder(subjects: Iterable[Subject], key: str) -> Callable[[str], list[Subject]]:
    """Finds an ID as written, or else as a spreadsheet leaves it: in another case, or without its leading zeros."""
    exact, loose = defaultdict(list), defaultdict(list)
    for subject in subjects:
        if value := str(subject.get(key, "")):
            exact[value].append(subject)
            loose[value.casefold().lstrip("0") or "0"].append(subject)
    return lambda text: (exact.get(text) or loose.get(text.casefold().lstrip("0") or "0", [])) if text else []
