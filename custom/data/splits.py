"""Training, validation and test parts. A patient's rows always stay together, and so do copies of a scan."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from custom.data.content import find_copies, find_crops
from custom.data.patients import rename_patients, tie_relatives
from custom.data.subject import Subject
from custom.data.tables.text import column_name
from custom.errors import InputError

Parts = dict[str, list[Subject]]

logger = logging.getLogger(__name__)


class Stratified(Protocol):
    """What a split asks of a `Target`."""

    key: str

    def truth(self, subject: Mapping[str, Any]) -> Any: ...
    def strata(self, subjects: Sequence[Subject]) -> list[str]: ...
    def check(self, subjects: Sequence[Subject], folds: int | None = None) -> None: ...


def split_cohort(
    cohort: Sequence[Subject],
    seed: int = 0,
    validation_fraction: float = 0.2,
    inner_validation: float = 0.0,
    folds: int = 5,
    fold: int | None = None,
    group: str | None = None,
    target: Stratified | None = None,
) -> Parts:
    """The parts `train`, `validation` and `test`, and `held_out`: the one that the run's results describe.

    The test part is the fold `fold`, or what the `split` column names. Unless that column names validation subjects
    too, they are a stratified share of the other patients: `inner_validation` beside a test part, else
    `validation_fraction`. The strata are the `target`'s, or without one the labels.
    """
    if fold is not None:
        pool = _pool(cohort)
        tests = held_out_folds(cohort, seed, folds, max(fold, 0) // folds + 1, group, target)
        if fold not in tests:
            raise InputError(f"fold is {fold}, but the folds are {', '.join(map(str, tests))}. Name one of them.")
        test, validation = tests[fold], []
    elif group is not None:
        raise InputError("group needs a fold to leave out. Run custom.studies.CrossValidation, or add --fold.")
    else:
        _tie_patients(cohort, target)
        pool = list(cohort)
        test, validation = ([s for s in cohort if s.get("split") == part] for part in ("test", "validation"))
        if not test and not validation and validation_fraction and (given := _given_folds(cohort)):
            validation = given[min(given)]
    rest = _without(pool, test + validation)
    if not validation:
        validation = _share(rest, inner_validation if test else validation_fraction, seed, target)
    train = _without(rest, validation)
    if not train:
        raise InputError(
            "No patient is left to train on. Add patients, or hold out fewer (validation_fraction, split)."
        )
    if target:
        target.check(train)
    return {"train": train, "validation": validation, "test": test, "held_out": test or validation or train}


def held_out_folds(
    cohort: Sequence[Subject],
    seed: int = 0,
    folds: int = 5,
    repeats: int = 1,
    group: str | None = None,
    target: Stratified | None = None,
) -> dict[int, list[Subject]]:
    """Each fold's test subjects: a value of the column `group`, the table's `fold`, or stratified patients.

    Repeats number their folds onwards. Subjects that the `split` column keeps for testing are in no fold.
    """
    _tie_patients(cohort, target)
    pool = _pool(cohort)
    if fixed := _group_folds(pool, group) if group else _given_folds(pool):
        if len(fixed) < 2:
            raise InputError(f"The column {group or 'fold'!r} has one value only, but cross-validation needs two.")
        return fixed
    patients = len({subject["patient"] for subject in pool})
    if patients < folds:
        raise InputError(f"The cohort has {patients} patients, too few for {folds} folds. Lower --folds.")
    if target:
        target.check(pool, folds)
    tests = {}
    for repeat in range(repeats):
        deck = [patient for stratum in _strata(pool, (seed, repeat), target) for patient in stratum]
        for k in range(folds):
            dealt = set(deck[k::folds])
            tests[repeat * folds + k] = [subject for subject in pool if subject["patient"] in dealt]
    return tests


def _tie_patients(cohort: Sequence[Subject], target: Stratified | None) -> None:
    """Give one `patient` to all rows that must stay together. The scores' intervals then count them once too."""
    tie_relatives(cohort)
    problems, tied, patients = [], [], DisjointSet(subject["patient"] for subject in cohort)
    copies = find_copies(cohort)
    for number, group in enumerate([*copies, *find_crops(cohort)]):
        names = ", ".join(subject["subject"] for subject in group)
        found = f"The subjects {names} have {'the' if number < len(copies) else 'nearly the'} same scan"
        # A retouched picture, or a follow-up that looks like a crop, may rightly have another label.
        columns = {target.key: list(map(target.truth, group))} if target and number < len(copies) else {}
        for column, cells in (columns | {key: [s.get(key) for s in group] for key in ("split", "fold")}).items():
            if len(values := sorted({str(cell) for cell in cells if cell is not None})) > 1:
                problems.append(
                    f"{found}, but the conflicting {column}s {' and '.join(values)}. "
                    f"Remove the copies, or correct their files or {column}s."
                )
        if any([patients.merge(group[0]["patient"], subject["patient"]) for subject in group]):  # noqa: C419
            tied.append(found)
    if problems:
        raise InputError(*problems)
    for found in tied:
        logger.warning("%s, so they count as one patient.", found)
    rename_patients(cohort, patients)
    _check_together(cohort)


def _pool(cohort: Sequence[Subject]) -> list[Subject]:
    return [subject for subject in cohort if subject.get("split") != "test"]


def _without(subjects: Sequence[Subject], others: Sequence[Subject]) -> list[Subject]:
    taken = {subject["patient"] for subject in others}
    return [subject for subject in subjects if subject["patient"] not in taken]


def _strata(subjects: Sequence[Subject], seed: tuple[int, ...], target: Stratified | None) -> list[list[str]]:
    """Shuffled patients by stratum, whatever the rows' order. A patient in several counts as in the rarest."""
    names = target.strata(subjects) if target else [subject.get("label", "") for subject in subjects]
    counts, rows = Counter(names), zip((subject["patient"] for subject in subjects), names, strict=True)
    stratum_of = dict(sorted(rows, key=lambda row: (-counts[row[1]], row[1])))
    strata = defaultdict(list)
    for patient in np.random.default_rng(seed).permutation(sorted(stratum_of)).tolist():
        strata[stratum_of[patient]].append(patient)
    return [strata[name] for name in sorted(strata)]


def _share(subjects: Sequence[Subject], fraction: float, seed: int, target: Stratified | None) -> list[Subject]:
    if not fraction:
        return []
    chosen: set[str] = set()
    for stratum in _strata(subjects, (seed, 0, 1), target):
        chosen.update(stratum[: min(max(round(fraction * len(stratum)), 1), len(stratum) - 1)])
    return [subject for subject in subjects if subject["patient"] in chosen]


def _given_folds(subjects: Sequence[Subject]) -> dict[int, list[Subject]]:
    numbers = sorted({subject["fold"] for subject in subjects if "fold" in subject})
    if numbers and (blank := [s["subject"] for s in subjects if "fold" not in s]):
        raise InputError(*(f"Subject {name} has no fold, but others have. Fill it in." for name in blank))
    return {number: [s for s in subjects if s["fold"] == number] for number in numbers}


def _group_folds(subjects: Sequence[Subject], group: str) -> dict[int, list[Subject]]:
    column = column_name(str(group))
    columns = sorted({name for subject in subjects for name in subject["covariates"]})
    if column not in columns:
        raise InputError(f"group is {group!r}, but the cohort's columns are {columns}. Name one of them.")
    values = [subject["covariates"].get(column) for subject in subjects]
    if blank := [s["subject"] for s, value in zip(subjects, values, strict=True) if value is None]:
        raise InputError(*(f"Subject {name} has no {column} to group by. Fill it in." for name in blank))
    return {
        number: [s for s, cell in zip(subjects, values, strict=True) if cell == value]
        for number, value in enumerate(sorted(set(values), key=str))
    }


def _check_together(cohort: Sequence[Subject]) -> None:
    problems = []
    for column in ("split", "fold"):
        values = defaultdict(set)
        for subject in cohort:
            if column in subject:
                values[subject["patient"]].add(str(subject.get(column)))
        problems += [
            f"Patient {patient} is in {column} {' and '.join(sorted(cells))}, a leak. Give their rows one {column}."
            for patient, cells in values.items()
            if len(cells) > 1
        ]
    if problems:
        raise InputError(*problems)
