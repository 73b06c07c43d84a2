"""BIDS's tables of sessions. What they say of a visit comes before what participants.tsv says of the person."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from custom.data.layouts.folders import Folder
from custom.data.subject import Subject, add_error, files_of
from custom.data.tables.cells import category_key
from custom.data.tables.ids import loose
from custom.data.tables.rows import Row, Rows, annotate, read_rows
from custom.data.tables.text import read_table
from custom.errors import InputError

SESSIONS = "sessions.tsv"
_DIAGNOSES = ("label", "diagnosis", "dx")


def join_sessions(
    subjects: list[Subject], folder: Folder, columns: Mapping[str, str] | None, tables: list[Rows]
) -> None:
    """Give each subject its session's row. `tables` are joined already; the user's own keep their labels."""
    visits = defaultdict(list)
    for subject in (subject for subject in subjects if subject.get("session")):
        for path in _tables_of(subject, folder):
            visits[path].append(subject)
    if not visits:
        return
    participants = [rows for rows in tables if rows.path.name == "participants.tsv"]
    given = [rows for rows in tables if rows.path.name != "participants.tsv"]
    settled = {name for rows in given for name in rows.texts if name == "label" or "session_id" in rows.texts}
    diagnosed = any({*_DIAGNOSES} & {*read_table(rows.path)} for rows in participants)
    spellings = {category_key(subject["label"]): subject["label"] for subject in subjects if "label" in subject}
    for path, members in visits.items():
        try:
            rows = _read(path, columns, _DIAGNOSES if diagnosed else (*_DIAGNOSES, "group"))
        except InputError as error:
            for subject in members:
                add_error(subject, str(error))
            continue
        for subject in members:
            row = rows.get((loose(subject["patient"]) if path.name == SESSIONS else "", _key(subject["session"])))
            if row is None:
                continue
            for name in settled:
                row.pop(name, None)
            if row.get("label") is not None:
                row["label"] = spellings.setdefault(category_key(row["label"]), row["label"])
            elif "label" in row:  # unknown at this visit, whatever it was at the first
                subject.pop("label", None)
            if "age" in row:
                subject["covariates"].pop("age", None)
            annotate(subject, row)


def _tables_of(subject: Subject, folder: Folder) -> list[Path]:
    """The data set's table and then the person's; for derivatives, those of their raw data come first."""
    person = subject["patient"]
    above = Path(files_of(subject["scans"])[0]).parents
    homes = [place.parent for place in above[:3] if place.name == person] or [folder.root]
    homes[:0] = [place.parent for place in (homes[0], homes[0].parent) if place.name == "derivatives"]
    paths = (path for home in homes for path in (home / SESSIONS, home / person / f"{person}_{SESSIONS}"))
    return [path for path in paths if path.is_file()]


def _key(session: str) -> str:
    return loose(session.removeprefix("ses-"))


def _read(path: Path, columns: Mapping[str, str] | None, diagnoses: tuple[str, ...]) -> dict[tuple[str, str], Row]:
    """The rows by person, who is "" in a person's own table, and session."""
    rows = read_rows(path, columns)
    if (name := next((name for name in diagnoses if name in rows.texts), "label")) != "label":
        rows = read_rows(path, {"label": name, **(columns or {})})
    if missing := {"session_id", *["subject"] * (path.name == SESSIONS)} - rows.texts.keys():
        raise InputError(f"{path} has no column {min(missing).replace('subject', 'participant_id')}. Add it.")
    found: dict[tuple[str, str], Row] = {}
    for row, session in zip(rows, rows.texts["session_id"], strict=True):
        del row["session_id"]
        key = loose(row["subject"] or "") if path.name == SESSIONS else "", _key(session)
        if found.setdefault(key, row) is not row:
            found[key].problems.append(f"{found[key].where} and {row.where} are the same session. Keep one.")
    return found
