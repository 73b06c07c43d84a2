"""Tables as people save them: from a CSV or Excel file to rows of text under a header."""

import csv
import io
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import charset_normalizer
import clevercsv
import pandas as pd

from custom.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
MAX_TABLE_BYTES = 200 * 2**20
MAX_TABLE_CELLS = 10_000_000
_HEADER_ROWS = 50  # how far down a sheet its header is looked for


def tidy(text: str) -> str:
    """Text without outer spaces and invisible characters, in one Unicode form."""
    return unicodedata.normalize("NFC", re.sub("[\u200b\u200e\u200f\u2060\ufeff]", "", text)).strip()


def column_name(text: str) -> str:
    """How a header is compared: lower case, with `_` between words."""
    return re.sub(r"[\s_-]+", "_", tidy(text).lower())


def read_table(path: str | Path, expected: Collection[str] = ()) -> pd.DataFrame:
    """Read a CSV, TSV or Excel table as text.

    Columns are named by `column_name`, empty cells are "", and the index is each row's number as a spreadsheet shows
    it. The header is the first row that has an `expected` name, else the first that fills most of the table's width.
    `attrs["delimiter"]` is the separator, or "" for Excel.
    """
    path = Path(path)
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} is larger than {MAX_TABLE_BYTES >> 20} MB, the limit for a table.")
        cells, delimiter = (_excel_cells(path, expected), "") if path.suffix.lower() == ".xlsx" else _text_cells(path)
    except (OSError, csv.Error) as error:
        raise InputError(f"{path} cannot be read as a table ({error}). Save it as CSV or xlsx.") from error
    rows = {number: [tidy(cell) for cell in row] for number, row in enumerate(cells, start=1)}
    rows = {number: row for number, row in rows.items() if any(row)}
    if not rows:
        raise InputError(f"{path} is empty. A table needs a header and a row for each subject.")

    start = _header_number(rows, expected)
    header = [column_name(cell) for cell in rows[start]]
    named = {position: name for position, name in enumerate(header) if name}
    if len(header) * len(rows) > MAX_TABLE_CELLS:
        raise InputError(f"{path} has more than {MAX_TABLE_CELLS:,} cells, the limit for a table.")
    if repeated := [name for name, count in Counter(named.values()).items() if count > 1]:
        raise InputError(f"{path} has more than one column named {repeated[0]!r}. Rename or remove one.")
    body = {number: row for number, row in rows.items() if number > start and list(map(column_name, row)) != header}
    if wide := [number for number, row in body.items() if any(row[len(header) :])]:
        raise InputError(
            f"{path}, row {wide[0]} has more cells than the header's {len(header)}. "
            f"Put values that contain {delimiter!r} in double quotes."
        )
    table = pd.DataFrame(
        [[row[position] if position < len(row) else "" for position in named] for row in body.values()],
        index=list(body),
        columns=list(named.values()),
        dtype=object,
    )
    table.attrs["delimiter"] = delimiter
    return table[(table != "").any(axis=1)]


def _header_number(rows: dict[int, list[str]], expected: Collection[str]) -> int:
    filled = {number: sum(map(bool, row)) for number, row in rows.items()}
    width = max(filled.values())
    for number, row in rows.items():
        if filled[number] >= min(2, width) and any(column_name(cell) in expected for cell in row):
            return number
    return next(number for number in rows if filled[number] > width / 2)


def _text_cells(path: Path) -> tuple[list[list[str]], str]:
    match = charset_normalizer.from_path(path, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None or "\0" in (text := str(match)):
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV (UTF-8) or xlsx.")
    if not text.strip():
        return [], ","
    dialect = clevercsv.Detector().detect("\n".join(text[:50_000].splitlines()[:100]), delimiters=[",", ";", "\t", "|"])
    # Only the separator is taken: a backslash is part of a Windows path, never an escape.
    delimiter = (dialect and dialect.delimiter) or ","
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)), delimiter


def _excel_cells(path: Path, expected: Collection[str]) -> list[list[str]]:
    """The first sheet that has an expected header, else the first."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > MAX_TABLE_BYTES:
            raise InputError(f"{path} unpacks to more than {MAX_TABLE_BYTES >> 20} MB, the limit for a table.")
        with path.open("rb") as file:
            sheets = []
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheets.append(rows := _sheet_cells(path, sheet))
                if any(column_name(cell) in expected for row in rows[:_HEADER_ROWS] for cell in row):
                    break
            else:
                rows = sheets[0]
    except (zipfile.BadZipFile, KeyError, IndexError, SyntaxError) as error:
        raise InputError(f"{path} is not an Excel workbook ({error}). Save it again as xlsx or CSV.") from error
    width = max(map(len, rows), default=0)
    if width * len(rows) > MAX_TABLE_CELLS:
        raise InputError(f"{path} spans more than {MAX_TABLE_CELLS:,} cells, the limit for a table. Clear stray cells.")
    return [row + [""] * (width - len(row)) for row in rows]


def _sheet_cells(path: Path, sheet: Any) -> list[list[str]]:
    sheet.reset_dimensions()  # the stated extent often includes a million formatted empty rows
    rows, count = [], 0
    for row in sheet.iter_rows():
        if (count := count + len(row) + 1) > MAX_TABLE_CELLS:
            raise InputError(f"{path} has more than {MAX_TABLE_CELLS:,} cells, the limit for a table.")
        rows.append([_as_shown(cell) for cell in row])
    return rows


def _as_shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        # Excel stores the ID 007 as 7 with the format "000".
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if value is None else str(value)
