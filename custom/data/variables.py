"""A cohort's variables: its columns and what its files say, without identifiers, each with its role.

Only the confounders' values are written to result files, so an identifier stays private even if it is not recognised.
"""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from custom.data.facts import LAYOUT, file_facts
from custom.data.meanings import is_coded, is_numbering, is_personal, is_timed, meaning_of
from custom.data.subject import Subject
from custom.data.tables.cells import category_key
from custom.data.tables.dates import read_moments, times_of_day
from custom.data.tables.text import column_name
from custom.errors import InputError

CONFOUNDER, DIAGNOSTIC, UNDECIDED = "confounder", "diagnostic", "undecided"
MISSING_VIEWS = "missing views"
Names = Sequence[str] | str | None

_FEW = 8  # so many different texts are categories in any cohort
_SAME = 0.99  # the rank correlation above which two columns hold one quantity
_SAMPLED = 50  # distinct values tell a meaning
_MEASURE = re.compile(r"[<>≤≥~]?=?\s*([+-]?\d+(?:[.,]\d+)?)\s*[a-z%+/²]{0,6}", re.I)


class Variables(NamedTuple):
    """What a cohort says of its subjects, apart from their labels."""

    table: pd.DataFrame  # indexed by subject; measures are floats, categories are text, gaps are NaN
    roles: dict[str, str]
    meanings: dict[str, str | None]
    from_files: list[str]
    identifiers: list[str]  # the headings that were left out
    targets: list[str]  # the number that is predicted, under each of its headings

    def having(self, role: str) -> list[str]:
        return [name for name, given in self.roles.items() if given == role]

    def covariates(self) -> list[str]:
        """The confounders that describe the person or the scanner, as against the layout of the arrays."""
        layout = {MISSING_VIEWS, *(name for name in self.from_files if name.removesuffix("_in_file") in LAYOUT)}
        return [name for name in self.having(CONFOUNDER) if name not in layout]


def read_variables(
    cohort: Sequence[Subject],
    confounders: Names = None,
    diagnostic: Names = None,
    coded: Sequence[str] = (),
    files: bool = True,
) -> Variables:
    """What is demographic or of the acquisition is a confounder, and the rest undecided, unless the user says.

    Numbers in the columns `coded` stand for categories. Without `files`, no scan is opened.
    """
    index = pd.Index([subject["subject"] for subject in cohort])
    patients = pd.Index([subject.get("patient", subject["subject"]) for subject in cohort]).factorize()[0]
    columns = pd.DataFrame([subject.get("covariates", {}) for subject in cohort], index, dtype=object)
    facts = _facts(cohort, columns) if files else pd.DataFrame(index=index)
    said = dict.fromkeys(names_in(confounders, "confounders"), CONFOUNDER)
    said |= dict.fromkeys(names_in(diagnostic, "diagnostic"), DIAGNOSTIC)
    predicted = next((subject["target_column"] for subject in cohort if "target_column" in subject), None)
    kept, roles, meanings, identifiers = {}, {}, {}, []
    for name, cells in [*columns.items(), *facts.items()]:
        meaning = meaning_of(name, cells.dropna().unique()[:_SAMPLED].tolist())
        values = _typed(name, cells, name in coded or is_coded(meaning))
        if name in columns and name != predicted and _identifies(name, values, meaning, patients):
            identifiers.append(name)
            continue
        kept[name], meanings[name] = values, meaning
        roles[name] = said.get(column_name(name), CONFOUNDER if meaning or name in facts else UNDECIDED)
        if pd.api.types.is_numeric_dtype(values) and len(set((hours := times_of_day(cells.unique())).values())) > 1:
            clock = f"{name}_(time_of_day)"  # a model may read the hour alone
            kept[clock], meanings[clock], roles[clock] = cells.map(hours).astype(float), None, UNDECIDED
    table = pd.DataFrame(kept, index)
    targets = _same_as(predicted, table, meanings)
    return Variables(table, roles | dict.fromkeys(targets, DIAGNOSTIC), meanings, list(facts), identifiers, targets)


def _same_as(column: str | None, table: pd.DataFrame, meanings: dict[str, str | None]) -> list[str]:
    """The column that is predicted, and those that say the same, as a header's age or an age in months does."""
    if column is None or column not in table:
        return []
    numbers = table.select_dtypes("number")
    numbers = numbers.loc[:, numbers.nunique() > _FEW]
    alike = numbers.corrwith(numbers[column], method="spearman").abs() if column in numbers else pd.Series()
    ages = [name for name in table if meanings[name] == meanings[column] == "age"]
    return list(dict.fromkeys([column, *ages, *alike.index[alike > _SAME]]))


def names_in(names: Any, setting: str) -> list[str]:
    """The columns of a setting that is a list, or one text with commas."""
    names = re.split(r",(?![^(]*\))", names) if isinstance(names, str) else names
    if not isinstance(names, Sequence | None):
        raise InputError(f"{setting} is {names!r}. List the columns, as in --{setting} age,sex.")
    return list(dict.fromkeys(column_name(str(name)) for name in names or () if str(name).lower() not in ("", "none")))


def check_roles(variables: Variables, **settings: Names) -> None:
    """Refuse settings that name no variable, or give one two roles."""
    named = {setting: names_in(names, setting) for setting, names in settings.items()}
    known, problems = [column_name(name) for name in variables.roles], []
    for setting, names in named.items():
        for name in names:
            if name in variables.identifiers and setting != "diagnostic":
                problems.append(f"{name!r} identifies patients, or is free text. Leave it out of --{setting}.")
            elif name not in known + variables.identifiers:
                problems.append(f"{name!r} is not among the columns {', '.join(known)}. Correct --{setting}.")
            elif setting != "diagnostic" and name in named.get("diagnostic", ()):
                problems.append(f"{name!r} is in both --{setting} and --diagnostic. Leave it out of one.")
    if problems:
        raise InputError(*problems)


def as_number(value: Any) -> float:
    """A cell's number, also beside a unit or a sign such as `>`; a date in years, a time in hours; else NaN."""
    if not isinstance(value, str):
        return math.nan if value is None else float(value)
    if moments := read_moments([value]):
        return moments[value]
    return float(match[1].replace(",", ".")) if (match := _MEASURE.fullmatch(value)) else math.nan


def is_categorical(values: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(values) or values.nunique() <= 2


def _facts(cohort: Sequence[Subject], columns: pd.DataFrame) -> pd.DataFrame:
    facts = pd.DataFrame([file_facts(subject) for subject in cohort], columns.index, dtype=object)
    views = [{scan["view"] for scan in subject.get("scans", ()) if "view" in scan} for subject in cohort]
    if any(len(present) > 1 for present in views):
        every = set().union(*views)
        facts[MISSING_VIEWS] = [", ".join(sorted(every - present)) or "none" for present in views]
    # The table's age or vendor replaces the header's, but its `frames` may count something else.
    facts = facts.rename(columns={name: f"{name}_in_file" for name in LAYOUT if name in columns})
    return facts.drop(columns=[name for name in facts if name in columns])


def _typed(name: str, cells: pd.Series, coded: bool) -> pd.Series:
    known = cells.dropna()
    distinct = known.unique()
    if not coded and (moments := read_moments(distinct, timed=is_timed(name))):
        return cells.map(moments).astype(float)
    if not coded and (len(distinct) > _FEW or not any(isinstance(cell, str) for cell in distinct)):
        numbers = cells.map(as_number).astype(float)
        if 2 * numbers.count() >= len(known):  # a few words among numbers are gaps
            return numbers
    return cells.map({c: c if isinstance(c, str) else category_key(str(c)) for c in distinct}).astype(object)


def _identifies(name: str, values: pd.Series, meaning: str | None, patients: np.ndarray) -> bool:
    known, numeric = values.dropna(), pd.api.types.is_numeric_dtype(values)
    count, people = known.nunique(), len(np.unique(patients[values.notna().to_numpy()]))
    if is_personal(name):
        return True
    if 2 * count <= people:
        return False
    if not numeric:  # names, addresses, paths and free text differ from person to person
        return not meaning or is_numbering(name) or count > _FEW
    if meaning or is_timed(name) or (known % 1).any():
        return False
    counter = count == len(known) > 2 * _FEW and np.ptp(known) == count - 1
    return (is_numbering(name) and count >= 0.9 * people) or counter
