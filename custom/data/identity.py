"""Digests that say whether two runs had the same data, and whether a model has seen a subject."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from custom.data.cache import file_stamp
from custom.data.subject import Subject, files_of
from custom.files import read_json

SEEN = Path("models") / "seen.json"
Seen = dict[str, list[str]]


def digest(content: Any) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


def subject_digest(subject: Subject) -> str:
    """Changes with the subject's files, label or covariates, but not with where the files lie."""
    facts = [subject.get(key) for key in ("patient", "label", "covariates", "phases", "tr")]
    return digest([facts, [_content(file_stamp(file)) for file in files_of(subject)]])


def remember(subjects: Sequence[Subject], earlier: Seen) -> Seen:
    """Digests of the names and scans of `subjects`, added to those that the starting weights had seen."""
    return {
        "names": sorted({*earlier["names"], *(name for s in subjects for name in _names(s))}),
        "scans": sorted({*earlier["scans"], *(scan for s in subjects for scan in _scans(s))}),
    }


def read_seen(weights: str | Path | None) -> Seen:
    """What a trained bundle has seen, given its folder or its weights file. Other weights tell nothing."""
    for file in (Path(weights) / SEEN, Path(weights).parent / SEEN.name) if weights else ():
        if file.is_file():
            return read_json(file)
    return {"names": [], "scans": []}


def already_seen(subjects: Sequence[Subject], seen: Seen) -> list[str]:
    """The subjects that share a scan, a subject ID or a patient ID with `seen`."""
    known = {*seen["names"], *seen["scans"]}
    readable = [subject for subject in subjects if known and "error" not in subject]
    return [subject["subject"] for subject in readable if known & {*_names(subject), *_scans(subject)}]


def _names(subject: Subject) -> list[str]:
    return [digest(("subject", subject["subject"])), digest(("patient", subject["patient"]))]


def _scans(subject: Subject) -> list[str]:
    return [_content(file_stamp(files_of(scan)[0])) for scan in subject["scans"]]


@lru_cache(maxsize=2**18)
def _content(stamp: tuple[str, int, int, int]) -> str:
    with Path(stamp[0]).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
