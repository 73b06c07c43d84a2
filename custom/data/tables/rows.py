"""A cohort table's rows, and what they say of a subject."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from custom.data.body import body_of, quantity_of
from custom.data.layouts.abide import adapt_abide
from custom.data.layouts.chexpert import adapt_chexpert
from custom.data.layouts.nih import adapt_nih
from custom.data.meanings import is_personal, is_study_date, names_person
from custom.data.subject import VIEWS, Subject, add_error, add_note
from custom.data.tables.cells import category_key, is_gap
from custom.data.tables.columns import Column, is_numeric, read_categories, read_measures
from custom.data.tables.dates import read_days
from custom.data.tables.text import column_name, read_table
from custom.errors import InputError

# Each gives a data set's own table in our columns, or None for any other. It is told which column is to be the label,
# and whether labels are needed. It may add the columns _note, _left_out (a reason) and _official (its own split).
PUBLISHED = (adapt_abide, adapt_nih, adapt_chexpert)
IMAGE_COLUMNS = ("image", *VIEWS)
MASK_COLUMNS = ("mask", *(f"mask_{view}" for view in VIEWS))
FILE_COLUMNS = (*IMAGE_COLUMNS, *MASK_COLUMNS, "node_features", "confounds")
_KEY_COLUMNS = ("subject", "patient", "accession")
_WHOLE_NUMBERS = ("fold", "mask_frame", "ed_frame", "es_frame")
_NUMBERS = (*_WHOLE_NUMBERS, "tr", "age", "height", "weight")
_CATEGORIES = ("label", "patient", "split", "synthetic", "sex", "site", "centre", "center", "vendor", "scanner")
_NOT_COVARIATES = {*FILE_COLUMNS, *_KEY_COLUMNS, *_WHOLE_NUMBERS, "label", "split", "tr", "synthetic", "voxel_size"}
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("validation", "val", "valid", "validate"), "validation"
)
_ALIASES = {f"{key}{gap}id": key for key in ("subject", "patient") for gap in ("_", "")} | {
    "participant_id": "subject",
    "accession_number": "accession",
    "accessionnumber": "accession",
}
_REMARKS = ("_note", "_left_out", "_official")
_DIAGNOSES = ("diagnosis", "dx", "group")  # in BIDS, which has no name for the label


class Row(dict[str, Any]):
    """A row's values by column, None for a gap. `where` names it in messages; `problems` are its bad cells."""

    def __init__(self, where: str) -> None:
        self.where = where
        self.problems: list[str] = []
        self.notes: list[str] = []
        self.left_out = ""  # the reason, if there is one
        self.official = ""  # its part in a published data set's own split
        self.date: str | None = None  # of the scan, as YYYY-MM-DD
        self.ids: dict[str, str] | None = {}  # as in a subject; None if the user has named the patients' column


class Rows(list[Row]):
    """The rows of the table at `path`."""

    path: Path
    texts: dict[str, list[str]]  # each column's cells, as written
    unread: list[str]  # the table's other rows and sheets that hold data
    published: bool  # whether it is a known data set's own table

    @property
    def names_images(self) -> bool:
        return any(column in self.texts for column in IMAGE_COLUMNS)


def read_rows(
    path: Path, columns: Mapping[str, str] | None = None, strict: bool = False, labelled: bool = False
) -> Rows:
    """The typed rows of a table, without patients' names and birth dates.

    `columns` maps our column names to the table's own. A trained bundle keeps that setting, so a table that has our
    name instead is fine, and one that has neither is an error only if `strict`.
    """
    if not isinstance(columns, Mapping | None):
        raise InputError(f"The setting columns is {columns!r}. Write it like \"{{'label': 'Diagnosis'}}\".")
    asked = {column_name(str(ours)): column_name(str(theirs)) for ours, theirs in (columns or {}).items()}
    written = read_table(path, expected={*_KEY_COLUMNS, *IMAGE_COLUMNS, *_ALIASES, *asked.values()})
    if written.empty:
        raise InputError(f"{path} has a header but no rows. Add a row for each subject.")
    written.attrs["path"], unread = path, written.attrs.pop("unread")
    adapted = (adapt(written, asked.get("label"), labelled) for adapt in PUBLISHED)
    table = next((known for known in adapted if known is not None), written)
    for theirs in (theirs for theirs in asked.values() if theirs in written and theirs not in table):
        table[theirs] = written[theirs]
    absent = [theirs for ours, theirs in asked.items() if not {ours, theirs} & {*table} and theirs != "subject"]
    if strict and absent:
        raise InputError(
            f"{path} has no column {absent[0]!r}, only {', '.join(table.columns)}. "
            "The setting columns maps our name to the table's, as in \"{'label': 'Diagnosis'}\"."
        )
    renames = {ours: theirs for theirs, ours in reversed(_ALIASES.items()) if theirs in table and ours not in table}
    if path.stem == "participants" and "label" not in table and "label" not in asked:
        renames |= dict([("label", name) for name in _DIAGNOSES if name in table][:1])
    renames |= {ours: theirs for ours, theirs in asked.items() if theirs in table}
    if asked.get("patient") == "subject" and "subject" in renames:
        renames["patient"] = renames["subject"]
    rows = Rows(Row(f"{path}, row {number}") for number in table.index)
    rows.path, rows.unread, rows.published = path, unread, table is not written
    for row, note, reason, part in zip(rows, *(table.get(name, [""] * len(rows)) for name in _REMARKS), strict=True):
        row.notes, row.left_out, row.official = [note] if note else [], reason, part
    taken = {theirs for ours, theirs in renames.items() if (ours, theirs) != ("patient", "subject")}
    others = [name for name in table if name not in (*taken, *_REMARKS)]
    people = {name: table[name].tolist() for name in others if names_person(name) and name not in _KEY_COLUMNS}
    for index, row in enumerate(rows):
        ids = {name: category_key(cells[index]) for name, cells in people.items() if not is_gap(cells[index])}
        row.ids = None if "patient" in asked else ids
    kept = (name for name in others if not is_personal(name))
    headings = {name: name for name in kept} | renames
    rows.texts = {ours: table[theirs].tolist() for ours, theirs in headings.items()}
    for name, cells in rows.texts.items():
        values, problems, notes = _column(name, headings[name], cells, written.attrs["delimiter"])
        for row, value in zip(rows, values, strict=True):
            row[name] = value
        for index, problem in problems.items():
            rows[index].problems.append(f"{rows[index].where}: {problem}")
        for index, note in notes.items():
            rows[index].notes.append(f"{path.name}, row {table.index[index]}: {note}")
    if dated := next(filter(is_study_date, rows.texts), None):
        _give_dates(rows, dated)
    return rows


def _give_dates(rows: Rows, heading: str) -> None:
    days = read_days(set(rows.texts[heading]))
    for row, cell in zip(rows, rows.texts[heading], strict=True):
        row.date = days.get(cell)
    if None in days.values():
        rows[0].notes.append(f"{heading} leaves open which number is the day. To date results, write it as 2021-03-04")


def _column(name: str, heading: str, cells: list[str], delimiter: str) -> Column:
    if name in ("subject", "accession"):
        return Column([cell or None for cell in cells], {}, {})
    if name in (*FILE_COLUMNS, "voxel_size"):
        return Column([None if is_gap(cell) else cell for cell in cells], {}, {})
    if name in _NUMBERS or (name not in _CATEGORIES and is_numeric(cells)):
        return read_measures(name, heading, cells, delimiter)
    measures = read_measures(name, heading, cells, delimiter) if quantity_of(name) else None
    if measures and 2 * len(measures.problems) < len(cells):
        gaps = {index: f"{name} {cells[index]!r} is no number, and is taken as a gap" for index in measures.problems}
        return Column(measures.values, {}, measures.notes | gaps)
    return read_categories(name, cells, expected=name in _CATEGORIES)


def annotate(subject: Subject, row: Row) -> None:
    """Give a subject its row's label, covariates and other facts."""
    problems = list(row.problems)
    for name, value in body_of(row)._asdict().items():
        if value and name in subject["covariates"] and name not in row:  # the table's word replaces a DICOM header's
            subject["covariates"][name] = value[0].upper() if name == "sex" else value
    for name, value in row.items():
        if name not in _NOT_COVARIATES:  # a gap keeps what a DICOM header gave
            subject["covariates"][name] = subject["covariates"].get(name) if value is None else value
    if row.date:
        subject["date"] = row.date
    if row.ids is None:
        subject["patient_chosen"] = True
    elif row.ids:
        subject["ids"] = row.ids
    if row.get("label") is not None:
        subject["label"] = row["label"]
    if str(row.get("synthetic")).lower() in ("true", "yes", "1"):
        subject["synthetic"] = True
    if split := row.get("split"):
        if split.lower() in SPLITS:
            subject["split"] = SPLITS[split.lower()]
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
    for note in [*row.notes, *body_of(subject["covariates"]).doubts]:
        add_note(subject, note)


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
