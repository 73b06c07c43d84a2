"""Which rows are one person's, where no column `patient` says so: by a heading such as MRN, or by the values."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.special import chdtr, pdtrc

from custom.data.body import body_of, quantity_of
from custom.data.meanings import is_timed, letters, meaning_of, names_person
from custom.data.subject import Subject
from custom.data.tables.dates import read_moments
from custom.data.variables import as_number
from custom.errors import InputError

logger = logging.getLogger(__name__)

_FEW = 8  # so few values are categories
_VISITS, _MOST_VISITS = 5, 30  # rows for each value: usual for a person or a family, and possible
_RARE = 1e-3
_FAMILY = re.compile(
    "(?:famil[a-z]{1,3}|fam|household|pedigree|twin(?:pair)?|sibship|litter|mother)(?:id|no|nr|num.*|code)?"
)
_NUMBERING = re.compile(r"(?:.*[\W_])?(?:id|uid|no|nr|num|number|numero|#)\W*|.*(?:nummer|kennung|номер|号)|id[\W_].*")
_SCORE = re.compile("score|scale|index|total|count|punkt|dose")


def tie_visits(cohort: Sequence[Subject]) -> None:
    """Make the rows that share an ID under a heading such as MRN or `participant` one patient, in place."""
    for heading in dict.fromkeys(heading for subject in cohort for heading in subject.get("ids", ())):
        rows = [subject for subject in cohort if heading in subject.get("ids", ())]
        values: list[Any] = [subject["ids"][heading] for subject in rows]
        if _mixed(values, list(map(_sex, rows))):  # each site counts its patients from 1
            values = [(value, _sex(row), _meaning(row, "site")) for value, row in zip(values, rows, strict=True)]
        if _tie(cohort, rows, values):
            logger.warning("Rows with the same %s are one patient.", heading)


def tie_relatives(cohort: Sequence[Subject]) -> None:
    """Before a split: keep together the rows that any other column numbers like one person's or one family's.

    Where the values could as well be sites, or the table's own split parts them, the user has to say.
    """
    if any(subject.get("patient_chosen") for subject in cohort):
        return
    for heading, rows, values in _repeating(cohort):
        labels, sexes = [subject.get("label") for subject in rows], list(map(_sex, rows))
        family, small = _FAMILY.fullmatch(letters(heading)), len(rows) <= _VISITS * len(set(values))
        if not family and not _looks_issued(heading, values, labels, sexes, small):
            continue
        found = f"The column {heading} has {len(set(values))} values in {len(rows)} rows, and may number"
        choice = (
            f"To keep such rows together, give --columns \"{{'patient': '{heading}'}}\"; "
            "if every row is another person, give --columns \"{'patient': 'subject'}\"."
        )
        if not (family or small or _follows(values, sexes)):
            raise InputError(f"{found} people, or sites. {choice}")
        parts = {(value, row.get("split"), row.get("fold")) for value, row in zip(values, rows, strict=True)}
        if len(parts) > len(set(values)):
            raise InputError(f"{found} people or families, whom the table's split or folds then part. {choice}")
        _tie(cohort, rows, values)
        logger.warning("%s people or families, so rows with one value count as one patient. %s", found, choice)


def _meaning(subject: Subject, meaning: str) -> Any:
    return next((value for name, value in subject.get("covariates", {}).items() if meaning_of(name) == meaning), None)


def _sex(subject: Subject) -> Any:
    return body_of(subject.get("covariates", {})).sex or _meaning(subject, "sex")


def _tie(cohort: Sequence[Subject], rows: Sequence[Subject], values: Sequence[Any]) -> bool:
    """Make the `rows` that share a value one patient. Returns whether that joined any."""
    patients = DisjointSet(subject["patient"] for subject in cohort)
    first: dict[Any, str] = {}
    for subject, value in zip(rows, values, strict=True):
        patients.merge(first.setdefault(value, subject["patient"]), subject["patient"])
    rename_patients(cohort, patients)
    return patients.n_subsets < len(patients)


def rename_patients(cohort: Sequence[Subject], patients: DisjointSet) -> None:
    """Each group takes the first of its patients' names, so that what tied them reaches no result file."""
    names = {name: min(group) for group in patients.subsets() for name in group}
    for subject in cohort:
        subject["patient"] = names[subject["patient"]]


def _repeating(cohort: Sequence[Subject]) -> Iterator[tuple[str, list[Subject], list[Any]]]:
    """Each column of unknown meaning in which patients share values: a row for each patient, and its value."""
    cells = [subject.get("covariates", {}) for subject in cohort]
    known = len({subject["patient"] for subject in cohort}) < 0.9 * len(cohort)  # visits are tied already
    for heading in dict.fromkeys(heading for row in cells for heading in row):
        pairs = zip(cohort, (row.get(heading) for row in cells), strict=True)
        people = {subject["patient"]: (subject, value) for subject, value in pairs if value is not None}
        counts = Counter(value for _, value in people.values())
        # A value that very many share is a placeholder, as are 0 and "unknown".
        crowded = max(_MOST_VISITS // 2, 5 * np.median(list(counts.values()) or [0]))
        kept = [(subject, value) for subject, value in people.values() if counts[value] <= crowded]
        distinct, family = {value for _, value in kept}, _FAMILY.fullmatch(letters(heading))
        if not _FEW < len(distinct) < len(kept) <= _MOST_VISITS * len(distinct) or (known and not family):
            continue
        sample = list(counts)[:50]
        if not (names_person(heading) or meaning_of(heading, sample) or quantity_of(heading) or read_moments(sample)):
            yield heading, [subject for subject, _ in kept], [value for _, value in kept]


def _looks_issued(heading: str, values: list[Any], labels: list[Any], sexes: list[Any], small: bool) -> bool:
    """Whether the values were handed out to people, as against measured or chosen from a list."""
    numbering = bool(_NUMBERING.fullmatch(heading))
    if not numbering and (_SCORE.search(heading) or (is_timed(heading) and isinstance(values[0], float))):
        return False
    numbers = np.array([as_number(value) for value in values])
    if 2 * np.isfinite(numbers).sum() > len(values):
        whole = numbers[np.isfinite(numbers)]
        if (whole % 1).any() or whole.min() < 0:
            return False
        values = np.nan_to_num(numbers, nan=-1).tolist()
        coded = _too_often(whole) or (_too_evenly(whole) and not _mixed(values, labels))
        coded = coded or _follows(values, labels)
    else:
        coded = 2 * sum(bool(re.fullmatch(r"(?=.*\d)\S+", str(value))) for value in values) > len(values)
        coded = coded or (_follows(values, labels) and not _mixed(values, sexes))
    if _follows(values, sexes):
        return True
    if small:  # relatives differ in sex, but share their label
        return numbering or (coded and (not _mixed(values, sexes) or _follows(values, labels)))
    pure = _agreement(values, labels)[0].mean() >= 0.95 if len(set(labels)) > 1 else numbering
    return (numbering or coded) and bool(pure) and not _mixed(values, sexes)


def _steps(numbers: np.ndarray) -> np.ndarray:
    """The numbers divided by their common step, since a measure may be rounded to fives or thousands."""
    return numbers / max(np.gcd.reduce(numbers.clip(max=2**62).astype(np.int64)), 1)


def _too_often(numbers: np.ndarray) -> bool:
    """Whether values repeat far more often than measurements with their spread would."""
    by_chance = len(numbers) ** 2 / (4 * max(np.ptp(np.quantile(_steps(numbers), [0.25, 0.75])), 1))
    repeats = len(numbers) - len(set(numbers))
    return repeats > 4 * by_chance and pdtrc(repeats - 1, by_chance) < _RARE


def _too_evenly(numbers: np.ndarray) -> bool:
    """Whether each value is about as frequent as the next, as with 1, 1, 2, 2, 3 and never with measurements."""
    counts = Counter(_steps(numbers))
    pairs = np.array([(counts[low], counts[low + 1]) for low in {*counts, *(value - 1 for value in counts)}])
    pairs = pairs[np.argsort(pairs.min(1) > 0, kind="stable")[2:]]  # the two ends have no neighbour
    return chdtr(len(pairs), (np.diff(pairs)[:, 0] ** 2 / pairs.sum(1)).sum()) < _RARE / 10


def _agreement(values: Sequence[Any], traits: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Whether neighbouring rows, sorted by value, share the trait: for pairs of one value, and for pairs of two."""
    groups = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(values)):
        if traits[index] is not None:
            groups[values[index]].append(traits[index])
    rows = [(value, trait) for value in sorted(groups) for trait in groups[value]]
    same = np.array([(a[0] == b[0], a[1] == b[1]) for a, b in pairwise(rows)], bool).reshape(-1, 2)
    return same[same[:, 0], 1], same[~same[:, 0], 1]


def _follows(values: Sequence[Any], traits: Sequence[Any]) -> bool:
    """Whether rows of one value nearly always share the trait, and those of neighbouring values much less often."""
    from scipy.stats import fisher_exact  # slow to load, and only a split needs it

    within, between = _agreement(values, traits)
    table = [[found.sum(), (~found).sum()] for found in (within, between)]
    return within.sum() > 0.9 * len(within) and fisher_exact(table, alternative="greater")[1] < _RARE


def _mixed(values: Sequence[Any], traits: Sequence[Any]) -> bool:
    """Whether rows with one value differ in the trait at least half as often as any two rows do."""
    within, counts = _agreement(values, traits)[0], Counter(trait for trait in traits if trait is not None)
    by_chance = 1 - sum((count / counts.total()) ** 2 for count in counts.values())
    return bool((~within).sum() > max(by_chance * len(within) / 2, 1))
