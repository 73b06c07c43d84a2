"""Joining a table of labels and covariates to subjects that were found without it."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from custom.data.dicom.cohort import hidden_id
from custom.data.subject import Subject, add_error, add_note
from custom.data.tables.files import attach_files
from custom.data.tables.ids import loose, shared_ids
from custom.data.tables.rows import Row, Rows, annotate
from custom.errors import InputError

_KEYS = ("accession", "subject", "patient")


def find_rows(subjects: list[Subject], rows: Rows) -> tuple[list[list[Subject]], str | None]:
    """Each row's subjects, by accession number, subject or patient ID. If another column fits better, also its name."""
    finders = {key: _finder(subjects, key) for key in _KEYS}
    dicom = any("series" in subject for subject in subjects)
    found = []
    for row in rows:
        # Only DICOM names its patients; elsewhere a row's patient could equal another subject's name by chance.
        person = (row.get("patient") if dicom or not row.get("subject") else None) or row.get("subject") or ""
        of_patient = finders["patient"](person) or finders["patient"](hidden_id(person))
        if row.get("accession"):
            numbered = finders["accession"](row["accession"])
            # Two hospitals may use one number.
            fitting = [one for one in numbered if one in of_patient or not of_patient]
            if numbered and not fitting:
                row.problems = [f"{row.where}: the accession number belongs to another patient. Correct the row."]
            found.append(fitting or numbered or [one for one in of_patient if "accession" not in one])
        else:
            found.append(finders["subject"](row.get("subject") or "") or of_patient)
    fitted = len({id(subject) for fitting in found for subject in fitting})
    if fitted < len(subjects) and (shared := shared_ids(subjects, rows)) and shared.rows > sum(map(bool, found)):
        return shared.found, shared.column
    return found, None


def join_labels(subjects: list[Subject], rows: Rows) -> list[str]:
    """Give each subject its row. Returns the rows that found nobody."""
    found, column = find_rows(subjects, rows)
    if not any(found):
        if not any(key in rows[0] for key in _KEYS):
            raise InputError(
                f"{rows.path} has no column subject, patient or accession, only {', '.join(rows[0])}. "
                "Rename one, or name it with --columns \"{'patient': 'YOUR COLUMN'}\"."
            )
        raise InputError(f"No row of {rows.path} fits a scan. Its IDs should look like {subjects[0]['patient']!r}.")
    dicom = any("series" in subject for subject in subjects)
    matched: dict[int, Row] = {}
    unmatched = []
    for index, (row, fitting) in enumerate(zip(rows, found, strict=True)):
        name = rows.texts[column][index] if column else row.get("subject") or row.get("patient")
        if column and fitting and not matched:
            add_note(fitting[0], f"it is joined to the row whose {column} is {name}, and the others likewise")
        if column not in (None, *_KEYS):
            row.pop(str(column), None)  # an ID is no covariate
        if session := _session(rows, index):
            fitting = [subject for subject in fitting if _may_be_of(subject, session, alone=len(fitting) == 1)]
        if not fitting:  # a DICOM patient's ID may spell the name
            unmatched.append(row.where if dicom or not name else f"{row.where} ({name})")
        for subject in fitting:
            if len(fitting) > 1 and dicom:
                problem = f"{row.where} fits {len(fitting)} studies, {subject['subject']} among them"
                add_error(subject, f"{problem}. Give each a row with its number in a column accession, or its subject.")
            elif id(subject) in matched:
                problem = f"{row.where} and {matched[id(subject)].where} both describe {subject['subject']}"
                add_error(subject, f"{problem}. Keep one.")
            else:
                matched[id(subject)] = row
                annotate(subject, row)
                attach_files(subject, row, rows.path.parent)
                if not dicom:
                    subject["patient"] = row.get("patient") or fitting[0]["patient"]
    return unmatched


def _session(rows: Rows, index: int) -> str:
    cells = rows.texts.get("session_id") or rows.texts.get("session")
    return cells[index].removeprefix("ses-") if cells else ""


def _may_be_of(subject: Subject, session: str, alone: bool) -> bool:
    if subject.get("session"):
        return loose(subject["session"]) == loose(session)
    return alone or f"_ses-{session}_" in f"{subject['subject']}_"


def _finder(subjects: Iterable[Subject], key: str) -> Callable[[str], list[Subject]]:
    """Finds an ID as written, or else as a spreadsheet leaves it."""
    exact, near = defaultdict(list), defaultdict(list)
    for subject in subjects:
        if value := str(subject.get(key, "")):
            exact[value].append(subject)
            near[loose(value)].append(subject)

    def find(text: str) -> list[Subject]:
        alike = near.get(loose(text), []) if text else []
        return exact.get(text) or (alike if len({subject.get(key) for subject in alike}) == 1 else [])

    return find
