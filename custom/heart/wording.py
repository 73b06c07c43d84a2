"""A study's measurements in a few plain sentences, and their change since an earlier study."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from custom.heart.measures import MAIN, Range

GRADES = (
    "The sentences compare each value with its range. A reduced LV ejection fraction is called mild from 41%, moderate "
    "from 30% and severe below, as by Lang et al., J Am Soc Echocardiogr 2015;28:1–39."
)
_USUAL_SURFACE = 1.8  # m², of an adult
_GRADED = ((41, "mildly"), (30, "moderately"), (-100, "severely"))
# The starter segmenter's mean absolute error against ACDC's experts, on its test patients.
_ERRORS = dict(zip(MAIN, (5.2, 4.8, 2.3, 4.7, 6.9, 4.0, 8.2), strict=True))
_LIMIT = 1.96 * 2**0.5 * 1.253  # 95% of the differences between two normal errors, in mean absolute errors

Row = Mapping[str, Any]


class Change(NamedTuple):
    """One measure's change. Outlining alone gives a change of up to `limit` in 19 of 20 pairs of studies."""

    difference: float
    limit: float

    @property
    def exceeds_error(self) -> bool:
        return abs(self.difference) > self.limit


def side_of(value: float | None, normal: Range | None) -> int | None:
    """-1 below the range, 1 above it and 0 within, as the value is printed. None without either."""
    if value is None or normal is None:
        return None
    return (round(value) > normal[1]) - (round(value) < normal[0])


def sentences(row: Row, ranges: Mapping[str, Range]) -> list[str]:
    """The summary on a patient's page. It leaves out a value that is None, or that has no range."""
    sides = {name: side_of(row.get(name), normal) for name, normal in ranges.items()}
    for name, normal in ranges.items():
        # The ranges are not indexed, so nothing is said of a size that this body may account for, or hide.
        if row.get(f"{name}_m2") is not None and side_of(row[f"{name}_m2"] * _USUAL_SURFACE, normal) != sides[name]:
            sides[name] = None
    found = [_ventricle(name, row, sides) for name in ("lv", "rv")]
    mass = sides.get("lv_mass_g")
    found.append(None if mass is None else f"{('Normal', 'Increased', 'Low')[mass]} LV mass.")
    atrium = sides.get("la_max_ml")
    found.append(None if atrium is None else f"{('Normal-sized', 'Enlarged', 'Small')[atrium]} left atrium.")
    return [sentence for sentence in found if sentence]


def changes(before: Row, now: Row) -> dict[str, Change]:
    """The change in each main measure that both studies have."""
    return {
        name: Change(now[name] - before[name], _LIMIT * error)
        for name, error in _ERRORS.items()
        if now.get(name) is not None and before.get(name) is not None
    }


def _ventricle(name: str, row: Row, sides: Mapping[str, int | None]) -> str | None:
    size, ejection = sides.get(f"{name}_edv_ml"), sides.get(f"{name}_ef")
    if ejection is None:
        return None
    function = ("normal", "high", "reduced")[ejection]
    if name == "lv" and ejection < 0:
        function = next(f"{word} reduced" for least, word in _GRADED if round(row["lv_ef"]) >= least)
    sized = "" if size is None else ("Normal-sized ", "Dilated ", "Small ")[size]
    return f"{sized}{name.upper()} with {function} ejection fraction."
