"""A column's cells as values: numbers with their units and codes for a gap, or categories."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from custom.data.body import OLDEST, Quantity, quantity_of, with_units
from custom.data.meanings import letters
from custom.data.tables.cells import categories, decimal_mark, is_gap, looks_numeric, to_number, to_sex

_CAPPED_AGE = re.compile(r"(?:(?:>=?|≥)\s*(\d\d)|(\d\d)\s*(?:\+|(?:or|and) (?:older|over|above)))(?:\s*y[a-z]*)?", re.I)
_CODES = re.compile(r"-(9{3,}|8{3,}|7{3,})([.,]0+)?")  # no class or category, and no measurement either


class Column(NamedTuple):
    """None is a gap. The problems and notes are by a cell's place, and complete a sentence about its row."""

    values: list[Any]
    problems: dict[int, str]
    notes: dict[int, str]


def is_numeric(cells: Sequence[str]) -> bool:
    return all(is_gap(cell) or looks_numeric(cell) for cell in set(cells))


def read_measures(name: str, heading: str, cells: Sequence[str], delimiter: str) -> Column:
    """The numbers of the column that the table calls `heading`, and we `name`. Values such as -9999 are gaps.

    A height, weight or age is given in the unit that `name` states, and else in centimetres, kilograms or years.
    """
    column, quantity = Column([None] * len(cells), {}, {}), quantity_of(name)
    stated = quantity_of(heading) if quantity else None
    unit = (stated and stated.unit) or 1
    decimal = decimal_mark(cells, delimiter)
    for index, cell in enumerate(cells):
        if quantity and quantity.name == "age" and (capped := _CAPPED_AGE.fullmatch(cell)):
            column.values[index] = float(capped[1] or capped[2])
            column.notes[index] = f"{name} {cell!r} is taken as {capped[1] or capped[2]}"
        elif quantity and (value := with_units(quantity.name, cell)) is not None:
            column.values[index] = round(value / unit, 6)
        elif not is_gap(cell):
            try:
                plain = re.sub(r"(?<=\d)\s*(s|sec)$", "", cell, flags=re.I) if name == "tr" else cell
                column.values[index] = to_number(plain, decimal)
            except ValueError as error:
                column.problems[index] = f"{name} {cell!r} {error}."
    gaps = set() if name == "fold" else _impossible(set(column.values) - {None}, stated or quantity)
    for index, value in enumerate(column.values):
        if value in gaps:
            column.values[index] = None
            column.notes[index] = f"{name} {cells[index]} cannot be a true value, and is taken as a gap"
        elif value is not None and quantity and unit != (quantity.unit or 1):
            column.values[index] = round(value * unit / (quantity.unit or 1), 6)
    return column


def _impossible(values: set[float], quantity: Quantity | None) -> set[float]:
    """Codes for a missing value are nines, far from all true values. Some columns also have natural limits."""
    nines = {value for value in values if re.fullmatch(r"-?9{3,}(\.9+)?|-99|-8{3,}|-7{3,}", f"{value:.10g}")}
    true = values - nines - {-1, -9}
    low, high = min(true, default=0), max(true, default=0)
    gaps = {value for value in nines if (value < 3 * min(low, 0) if value < 0 else value > 3 * high)}
    if low > 0 and len(true) > 5 and all(value == int(value) for value in true):  # counts and scores
        gaps |= {value for value in values & {-1, -9} if low - value > (high - low) / 2}
    if quantity and quantity.name != "age":  # a column of inches or pounds may stand beside one of feet or stones
        gaps |= {value for value in values if value < 0 or (value == 0 and quantity.unit in (None, 1, 100))}
    elif quantity and quantity.unit in (None, 1):  # unless it is in months or days, and does not say so
        years = sum(value > OLDEST for value in values - nines) <= max(len(values) / 10, min(2, len(values) / 2))
        gaps |= {value for value in values if value <= -1 or (years and value > OLDEST)}
    return gaps


def read_categories(name: str, cells: Sequence[str], expected: bool) -> Column:
    """Unless categories are `expected`, a few words among numbers are pointed out."""
    notes = {n: f"{name} {cell} is a code for a gap" for n, cell in enumerate(cells) if _CODES.fullmatch(cell)}
    cells = ["" if index in notes else to_sex(cell) if name == "sex" else cell for index, cell in enumerate(cells)]
    if letters(name) in ("sexo", "genero", "geslacht"):
        cells = _spelt_out(cells, dutch="geslacht" in name)
    odd = [] if expected else [n for n, cell in enumerate(cells) if not (is_gap(cell) or looks_numeric(cell))]
    if odd and 3 * len(odd) <= sum(map(looks_numeric, cells)):
        notes[odd[0]] = f"{name} {cells[odd[0]]!r} is not a number, so that column is text"
    return Column(categories(cells), {}, notes)


def _spelt_out(cells: Sequence[str], dutch: bool) -> list[str]:
    """M is a woman beside the Spanish H or V, and a man beside the Dutch V."""
    initials = {cell.upper() for cell in cells}
    words = {"V": "vrouw"} if dutch else {"H": "hombre", "V": "varón", "M": "mujer"} if initials & {"H", "V"} else {}
    return [words.get(cell.upper(), cell) for cell in cells]
