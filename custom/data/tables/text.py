"""Tables as people save them: from a CSV or Excel file to rows of text under a header."""

import re
import zipfile
from collections import Counter
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from custom.data.tables.delimited import MARKS, read_cells, tidy
from custom.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
MAX_TABLE_BYTES = 200 * 2**20
MAX_TABLE_ROWS = 500_000
MAX_TABLE_CELLS = 10_000_000
_HEADER_ROWS = 50  # how far down a sheet its header is looked for

Cells = dict[int, list[str]]


def column_name(text: str) -> str:
    """How a header is compared: lower case, with `_` between words."""
    return re.sub(r"[\s_-]+", "_", tidy(text).lower())


def read_table(path: str | Path, expected: Collection[str] = ()) -> pd.DataFrame:
    """Read a CSV, TSV or Excel table as text.

    Columns are named by `column_name`, empty cells are "", and the index is each row's number as a spreadsheet shows
    it. The header is the first row that has an `expected` name, else the first that fills most of the table's width.
    `attrs["delimiter"]` is the separator, or "" for Excel; `attrs["unread"]` names rows and sheets that hold data too;
    `attrs["headings"]` has the columns' names as they are written.
    """
    path, delimiter = Path(path), ""
    unread: list[str] = []
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} is larger than {MAX_TABLE_BYTES >> 20} MB, the limit for a table.")
        if path.suffix.lower() == ".xlsx":
            rows, unread = _excel_cells(path, expected)
        else:
            _count_text(path)
            rows, delimiter = read_cells(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read as a table ({error}). Save it as CSV or xlsx.") from error
    if not rows:
        raise InputError(f"{path} is empty. A table needs a header and a row for each subject.")

    start = _header_number(rows, expected)
    header = [column_name(cell) for cell in rows[start]]
    named = {position: name for position, name in enumerate(header) if name}
    _check_limits(path, len(rows), len(header) * len(rows))
    if repeated := [name for name, count in Counter(named.values()).items() if count > 1]:
        raise InputError(f"{path} has more than one column named {repeated[0]!r}. Rename or remove one.")
    body = {number: row for number, row in rows.items() if number > start and not _repeats(row, header)}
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
    filled = (table != "").any(axis=1)
    above = [number for number, row in rows.items() if number < start and sum(map(bool, row)) > max(len(named) / 2, 1)]
    unread += [f"{path.name}, row {number}" for number in [*above, *table.index[~filled]]]
    table = table[filled]
    table.attrs = {"delimiter": delimiter, "unread": unread, "headings": [rows[start][n] for n in named]}
    return table


def _repeats(row: list[str], header: list[str]) -> bool:
    return column_name(row[0]) == header[0] and list(map(column_name, row)) == header


def _header_number(rows: Cells, expected: Collection[str]) -> int:
    filled = {number: sum(map(bool, row)) for number, row in rows.items()}
    width = max(filled.values())
    first = next(number for number in rows if filled[number] > width / 2)
    for number, row in islice(rows.items(), _HEADER_ROWS):
        # Below a header of other names, a row whose class is "patient" is no header.
        data = number > first and any(re.fullmatch(r"[\d.,]+|.*[/\\].*\.\w+", cell) for cell in row)
        if filled[number] >= min(2, width) and not data and any(column_name(cell) in expected for cell in row):
            return number
    return first


def _check_limits(path: Path, rows: int, cells: int) -> None:
    for count, limit, unit in ((rows, MAX_TABLE_ROWS, "rows"), (cells, MAX_TABLE_CELLS, "cells")):
        if count > limit:
            raise InputError(f"{path} has more than {limit:,} {unit}, the limit for a table. Give a part of it.")


def _count_text(path: Path) -> None:
    """Meet the limits before anything is decoded or kept."""
    rows = cells = 0
    with path.open(encoding="latin1") as file:
        while lines := file.readlines(2**20):
            text = "".join(filled := [line for line in lines if line.strip(f'{MARKS} "\n\0')])
            rows, cells = rows + len(filled), cells + len(filled) + max(map(text.count, MARKS))
            _check_limits(path, rows, cells)


def _excel_cells(path: Path, expected: Collection[str]) -> tuple[Cells, list[str]]:
    """The first sheet that has an expected header, else the first; and the names of others that have one."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_TABLE_BYTES:
                raise InputError(f"{path} unpacks to more than {MAX_TABLE_BYTES >> 20} MB, the limit for a table.")
            for text in (archive.read(name) for name in archive.namelist() if "worksheets/" in name):
                _check_limits(path, text.count(b"</c></row>"), text.count(b"</c>"))
        with path.open("rb") as file:
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            tops = ((sheet, _sheet_cells(path, sheet, _HEADER_ROWS).values()) for sheet in sheets)
            headed = [sheet for sheet, top in tops if any(column_name(c) in expected for row in top for c in row)]
            rows = _sheet_cells(path, (headed or sheets)[0])
    except (zipfile.BadZipFile, KeyError, IndexError, SyntaxError) as error:
        raise InputError(f"{path} is not an Excel workbook ({error}). Save it again as xlsx or CSV.") from error
    width = max(map(len, rows.values()), default=0)
    if width * len(rows) > MAX_TABLE_CELLS:
        raise InputError(f"{path} spans more than {MAX_TABLE_CELLS:,} cells, the limit for a table. Clear stray cells.")
    unread = [f"{path.name}, sheet {sheet.title}" for sheet in headed[1:]]
    return {number: row + [""] * (width - len(row)) for number, row in rows.items()}, unread


def _sheet_cells(path: Path, sheet: Any, most: int | None = None) -> Cells:
    sheet.reset_dimensions()  # the stated extent often includes a million formatted empty rows
    rows: Cells = {}
    count = 0
    for number, row in enumerate(islice(sheet.iter_rows(), most), start=1):
        _check_limits(path, len(rows), count := count + len(row) + 1)
        if any(cells := [tidy(_as_shown(cell)) for cell in row]):
            rows[number] = cells
    return rows


def _as_shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        # Excel stores the ID 007 as 7 with the format "000".
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if value is None else str(value)
