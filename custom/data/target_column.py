"""The column that the setting `target` names: a number to predict in place of `label`."""

import math

from custom.data.subject import Cohort, add_note
from custom.data.tables.text import column_name
from custom.data.variables import as_number
from custom.errors import InputError


def mark_target(cohort: Cohort, target: str, required: bool) -> None:
    """Make the column's cells numbers or gaps. If it is `required`, the subjects with a gap are left out."""
    column = column_name(str(target))
    for subject in cohort:
        subject["target_column"] = column
        if column == "label" and "label" in subject:
            subject["covariates"]["label"] = subject.pop("label")
    if required:
        _check(cohort, column)
    for subject in (subject for subject in cohort if isinstance(subject["covariates"].get(column), str)):
        cell = subject["covariates"][column]
        subject["covariates"][column] = None if math.isnan(number := as_number(cell)) else number
        if cell != f"{number:g}":
            add_note(subject, f"{column} {cell!r} is taken as {'a gap' if math.isnan(number) else f'{number:g}'}")
    if required:
        gaps = {s["subject"] for s in cohort if s["covariates"].get(column) is None and "error" not in s}
        cohort.leave_out(f"it has no {column}", sorted(gaps))
        cohort[:] = [subject for subject in cohort if subject["subject"] not in gaps]


def _check(cohort: Cohort, column: str) -> None:
    cells = [cell for subject in cohort if (cell := subject["covariates"].get(column)) is not None]
    if not cells and any("error" not in subject for subject in cohort):
        filled = (name for s in cohort for name, cell in s["covariates"].items() if isinstance(cell, float | int))
        listed = ", ".join(dict.fromkeys(filled)) or "none"
        raise InputError(
            f"target is {column!r}, but the cohort's columns of numbers are: {listed}. "
            "Name one of them, or add it to subjects.csv or the label_table."
        )
    words = [cell for cell in cells if math.isnan(as_number(cell))]
    if 2 * len(words) > len(cells):
        mend = "" if column == "label" else f", and make it the label with --columns \"{{'label': '{column}'}}\""
        raise InputError(
            f"target is {column!r}, which holds text such as {words[0]!r}. "
            f"To predict its classes, leave --target out{mend}."
        )
