"""Training, validation and test parts. A patient's rows always stay together, and so do copies of a scan."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from custom.data.classes import Classes
from custom.data.content import find_copies
from custom.data.subject import Subject
from custom.errors import InputError

Parts = dict[str, list[Subject]]

logger = logging.getLogger(__name__)


def split_cohort(
    cohort: Sequence[Subject],
    seed: int = 0,
    validation_fraction: float = 0.2,
    inner_validation: float = 0.0,
    folds: int = 5,
    fold: int | None = None,
    group: str | None = None,
    classes: Classes | None = None,
) -> Parts:
    """The parts `train`, `validation` and `test`, and `held_out`: the one that the run's results describe.

    The test part is the fold `fold`, or what the `split` column names. Unless that column names validation subjects
    too, they are a stratified share of the other patients: `inner_validation` beside a test part, else
    `validation_fraction`. With `classes`, every class must have enough patients.
    """
    tie_copies(cohort, labelled=bool(classes))
    _check_together(cohort)
    if fold is not None:
        pool = _pool(cohort)
        tests = held_out_folds(cohort, seed, folds, max(fold, 0) // folds + 1, group, classes)
        if fold not in tests:
            raise InputError(f"fold is {fold}, but the folds are {', '.join(map(str, tests))}. Name one of them.")
        test, validation = tests[fold], []
    elif group is not None:
        raise InputError("group needs a fold to leave out. Run custom.studies.CrossValidation, or add --fold.")
    else:
        pool = list(cohort)
        test, validation = ([s for s in cohort if s.get("split") == part] for part in ("test", "validation"))
        if not test and not validation and validation_fraction and (given := _given_folds(cohort)):
            validation = given[min(given)]
    rest = _without(pool, test + validation)
    if not validation:
        validation = _share(rest, inner_validation if test else validation_fraction, seed)
    train = _without(rest, validation)
    if not train:
        raise InputError(
            "No patient is left to train on. Add patients, or hold out fewer (validation_fraction, split)."
        )
    if classes and (lost := [name for name in classes["names"] if name not in {s.get("label") for s in train}]):
        raise InputError(f"No training patient has the class {lost[0]!r}. Change the split, or use --keep_classes.")
    return {"train": train, "validation": validation, "test": test, "held_out": test or validation or train}


def held_out_folds(
    cohort: Sequence[Subject],
    seed: int = 0,
    folds: int = 5,
    repeats: int = 1,
    group: str | None = None,
    classes: Classes | None = None,
) -> dict[int, list[Subject]]:
    """Each fold's test subjects: a value of the column `group`, the table's `fold`, or stratified patients.

    Repeats number their folds onwards. Subjects that the `split` column keeps for testing are in no fold.
    """
    tie_copies(cohort, labelled=bool(classes))
    _check_together(cohort)
    pool = _pool(cohort)
    if fixed := _group_folds(pool, group) if group else _given_folds(pool):
        if len(fixed) < 2:
            raise InputError(f"The column {group or 'fold'!r} has one value only, but cross-validation needs two.")
        return fixed
    patients = len({subject["patient"] for subject in pool})
    if patients < folds:
        raise InputError(f"The cohort has {patients} patients, too few for {folds} folds. Lower --folds.")
    sizes = Counter(label for label, _ in {(s.get("label"), s["patient"]) for s in pool})
    if classes and (few := [name for name in classes["names"] if sizes[name] < folds]):
        raise InputError.listing(
            [
                f"The class {name!r} has {sizes[name]} patients, too few for {folds} folds. "
                "Lower --folds, or leave it out with --keep_classes."
                for name in few
            ]
        )
    tests = {}
    for repeat in range(repeats):
        deck = [patient for stratum in _strata(pool, (seed, repeat)) for patient in stratum]
        for k in range(folds):
            dealt = set(deck[k::folds])
            tests[repeat * folds + k] = [subject for subject in pool if subject["patient"] in dealt]
    return tests


def tie_copies(cohort: Sequence[Subject], labelled: bool) -> None:
    """Make the subjects who share a scan one patient, in place, so that scores' intervals count them once too."""
    problems, tied, patients = [], [], DisjointSet(subject["patient"] for subject in cohort)
    for group in find_copies(cohort):
        names = ", ".join(subject["subject"] for subject in group)
        for column in ("label", "split", "fold") if labelled else ("split", "fold"):
            if len(values := sorted({str(subject.get(column)) for subject in group if column in subject})) > 1:
                problems.append(
                    f"The subjects {names} have the same scan, but the conflicting {column}s {' and '.join(values)}. "
                    f"Remove the copies, or correct their files or {column}s."
                )
        if any([patients.merge(group[0]["patient"], subject["patient"]) for subject in group]):  # noqa: C419
            tied.append(names)
    if problems:
        raise InputError.listing(problems)
    for names in tied:
        logger.warning("The subjects %s have the same scan, so they count as one patient.", names)
    first = {name: min(names) for names in patients.subsets() for name in names}
    for subject in cohort:
        subject["patient"] = first[subject["patient"]]


def _pool(cohort: Sequence[Subject]) -> list[Subject]:
    return [subject for subject in cohort if subject.get("split") != "test"]


def _without(subjects: Sequence[Subject], others: Sequence[Subject]) -> list[Subject]:
    taken = {subject["patient"] for subject in others}
    return [subject for subject in subjects if subject["patient"] not in taken]


def _strata(subjects: Sequence[Subject], seed: tuple[int, ...]) -> list[list[str]]:
    """Shuffled patients by label, whatever the rows' order. A patient with several counts as the rarest."""
    counts = Counter(subject.get("label", "") for subject in subjects)
    rarest_last = sorted((s.get("label", "") for s in subjects), key=lambda label: (-counts[label], label))
    rank = {label: index for index, label in enumerate(rarest_last)}
    labels = {s["patient"]: s.get("label", "") for s in sorted(subjects, key=lambda s: rank[s.get("label", "")])}
    strata = defaultdict(list)
    for patient in np.random.default_rng(seed).permutation(sorted(labels)).tolist():
        strata[labels[patient]].append(patient)
    return [strata[label] for label in sorted(strata)]


def _share(subjects: Sequence[Subject], fraction: float, seed: int) -> list[Subject]:
    if not fraction:
        return []
    chosen: set[str] = set()
    for stratum in _strata(subjects, (seed, 0, 1)):
        chosen.update(stratum[: min(max(round(fraction * len(stratum)), 1), len(stratum) - 1)])
    return [subject for subject in subjects if subject["patient"] in chosen]


def _given_folds(subjects: Sequence[Subject]) -> dict[int, list[Subject]]:
    numbers = sorted({subject["fold"] for subject in subjects if "fold" in subject})
    if numbers and (blank := [s["subject"] for s in subjects if "fold" not in s]):
        raise InputError.listing([f"Subject {name} has no fold, but others have. Fill it in." for name in blank])
    return {number: [s for s in subjects if s["fold"] == number] for number in numbers}


def _group_folds(subjects: Sequence[Subject], group: str) -> dict[int, list[Subject]]:
    column = str(group).strip().lower()
    columns = sorted({name for subject in subjects for name in subject["covariates"]})
    if column not in columns:
        raise InputError(f"group is {group!r}, but the cohort's columns are {columns}. Name one of them.")
    values = [subject["covariates"].get(column) for subject in subjects]
    if blank := [s["subject"] for s, value in zip(subjects, values, strict=True) if value is None]:
        raise InputError.listing([f"Subject {name} has no {column} to group by. Fill it in." for name in blank])
    return {
        number: [s for s, own in zip(subjects, values, strict=True) if own == value]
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
            f"Patient {patient} is in {column} {' and '.join(sorted(own))}, a leak. Give their rows one {column}."
            for patient, own in values.items()
            if len(own) > 1
        ]
    if problems:
        raise InputError.listing(problems)
