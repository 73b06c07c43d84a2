"""A person's height, weight, age and sex, from whatever headings and units a table gives them in."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from custom.data.meanings import BODY_WORDS, letters

OLDEST = 125
# Each quantity's units by their spellings, in centimetres, kilograms and years.
_UNITS: dict[str, dict[str, float]] = {
    "height": {
        "cms?|centimet[a-z]+|zentimeter|см|厘米": 1,
        "m|met(?:er|re|ro|ri)s?|м|米": 100,
        "mm|millimet[a-z]+": 0.1,
        "in|ins|inch(?:es)?|zoll|pouces?|pulgadas?": 2.54,
        "ft|feet|foot": 30.48,
    },
    "weight": {
        "kgs?|kilos?|kilogra[a-z]+|кг|公斤|千克": 1,
        "g|grams?|gramm|gram[mo]e?s|г": 0.001,
        "lbs?|pounds?|libras?": 0.45359237,
        "st|stones?": 6.35029318,
        "oz|ounces?": 0.028349523,
    },
    "age": {
        "y|yo|yrs?|years?(?:old)?|j|jahren?|ans|annees|anos|anni|jaar|jaren|ar|lata?|yil|лет|года?|годы|岁|歳|세": 1,
        "m|mos?|mths?|months?|monaten?|mois|meses|mesi|maanden|месяц[а-я]*|мес|个?月|月[龄齢]": 1 / 12,
        "w|wks?|weeks?|wochen|semaines|semanas|settimane|weken|недел[а-я]+|[周週]": 7 / 365.25,
        "d|days?|tagen?|jours|dias|giorni|dagen|дней|дни|[天日]": 1 / 365.25,
    },
}
_BEFORE = "patients?|patienten|subjects?|participants?|pat|pt|subj|demo|body|standing|measured|current|chronological"
_WHEN = "scan(?:ning)?|imaging|mri?|cmr|study|exam(?:ination)?|visit|acq(?:uisition)?|time"
_EARLIER = "baseline|enroll?ment|recruitment|inclusion|interview|consent"
_HEADINGS = {
    quantity: re.compile(
        f"(?:{_BEFORE}|{_WHEN}|{_EARLIER})*(?:{BODY_WORDS[quantity]})"
        f"(?:at|of|in|en|em|bei|del?|du|в|{_BEFORE}|{_WHEN}|{_EARLIER})*?({'|'.join(units)})?"
        f"(?:at(?:{_WHEN}))?"
    )
    for quantity, units in _UNITS.items()
}
_SEX_HEADING = re.compile(f"(?:{_BEFORE}|biological|reported)*(?:{BODY_WORDS['sex']})(?:atbirth|code|[mfwdh]{{2,3}})?")
_SEXES = {
    "male": "m|males?|man|boy|mannlich|mann|h|homme|masculin[oe]?|hombre|varon|homem|maschio|м|муж[а-я]*|男性?",
    "female": "f|females?|woman|girl|w|weiblich|frau|femme|femm?[ie]nin[oe]?|mujer|mulher|femmina|vrouw"
    "|ж|жен[а-я]*|女性?",
}
_PART = re.compile(r"(\d+(?:[.,]\d+)?)\s*([^\W\d_]+|''|['′’\"″”])?[\s.,-]*")
_MARKS = dict.fromkeys("'′’", "ft") | dict.fromkeys(["''", *'"″”'], "in")
# The units that are written in pairs, as in 5 ft 3 in: the larger, and the smaller.
_PAIRS: dict[str, dict[float, float]] = {
    "height": {30.48: 2.54, 100: 1},
    "weight": {6.35029318: 0.45359237, 0.45359237: 0.028349523},
    "age": {1: 1 / 12},
}
_SAME = {"height": 2.6, "weight": 1.0, "age": 1.0}  # two columns may differ by this much, through rounding


class Quantity(NamedTuple):
    """What a column measures, and the size of the unit that its heading names."""

    name: str  # "height", "weight" or "age"
    unit: float | None  # in centimetres, kilograms or years


class Body(NamedTuple):
    """None is unknown. `doubts` says why something that was given is not used."""

    height: float | None  # cm
    weight: float | None  # kg
    age: float | None  # years
    sex: str | None  # "male" or "female"
    doubts: list[str]


def body_of(covariates: Mapping[str, object]) -> Body:
    """What a subject's covariates say. A quantity on which two columns disagree is unknown."""
    found: dict[str, float | None] = {}
    doubts = []
    for name in _UNITS:
        columns = {
            heading: (float(value), quantity.unit or (100 if name == "height" and value < 3 else 1))
            for heading, value in covariates.items()
            if isinstance(value, int | float) and value >= 0
            if (quantity := quantity_of(heading)) and quantity.name == name
        }
        columns = {heading: cell for heading, cell in columns.items() if not re.search(_EARLIER, heading)} or columns
        found[name] = _agreed(name, sorted(columns.values(), key=lambda cell: -cell[1])) if columns else None
        if columns and found[name] is None:
            doubts.append(f"the columns {' and '.join(columns)} disagree, so the {name} is not used")
    if (found["age"] or 0) > OLDEST:
        found["age"] = None
        doubts.append("the age cannot be in years, so it is not used. Name its unit in the heading, as in age_months")
    sexes = {heading: sex for heading, value in covariates.items() if (sex := _sex(heading, value))}
    if len(set(sexes.values())) > 1:
        doubts.append(f"the columns {' and '.join(sexes)} disagree, so the sex is not used")
    sex = next(iter(sexes.values())) if len(set(sexes.values())) == 1 else None
    return Body(found["height"], found["weight"], found["age"], sex, doubts)


@lru_cache(maxsize=2**14)
def quantity_of(heading: str) -> Quantity | None:
    """For a heading such as `Weight (lb)` or `PatientAge`; not for `birth weight` or `height (z score)`."""
    for name, pattern in _HEADINGS.items():
        if match := pattern.fullmatch(letters(heading)):
            return Quantity(name, _unit(name, match[1] or ""))
    return None


def with_units(name: str, cell: str) -> float | None:
    """The centimetres, kilograms or years of a cell that names its units: `154 lb`, `5'3"`, `034Y`, `2y 6m`."""
    parts = _PART.findall(cell)
    if not parts or not parts[0][1] or _PART.sub("", cell):
        return None
    units = [_unit(name, _MARKS.get(unit) or letters(unit)) for _, unit in parts]
    if len(parts) == 2 and not parts[1][1]:  # as in 5'3 or 1m60
        units[1] = _PAIRS[name].get(units[0] or 0)
    sizes = [unit for unit in units if unit]
    if len(sizes) < len(parts) or sizes != sorted(set(sizes), reverse=True):
        return None
    return sum(float(number.replace(",", ".")) * size for (number, _), size in zip(parts, sizes, strict=True))


def _unit(name: str, word: str) -> float | None:
    return next((size for spellings, size in _UNITS[name].items() if re.fullmatch(spellings, word)), None)


def _agreed(name: str, cells: list[tuple[float, float]]) -> float | None:
    """From each column's number and unit, the largest unit first. Feet and inches may have a column each."""
    values = [number * unit for number, unit in cells]
    if len(cells) == 2:
        (whole, large), (_, small) = cells
        if _PAIRS[name].get(large) == small and whole % 1 == 0 and values[1] < large:
            return round(sum(values), 3)
    return round(values[-1], 3) if math.isclose(min(values), max(values), abs_tol=_SAME[name]) else None


def _sex(heading: str, value: object) -> str | None:
    """By the cell's word; for a number, by the heading, as in `Sex (1=M, 2=F)` or `is_male`."""
    word = letters(f"{value:g}" if isinstance(value, float) else str(value))
    if flag := re.fullmatch("(?:sex|gender)?(?:is)?((?:fe)?male)", letters(heading)):
        others = {"male": "female", "female": "male"}
        return flag[1] if word in ("1", "yes", "true") else others[flag[1]] if word in ("0", "no", "false") else None
    if not _SEX_HEADING.fullmatch(letters(re.split(r"[(\[\d]", heading)[0])):
        return None
    if re.match(r"[^=:]*\d_?[=:]", heading):
        key = dict(re.findall(r"(\d)_?[=:]_?([^\W\d_]+)", heading))
    else:
        key = {code: sex for sex, code in re.findall(r"([^\W\d_]+)_?[=:]_?(\d)", heading)}
    word = letters(key.get(word, word))
    return next((sex for sex, words in _SEXES.items() if re.fullmatch(words, word)), None)
