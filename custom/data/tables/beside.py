"""The tables that lie in a folder of scans without being named subjects.csv."""

import re
from collections.abc import Mapping

from custom.data.layouts.folders import Folder, is_run
from custom.data.layouts.sessions import SESSIONS
from custom.data.names import suffix_of
from custom.data.subject import Subject
from custom.data.tables.labels import find_rows
from custom.data.tables.numbers import holds_numbers
from custom.data.tables.rows import SPLITS, Rows, read_rows
from custom.data.tables.text import TABLE_SUFFIXES
from custom.errors import InputError

_EVIDENT = re.compile(r"participants|labels?|.*(phenotyp|demograph).*|data_entry.*|metadata", re.I)
_PARTICIPANTS = "participants.tsv"
_MOST_TABLES = 20


def tables_in(folder: Folder, columns: Mapping[str, str] | None, labelled: bool, only_participants: bool) -> list[Rows]:
    """The tables at the top of the folder. If labels are not needed, only those that evidently describe a cohort."""
    files = [file for file in folder.files if file.parent == folder.root and suffix_of(file) in TABLE_SUFFIXES]
    # A derivative's participants are listed by its raw data.
    files += [p / _PARTICIPANTS for p in folder.root.parents[:2] if "derivatives" in folder.root.parts[-2:]]
    files = [file for file in files if file.name == _PARTICIPANTS or not (only_participants or file.name == SESSIONS)]
    files = [file for file in files if file.is_file() and (_EVIDENT.fullmatch(file.stem) or not holds_numbers(file))]
    tables = []
    for file in [] if is_run(folder.root) else files[:_MOST_TABLES]:
        try:
            rows = read_rows(file, columns, labelled=labelled)
        except InputError as error:
            if labelled and _EVIDENT.fullmatch(file.stem):
                raise
            folder.pass_over(str(error).replace(str(file), "it").removesuffix("."), [file])
        else:
            if file.parent == folder.root:
                folder.pass_over("it is not taken for the cohort's table, which --label_table names", [file])
            if labelled or rows.published or "label" in rows[0] or _EVIDENT.fullmatch(file.stem):
                tables.append(rows)
    return tables


def listing(tables: list[Rows], labelled: bool) -> list[Rows]:
    """The table that names the images, or several such that are called train, validation and test."""
    tables = [rows for rows in tables if rows.names_images and (rows.published or (labelled and "label" in rows[0]))]
    if len(tables) > 1 and not all(rows.path.stem.lower() in SPLITS for rows in tables):
        raise _undecided(tables, "dataset_dir")
    for rows in tables if len(tables) > 1 else ():
        for row in rows:
            row["split"] = row.get("split") or rows.path.stem
    return tables


def fitting(tables: list[Rows], subjects: list[Subject], labelled: bool) -> list[Rows]:
    """BIDS's participants, and then the one other table that fits the subjects: of several, the one with labels."""
    tables = [rows for rows in tables if _fits(rows, subjects, labelled)]
    others = [rows for rows in tables if rows.path.name != _PARTICIPANTS]
    others = [rows for rows in others if "label" in rows[0]] or others
    if len(others) > 1 and labelled and "label" in others[0][0]:
        raise _undecided(others, "--label_table")
    return [rows for rows in tables if rows.path.name == _PARTICIPANTS] + (others if len(others) == 1 else [])


def _fits(rows: Rows, subjects: list[Subject], labelled: bool) -> bool:
    try:
        return any(find_rows(subjects, rows)[0])
    except InputError:  # in more ways than one
        if labelled and "label" in rows[0]:
            raise
        return False


def _undecided(tables: list[Rows], setting: str) -> InputError:
    return InputError(
        f"{tables[0].path} and {tables[1].path.name} both fit the scans. Give the right one as {setting}."
    )
