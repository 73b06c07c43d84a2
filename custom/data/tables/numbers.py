"""A matrix in delimited text: its numbers, apart from titles, headers, counters and columns of text."""

import re
from pathlib import Path

import numpy as np

from custom.data.tables.cells import is_gap, looks_numeric
from custom.data.tables.delimited import read_cells
from custom.data.tables.text import Cells
from custom.errors import InputError

# Headings of columns that are no region: where they hold whole numbers, and where their values never fall.
_FACTS = re.compile(r"|unnamed.*|(subject|sub|participant|session|run|condition|task|block|trial)(.?id)?|sub.?brick")
_COUNTERS = re.compile(
    r"(time|t|tr|sec|seconds|frame|vol|volume|scan|index|time.?point|row|sample|onset)s?([ _(\[].*)?"
)
_ID_HEADING = re.compile(r"(?<![a-z])(subject|patient|participant|label|age|sex|e?id)(?![a-z])", re.I)
# What stands where a number should: infinity, a scrubbed frame, or a spreadsheet's error, which is refused by its line.
_NO_NUMBER = re.compile(r"[+-]?inf(inity)?|nan|#?n/?a|#[a-z/0]+[!?]", re.I)
Names = list[str] | None


def read_numbers(path: Path) -> tuple[np.ndarray, Names, Names]:
    """The values, with NaN for gaps, and the names of the rows and of the columns where the file has them."""
    rows = _without_last_separator(read_cells(path, spaces=True)[0])
    body = _from_first_numbers(path, {number: row for number, row in rows.items() if not _is_comment(row)})
    start = min(body)
    width = max(map(len, body.values()))
    above = [[cell.lstrip("# ") for cell in row[row[0] == "#" :]] for n, row in rows.items() if n < start]
    if _starts_with_header(list(body.values()), width):
        above.append(body.pop(start))
    # A row of units repeats itself, and R leaves out the heading of the rows' names.
    headers = [row for row in above if width - 2 <= len(row) <= width and sum(map(bool, row)) > len(row) / 2]
    header = max(headers, key=lambda row: (len(row) == width, len(set(row))), default=[])
    titles = [None] * (width - len(header)) + header

    columns = [[row[index] for row in body.values() if index < len(row)] for index in range(width)]
    texts = [index for index, column in enumerate(columns) if _is_text(column)]
    counted = _counts(columns[0]) and len(body) != width > 2
    others = {*texts, *[0] * counted, *(n for n in range(width) if _is_counter(titles[n], columns[n], n))}
    kept = [index for index in range(width) if index not in others]
    if not kept:
        raise InputError(f"{path} holds no columns of measurements. Give a delimited text file of numbers.")
    values = _parsed(path, {number: [row[n] for n in kept if n < len(row)] for number, row in body.items()})
    # AFNI's column of sub-bricks, as in 12[?], holds no names.
    names = [columns[n] for n in texts if n < kept[0] and not re.match(r"\d+[\[:/-]", columns[n][0])]
    named = [titles[index] or "" for index in kept]
    distinct = [column for column in names if len(set(column)) > len(column) / 3]
    return values, distinct[-1] if distinct else None, named if all(named) else None


def holds_numbers(path: Path) -> bool:
    """Whether a text file is evidently a matrix and no cohort's table, by its first lines."""
    try:
        with path.open(errors="replace") as file:
            lines = [line for line in (file.readline(2**16) for _ in range(12)) if line.strip()]
    except OSError:
        return False
    if len(lines) < 4 or _ID_HEADING.search(lines[0]):
        return False
    cells = [cell for line in lines[2:] for cell in re.findall(r"[^\s,;|\"]+", line)]
    return len(cells) >= 4 * len(lines[2:]) and sum(map(_is_word, cells)) <= len(cells) / 5


def _is_number(cell: str) -> bool:
    return looks_numeric(cell) or bool(_NO_NUMBER.fullmatch(cell))


def _is_word(cell: str) -> bool:
    return not (_is_number(cell) or is_gap(cell))


def _is_comment(row: list[str]) -> bool:
    """`# text` is one. A row of numbers whose first cell is `#DIV/0!` is not."""
    return row[0][:2].strip() == "#" or (row[0].startswith("#") and not any(map(_is_number, row)))


def _is_text(column: list[str]) -> bool:
    return not any(map(looks_numeric, column)) and any(map(_is_word, column))


def _counts(cells: list[str]) -> bool:
    """Whether these are 0, 1, 2… or 1, 2, 3…, as pandas and R number rows and columns."""
    return len(cells) > 3 and any(cells == [str(n) for n in range(start, start + len(cells))] for start in (0, 1))


def _is_counter(title: str | None, column: list[str], index: int) -> bool:
    if title is None or (not title and index):
        return False
    if _FACTS.fullmatch(title.lower()):  # Sub may also be the subiculum
        return not title or all(re.fullmatch(r"\d+([.,]0+)?", cell) for cell in column)
    if not _COUNTERS.fullmatch(title.lower()) or not all(map(looks_numeric, column)):
        return False
    steps = np.diff([float(re.sub(r"[^\d.eE+-]", "", cell.replace(",", "."))) for cell in column])
    return bool((steps < 0).sum() <= len(steps) // 20)  # it starts again with each run


def _without_last_separator(rows: Cells) -> Cells:
    """Without the empty column of a separator that ends every line."""
    while rows and len(set(map(len, rows.values()))) == 1 and not any(row[-1] for row in rows.values()):
        rows = {number: row[:-1] for number, row in rows.items()}
    return rows


def _from_first_numbers(path: Path, rows: Cells) -> Cells:
    """Without the titles, headers and units at the top. A row with one faulty cell stays, so that it is named."""
    last = [row for row in list(rows.values())[-5:] if any(map(_is_number, row))]
    usual = min((sum(map(_is_word, row)) for row in last), default=0)  # the columns of text
    for start, row in rows.items():
        numbers, words = sum(map(_is_number, row)), sum(map(_is_word, row))
        if numbers > words or (numbers and words <= usual):
            return {number: row for number, row in rows.items() if number >= start}
    raise InputError(f"{path} holds no rows of numbers. Give a delimited text file of numbers.")


def _starts_with_header(rows: list[list[str]], width: int) -> bool:
    """Whether the first row of numbers holds the regions' IDs. In a square matrix of counts it is data."""
    first, second = rows[0], rows[min(1, len(rows) - 1)]
    cornered = not first[0] or _is_word(first[0])
    if len(first) != width or len(rows) < 2 or (len(rows) == width and not cornered):
        return False
    ids = all(cell.isdigit() for cell in first[1:]) and len(set(first)) == width > 3 and "." not in first[0]
    return _counts(first[cornered:]) or (ids and all(re.search("[.,]", cell) for cell in second[1:]))


def _parsed(path: Path, body: Cells) -> np.ndarray:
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
        usual = max(set(lengths), key=lengths.count)
        number = next(number for number, length in zip(body, lengths, strict=True) if length != usual)
        raise InputError(f"{path}, line {number} has {len(body[number])} numbers, not {usual}. Mend that line.")
    # A triangle, its lines growing or shrinking by one.
    gaps = [[np.nan] * (width - len(row)) for row in rows]
    return np.array([row + gap if lengths[0] < width else gap + row for row, gap in zip(rows, gaps, strict=True)])
