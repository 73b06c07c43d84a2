"""Arrays of numbers as people save them: region time series, connectomes, node features and confounds."""

import csv
import re
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np
import scipy.io
import scipy.sparse

from custom.data.names import suffix_of
from custom.data.tables.cells import is_gap, looks_numeric
from custom.data.tables.rows import file_problem
from custom.data.tables.text import tidy
from custom.errors import InputError

MATRIX_SUFFIXES = (".npy", ".1d", ".csv", ".tsv", ".txt", ".mat")
MAX_MATRIX_BYTES = 200 * 2**20
_USUAL_VARIABLES = ("roisignals", "connectivity")  # DPABI's and DSI Studio's
_COUNTERS = {"", "time", "t", "seconds", "frame", "volume", "index", "timepoint"}


class Matrix(NamedTuple):
    """Gaps are NaN. Names are those of a header row and a leading column, where a text file has them."""

    values: np.ndarray
    rows: list[str] | None = None
    columns: list[str] | None = None


def read_matrix(source: str | Path) -> Matrix:
    """A 2D float array from `.npy`, MATLAB or delimited text. Nothing is unpickled."""
    path, suffix = Path(source), suffix_of(source)
    if problem := file_problem(path):
        raise InputError(problem)
    if suffix not in MATRIX_SUFFIXES:
        raise InputError(f"{path} is not an array of numbers. Give one of {', '.join(MATRIX_SUFFIXES)}.")
    if path.stat().st_size > MAX_MATRIX_BYTES:
        raise InputError(f"{path} is larger than {MAX_MATRIX_BYTES >> 20} MB, the limit. Give regions, not voxels.")
    if suffix not in (".npy", ".mat"):
        return _read_text(path)
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False) if suffix == ".npy" else _read_matlab(path)
        values = np.asarray(array).astype(float, casting="same_kind")
    except InputError:
        raise
    except Exception as error:  # both readers raise many kinds
        raise InputError(
            f"{path} is damaged or is no plain array of real numbers ({error}). "
            "Save it with numpy.save, or in MATLAB with -v7."
        ) from error
    values = values.squeeze() if values.ndim > 2 else values
    if not 1 <= values.ndim <= 2 or not values.size:
        raise InputError(f"{path} has shape {values.shape}. Give a 2D array, one subject a file.")
    return Matrix(values.reshape(len(values), -1))


def _read_matlab(path: Path) -> np.ndarray:
    shapes = {name: shape for name, shape, kind in scipy.io.whosmat(path) if kind not in ("char", "cell", "struct")}
    names = [name for name, shape in shapes.items() if sorted(shape)[-2] > 1] or list(shapes)
    names = [name for name in names if name.lower() in _USUAL_VARIABLES] or names
    if len(names) != 1:
        raise InputError(f"{path} holds the matrices {names}, not one. Save only the one that is meant.")
    if np.prod(shapes[names[0]], dtype=float) > MAX_MATRIX_BYTES / 4:
        raise InputError(f"{path} holds a matrix of {shapes[names[0]]}, over the limit. Give regions, not voxels.")
    array: Any = scipy.io.loadmat(path, variable_names=names)[names[0]]
    return array.toarray() if scipy.sparse.issparse(array) else array


def _is_word(cell: str) -> bool:
    return not (looks_numeric(cell) or is_gap(cell) or re.fullmatch(r"[+-]?(inf|[\d.]+e-\d+)", cell, re.I))


def _lines(path: Path) -> dict[int, list[str]]:
    """The cells of each line that has any, by line number."""
    text = charset_normalizer.from_path(path, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    lines = str(text or "").replace("\0", "").splitlines()
    sample = max(lines[len(lines) // 2 :] or [""], key=len).strip()  # past any titles
    delimiter = next((mark for mark in "\t;|," if mark in sample), None)
    try:
        rows = list(csv.reader(lines, delimiter=delimiter) if delimiter else map(str.split, lines))
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as delimited text ({error}). Save it as CSV.") from error
    cells = {number: [c.strip() if c.isascii() else tidy(c) for c in row] for number, row in enumerate(rows, start=1)}
    while any(cells.values()) and len({len(row) for row in cells.values() if row}) == 1:
        if any(row[-1] for row in cells.values() if row) or not any(map(any, cells.values())):
            break
        cells = {number: row[:-1] for number, row in cells.items()}  # a separator ends every line
    return {number: row for number, row in cells.items() if any(row)}


def _counts(cells: list[str]) -> bool:
    """Whether these are 0, 1, 2… or 1, 2, 3…, as pandas and R number rows and columns."""
    return len(cells) > 3 and any(cells == [str(n) for n in range(start, start + len(cells))] for start in (0, 1))


def _read_text(path: Path) -> Matrix:
    lines = _lines(path)
    # The numbers start at the first line that is no comment, title or header.
    start = next(
        (n for n, row in lines.items() if row[0][:1] != "#" and any(row[-1:] + row[1:]) and _is_numbers(row)), None
    )
    if start is None:
        raise InputError(f"{path} holds no rows of numbers. Give a delimited text file of numbers.")
    above = [row for number, row in lines.items() if number < start]
    header = [cell.lstrip("# ") for cell in (above[-1][above[-1][0] == "#" :] if above else [])]
    body = {number: row for number, row in lines.items() if number >= start and row[0][:1] != "#"}
    width, first = max(map(len, body.values())), body[start]
    if len(first) == width and len(body) > 1 and (len(body) != width or not first[0]):
        second = list(body.values())[1]
        ids = all(cell.isdigit() for cell in first[1:]) and len(set(first)) == width > 3 and not first[0].count(".")
        if _counts(first[not first[0] :]) or (ids and all(re.search("[.,]", cell) for cell in second[1:])):
            header = body.pop(start)

    names, leading = None, 0
    while leading < width - 1:
        column = [row[leading] if leading < len(row) else "" for row in body.values()]
        titled = len(header) == width and header[leading].lower() in _COUNTERS
        if not (all(map(_is_word, column)) or titled or (not leading and _counts(column) and len(body) != width > 2)):
            break
        names, leading = column if all(map(_is_word, column)) else names, leading + 1
    values = _numbers(path, {number: row[leading:] for number, row in body.items()})
    fits = values.shape[1] <= len(header) <= values.shape[1] + leading and all(header[-values.shape[1] :])
    return Matrix(values, names, header[-values.shape[1] :] if fits else None)


def _is_numbers(row: list[str]) -> bool:
    """Whether a line ends in numbers, after at most two labels."""
    filled = [cell for cell in row if cell]
    return not _is_word(filled[-1]) and not any(map(_is_word, row[2:]))


def _numbers(path: Path, body: dict[int, list[str]]) -> np.ndarray:
    rows = []
    for number, row in body.items():
        try:
            rows.append([np.nan if is_gap(cell) else float(cell.replace(",", ".").replace("−", "-")) for cell in row])
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}. Write plain numbers only.") from error
    lengths, width = [len(row) for row in rows], max(map(len, rows))
    if len(set(lengths)) == 1:
        return np.array(rows)
    if set(np.diff(lengths)) not in ({1}, {-1}):
        number = next(number for number, length in zip(body, lengths, strict=True) if length != lengths[0])
        raise InputError(f"{path}, line {number} has {len(body[number])} numbers, not {lengths[0]}. Mend that line.")
    # A triangle, its lines growing or shrinking by one.
    gaps = [[np.nan] * (width - len(row)) for row in rows]
    return np.array([row + gap if lengths[0] < width else gap + row for row, gap in zip(rows, gaps, strict=True)])
