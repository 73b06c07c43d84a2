"""The one reader of delimited text, for tables, matrices and lists of names."""

import csv
import io
import re
import unicodedata
from pathlib import Path

import charset_normalizer
import clevercsv

from custom.errors import InputError

MARKS = "\t;|,"


def tidy(text: str) -> str:
    """Text without outer spaces and invisible characters, in one Unicode form."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", re.sub("[\u200b\u200e\u200f\u2060\ufeff]", "", text)).strip()


def read_text(path: Path) -> str:
    match = charset_normalizer.from_path(path, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None or "\0" in (text := str(match).rstrip("\x1a")):
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV (UTF-8).")
    return text


def read_cells(path: Path, spaces: bool = False) -> tuple[dict[int, list[str]], str]:
    """The cells of each row that has any, by the row's number in a spreadsheet; and the separator.

    With `spaces`, they separate the cells of a text that has no other separator.
    """
    # The empty line lets a quote that is left open in the last row show like any other.
    lines = [*io.StringIO(read_text(path) + "\n", newline=""), "\n"]
    delimiter = _delimiter(lines) or (" " if spaces else ",")
    if delimiter == " ":
        lines = [line.strip().replace("\t", " ") for line in lines]
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    rows: dict[int, list[str]] = {}
    try:
        for number, row in enumerate(reader, start=1):
            if reader.line_num > start + 1:
                _check_quotes(lines[start : reader.line_num], delimiter, max(map(len, rows.values()), default=0))
            if any(cells := [tidy(cell) for cell in row]):
                rows[number] = cells
            start = reader.line_num
    except csv.Error as error:
        if '"' not in lines[start]:
            raise InputError(f"{path}, line {start + 1} is no delimited text ({error}). Save it as CSV.") from error
        raise InputError(
            f'{path}, line {start + 1} opens a quote (") that it does not close, which would swallow the rows after '
            "it. Close the quote, or remove it."
        ) from error
    return rows, delimiter


def _delimiter(lines: list[str]) -> str | None:
    """The mark that most lines have. CleverCSV chooses among several; alone, it misreads more small tables."""
    sample = [line for line in lines[:100] if line.strip() and not line.startswith("# ")]
    later = sample[(len(sample) - 1) // 2 :]  # past any titles, and with the header if there is one row only
    marks = [mark for mark in MARKS if 2 * sum(mark in line.strip(" ") for line in later) > len(later)]
    if marks == ["\t"] and not any("\t" in line.strip() for line in later):  # it only indents
        return None
    if len(marks) < 2:
        return marks[0] if marks else None
    # Only the separator is taken: a backslash is part of a Windows path, never an escape.
    dialect = clevercsv.Detector().detect("".join(later)[:20_000], delimiters=marks)
    return (dialect and dialect.delimiter) or marks[0]


def _check_quotes(lines: list[str], delimiter: str, width: int) -> None:
    """A cell may hold line breaks, if its quote is closed and its lines are no whole rows."""
    list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    if width > 1 and all(line.count(delimiter) >= width - 1 for line in lines if line.strip()):
        raise csv.Error
