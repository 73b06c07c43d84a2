"""Dates, times of day and day numbers, as numbers that rise with time."""

import re
from collections.abc import Collection
from datetime import date
from typing import Any

from custom.data.meanings import letters

# How the months' names begin in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTHS = (
    *("jan|ene|gen", "fe[bv]", "mar|mrz|maa|mrt", "a[pbv]r", "ma[yig]|mei", "jun|juin|giu"),
    *("jul|juil|lug", "aug|ago|aou", "se[pt]", "o[ckut]t", "nov", "de[cz]|dic"),
)
_CLOCK = re.compile(
    r"(?<![\d:])(\d\d?)(?:[:h](\d\d)(?::(\d\d)(?:[.,]\d+)?)?|(?=\s*[ap]\.?m))\s*(?:([ap])\.?m\.?)?"
    r"\s*(?:z|utc|gmt|ce?s?t|uhr|h|[+-]\d\d:?\d\d)?$"
)
_FILLERS = re.compile(
    r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th|er)\b|\b(de|of|at)\b|(?<=\d)t$|[年月日]"
)
_COUNTED = re.compile(r"(?:day|d|week|wk|w|month|tag|jour|j|d[ií]a)[\s_.]*([+-]?\d+)")
_PACKED = re.compile(r"^((?:19|20)\d\d)(\d\d)(\d\d)$")
_ORDERS = ("dmy", "mdy", "ymd", "my", "ym")


def read_moments(cells: Collection[Any], timed: bool = False) -> dict[Any, float]:
    """Each date in years, or each time of day in hours; nothing unless most of the distinct `cells` are such.

    Day, month and year have one order in a column: the one that fits most cells, and then spans the least time.
    With `timed`, the heading speaks of time, so that `20210304` is a date and `D12` a day's number.
    """
    texts: dict[Any, str] = {cell: cell.casefold() for cell in cells if isinstance(cell, str)}
    if timed:
        texts |= {cell: f"{cell:.0f}" for cell in cells if isinstance(cell, float) and cell % 1 == 0}
        texts = {cell: _PACKED.sub(r"\1-\2-\3", text) for cell, text in texts.items()}
    parts = {cell: _parts(text) for cell, text in texts.items()}
    readings = [{cell: _year(fields, order, hours) for cell, (fields, hours) in parts.items()} for order in _ORDERS]
    readings.append({cell: hours for cell, (fields, hours) in parts.items() if not fields})
    counted = ((cell, _COUNTED.fullmatch(text)) for cell, text in texts.items() if timed or text.startswith("day"))
    readings.append({cell: float(match[1]) for cell, match in counted if match})
    known = [{cell: value for cell, value in reading.items() if value is not None} for reading in readings]
    best = min(known, key=lambda found: (-len(found), max(found.values(), default=0) - min(found.values(), default=0)))
    return best if 2 * len(best) > len(cells) else {}


def read_days(cells: Collection[Any]) -> dict[Any, str | None]:
    """Each date as YYYY-MM-DD. It is None where the whole column leaves open which number is the day."""
    texts = {cell: f"{cell:.0f}" if isinstance(cell, float) else str(cell).casefold() for cell in cells}
    fields = {cell: _parts(_PACKED.sub(r"\1-\2-\3", text))[0] for cell, text in texts.items()}
    readings = [{cell: day for cell in cells if (day := _day(fields[cell], order))} for order in _ORDERS[:3]]
    fitting = [reading for reading in readings if len(reading) == max(map(len, readings))]
    days = {cell: {reading.get(cell) for reading in fitting} for cell in fitting[0]}
    return {cell: str(found.pop()) if len(found) == 1 else None for cell, found in days.items()}


def times_of_day(cells: Collection[Any]) -> dict[Any, float]:
    """The hours of the cells that hold both a date and a time."""
    parts = {cell: _parts(cell.casefold()) for cell in cells if isinstance(cell, str)}
    return {cell: hours for cell, (fields, hours) in parts.items() if fields and hours is not None}


def _parts(text: str) -> tuple[list[str], float | None]:
    """The numbers and words of a cell's date, and the hours of its time if it has one."""
    hours = None
    if clock := _CLOCK.search(text):
        hour = int(clock[1]) % 12 + 12 * (clock[4] == "p") if clock[4] else int(clock[1])
        hours, text = hour + int(clock[2] or 0) / 60 + int(clock[3] or 0) / 3600, text[: clock.start()]
    if re.fullmatch(r"\d+[.,]\d+", text):  # a decimal number, and no month of a year
        return [text], None
    return re.findall(r"\d+|[^\W\d_]+", _FILLERS.sub(" ", text.strip())), hours


def _year(fields: list[str], order: str, hours: float | None) -> float | None:
    day = _day(fields, order)
    return day.year + (day.timetuple().tm_yday + (hours or 0) / 24) / 366 if day else None


def _day(fields: list[str], order: str) -> date | None:
    if len(fields) == 3 and len(fields[0]) == 4 and fields[0].isdigit():  # the year comes first in one order only
        order = "ymd"
    if len(fields) != len(order):
        return None
    given = dict(zip(order, fields, strict=True))
    named = next((n for n, start in enumerate(_MONTHS, 1) if re.match(start, letters(given["m"]))), None)
    if len(given["y"]) not in ((2, 4) if named or "d" in given else (4,)):  # 10-19 is no month, but a range
        return None
    try:
        year = int(given["y"])
        year += 0 if year >= 100 else 2000 if year < 70 else 1900
        day = date(year, named or int(given["m"]), int(given.get("d", 1)))
    except (ValueError, OverflowError):
        return None
    return day if 1900 <= year <= 2200 else None
