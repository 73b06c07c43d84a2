"""Which classes a cohort has, and which of them is the healthy one."""

import math
from collections.abc import Sequence
from typing import TypedDict

from custom.data.subject import Subject
from custom.data.variables import as_number
from custom.errors import InputError

CONTROL_WORDS = {"0", "0.0", "no", "n", "false", "negative", "neg", "absent", "none", "no finding", "benign"} | {
    *("control", "controls", "ctrl", "ctl", "normal", "nor", "healthy", "healthy control", "hc", "nc", "cn", "td")
}
# "1" is missing on purpose: beside "2" it is the patients in some tables and the controls in others.
_POSITIVE_WORDS = {"yes", "y", "true", "positive", "pos", "present", "case", "patient", "abnormal", "disease"}
_MOST_GRADES, _MOST_CODES = 5, 20


class Classes(TypedDict):
    """A classifier's outputs in order, the control first. Of two classes the second is the positive one."""

    names: list[str]
    positive: str | None
    control: str | None


def infer_classes(cohort: Sequence[Subject], positive_class: object = None, control_class: object = None) -> Classes:
    """The cohort's classes, with the roles that the settings give or the usual words imply."""
    names = sorted({subject["label"] for subject in cohort if "label" in subject})
    if len(names) < 2:
        found = f"only the class {names[0]!r}" if names else "no labels"
        raise InputError(f"The cohort has {found}, but a classifier needs two classes or more. Check the label column.")
    refuse_measures(cohort)
    positive, control = _roles(names, positive_class, control_class)
    control = control or _only([name for name in names if name != positive], CONTROL_WORDS)
    if len(names) == 2:
        if control is None:
            positive = positive or _only(names, _POSITIVE_WORDS)
        if positive is None and control is None:
            raise InputError(
                f"Cannot tell which of {names[0]!r} and {names[1]!r} is the disease. Name it with --positive_class."
            )
        control = control or next(name for name in names if name != positive)
        positive = next(name for name in names if name != control)
    return {"names": sorted(names, key=lambda name: name != control), "positive": positive, "control": control}


def named_classes(cohort: Sequence[Subject], positive_class: object, control_class: object) -> Classes | None:
    """For a label beside a target: the roles that the settings give, or None if they give none."""
    if positive_class is None and control_class is None:
        return None
    if not (names := sorted({subject["label"] for subject in cohort if "label" in subject})):
        raise InputError("positive_class or control_class is given, but the cohort has no labels. Leave them out.")
    positive, control = _roles(names, positive_class, control_class)
    return {"names": names, "positive": positive, "control": control}


def refuse_measures(cohort: Sequence[Subject]) -> None:
    """Numbers are classes if they are a few grades, or codes that count from 0 or 1, and if they recur."""
    labels = [subject["label"] for subject in cohort if "label" in subject]
    names, rows = set(labels), len(labels)
    numbers = {number for number in map(as_number, names) if not math.isnan(number)}
    sparse = 2 * len(names) > rows
    if 2 * len(numbers) > len(names):
        codes = numbers <= set(range(_MOST_CODES + 1)) and min(numbers) <= 1
        if len(numbers) > (3 if sparse else _MOST_GRADES) and (sparse or not codes):
            raise InputError(
                f"The label has {len(names)} values from {min(numbers):g} to {max(numbers):g}: a measure, such as age, "
                "but a label needs classes. To predict the number, name its column with --target instead. "
                "Or name the column of diagnoses with --columns \"{'label': 'YOUR COLUMN'}\"."
            )
    elif sparse and len(names) > _MOST_CODES:
        raise InputError(
            f"The label has {len(names)} different texts in {rows} rows, too many for classes. Check the label column."
        )


def _roles(names: list[str], positive_class: object, control_class: object) -> tuple[str | None, str | None]:
    positive, control = _named(names, positive_class, "positive_class"), _named(names, control_class, "control_class")
    if positive is not None and positive == control:
        raise InputError(f"positive_class and control_class are both {positive!r}. Give each another class.")
    return positive, control


def _named(names: list[str], value: object, setting: str) -> str | None:
    if value is None:
        return None
    name = _only(names, {str(value).strip().casefold()})
    if name is None:
        raise InputError(f"{setting} is {value!r}, but the cohort's classes are {', '.join(names)}. Name one of them.")
    return name


def _only(names: list[str], words: set[str]) -> str | None:
    matches = [name for name in names if name.casefold() in words]
    return matches[0] if len(matches) == 1 else None
