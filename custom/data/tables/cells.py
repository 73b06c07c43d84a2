"""What a table's cells mean: gaps, numbers and categories."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

_GAPS = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "-", "–", "—", "?", "."}
_SEXES = dict.fromkeys(("m", "male", "man"), "M") | dict.fromkeys(("f", "female", "woman"), "F")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e\d{1,2}|e[+-]\d{1,3})?", re.I)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' \xa0\u202f])\d{3}(\1\d{3})*(?P<fraction>(?!\1)[.,]\d+)?")


def is_gap(text: str) -> bool:
    return text.lower() in _GAPS


def to_number(text: str, decimal: str | None) -> float:
    """The value of a cell in a table whose decimal mark is `decimal` (None: unknown).

    Raises ValueError, whose message continues a sentence about the cell, if it is no number or could be two.
    """
    text = text.replace("−", "-")
    grouped = _GROUPED.fullmatch(text)
    if not _NUMBER.fullmatch(text):
        if not grouped:
            raise ValueError("is not a number. Write a plain number or leave the cell empty")
        text = text.replace(grouped[1], "")
    elif grouped and grouped[1] != (decimal or "."):
        raise ValueError(f"is ambiguous: {grouped[1]!r} may mark decimals or thousands. Write it without grouping")
    if math.isinf(value := float(text.replace(",", "."))):
        raise ValueError("is too large a number. Correct it")
    return value


def looks_numeric(text: str) -> bool:
    text = text.replace("−", "-")
    return bool(_NUMBER.fullmatch(text) or _GROUPED.fullmatch(text))


def decimal_mark(cells: Sequence[str], delimiter: str) -> str | None:
    """The mark that a column's unambiguous numbers use, else the one that goes with the table's separator."""
    marks = {mark for cell in cells if _NUMBER.fullmatch(cell) and not _GROUPED.fullmatch(cell) for mark in cell}
    marks &= {".", ","}
    if len(marks) == 1:
        return marks.pop()
    return "," if delimiter == ";" and any("," in cell for cell in cells) else None


def category_key(text: str) -> str:
    """Equal for spellings of one category: letter case and width, spacing, a full stop, and 1 against 1.0."""
    text = unicodedata.normalize("NFKC", text).removesuffix(".")
    return " ".join(re.sub(r"^(-?\d+)[.,]0+$", r"\1", text).casefold().split())


def categories(cells: Sequence[str]) -> list[str | None]:
    """Each cell in its category's commonest spelling; None for a gap."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for cell in cells:
        key = category_key(cell)
        spellings[key][key if looks_numeric(cell) else " ".join(cell.split())] += 1
    usual = {key: max(counts, key=lambda s: (counts[s], -len(s.encode()))) for key, counts in spellings.items()}
    return [None if is_gap(cell) else usual[category_key(cell)] for cell in cells]


def to_sex(text: str) -> str:
    return _SEXES.get(text.lower(), text)
