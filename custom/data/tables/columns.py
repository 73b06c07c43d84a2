"""A column's cells as values: numbers with their units and codes for a gap, or categories."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from custom.data.tables.cells import categories, decimal_mark, is_gap, looks_numeric, to_number, to_sex

_UNITS = {"age": "y|yrs?|years?", "height": "cm", "weight": "kg", "tr": "s|sec"}
_CAPPED_AGE = re.compile(r"(?:>=?|≥)\s*(\d\d)|(\d\d)\s*(?:\+|(?:or|and) (?:older|over|above))", re.I)
_OLDEST = 125
_CODES = re.compile(r"-(9{3,}|8{3,}|7{3,})([.,]0+)?")  # no class or category, and no measurement either


class Column(NamedTuple):
    """None is a gap. The problems and notes are by a cell's place, and complete a sentence about its row."""

    values: list[Any]
    problems: dict[int, str]
    notes: dict[int, str]


def is_numeric(cells: Sequence[str]) -> bool:
    return all(is_gap(cell) or looks_numeric(cell) for cell in set(cells))


def read_measures(name: str, cells: Sequence[str], delimiter: str, coded: bool = True) -> Column:
    """With `coded`, values such as -9999 are gaps."""
    column, cells = Column([None] * len(cells), {}, {}), list(cells)
    for index, cell in enumerate(cells) if name in _UNITS else ():
        cells[index] = re.sub(rf"(?<=[\d+])\s*({_UNITS[name]})$", "", cell, flags=re.I)
        if name == "age" and (capped := _CAPPED_AGE.fullmatch(cells[index])):
            cells[index] = capped[1] or capped[2]
            column.notes[index] = f"age {cell!r} is taken as {cells[index]}"
    decimal = decimal_mark(cells, delimiter)
    for index, cell in enumerate(cells):
        try:
            column.values[index] = None if is_gap(cell) else to_number(cell, decimal)
        except ValueError as error:
            column.problems[index] = f"{name} {cell!r} {error}."
    gaps = _impossible(name, set(column.values) - {None}) if coded else set()
    for index, value in enumerate(column.values):
        if value in gaps:
            column.values[index] = None
            column.notes[index] = f"{name} {cells[index]} cannot be a true value, and is taken as a gap"
    return column


def _impossible(name: str, values: set[float]) -> set[float]:
    """Codes for a missing value are nines, far from all true values. Some columns also have natural limits."""
    nines = {value for value in values if re.fullmatch(r"-?9{3,}(\.9+)?|-99|-8{3,}|-7{3,}", f"{value:.10g}")}
    true = values - nines - {-1, -9}
    low, high = min(true, default=0), max(true, default=0)
    gaps = {value for value in nines if (value < 3 * min(low, 0) if value < 0 else value > 3 * high)}
    if low > 0 and len(true) > 5 and all(value == int(value) for value in true):  # counts and scores
        gaps |= {value for value in values & {-1, -9} if low - value > (high - low) / 2}
    if name in ("height", "weight"):
        gaps |= {value for value in values if value <= 0}
    if name == "age":  # unless it is in months or days
        years = sum(value > _OLDEST for value in values - nines) <= max(len(values) / 10, min(2, len(values) / 2))
        gaps |= {value for value in values if value <= -1 or (years and value > _OLDEST)}
    return gaps


def read_categories(name: str, cells: Sequence[str], expected: bool) -> Column:
    """Unless categories are `expected`, a few words among numbers are pointed out."""
    notes = {n: f"{name} {cell} is a code for a gap" for n, cell in enumerate(cells) if _CODES.fullmatch(cell)}
    cells = ["" if index in notes else to_sex(cell) if name == "sex" else cell for index, cell in enumerate(cells)]
    odd = [] if expected else [n for n, cell in enumerate(cells) if not (is_gap(cell) or looks_numeric(cell))]
    if odd and 3 * len(odd) <= sum(map(looks_numeric, cells)):
        notes[odd[0]] = f"{name} {cells[odd[0]]!r} is not a number, so that column is text"
    return Column(categories(cells), {}, notes)
