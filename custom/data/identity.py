"""Digests that say whether two runs had the same data, and whether a model has seen a subject."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from custom.data.content import measures_digest, scan_digest, thumbnails_of
from custom.data.digests import digest, file_digest
from custom.data.marks import mark_of, originals_of, signs_of
from custom.data.subject import Subject, files_of
from custom.files import read_json

SEEN = Path("models") / "seen.json"
Seen = dict[str, list[str]]
_KINDS = ("names", "scans", "pictures")
_SERIAL = re.compile(r"[1-9]\d{4}")


def subject_digest(subject: Subject) -> str:
    """Changes with the subject's files, label or covariates, but not with where the files lie."""
    facts = [subject.get(key) for key in ("patient", "label", "covariates", "phases", "tr")]
    sources: list[Any] = [scan["source"] for scan in subject["scans"] if isinstance(scan["source"], dict)]
    facts += [one[key] for one in sources for key in ("voxel_size", "frame_seconds", "beat_seconds") if key in one]
    facts += sorted(_measures(subject))
    return digest([facts, [file_digest(file) for file in files_of(subject)]])


def remember(subjects: Sequence[Subject], earlier: Seen) -> Seen:
    """The digests of the subjects' IDs and scans and the marks of their pictures, added to the `earlier` ones."""
    return {
        "names": sorted({*earlier["names"], *(name for s in subjects for name in _names(s) | _bodies(s))}),
        "scans": sorted({*earlier["scans"], *(scan for s in subjects for scan in scan_digests(s))}),
        "pictures": sorted({*earlier["pictures"], *(mark_of(one) for s in subjects for one in thumbnails_of(s))}),
    }


def read_seen(*weights: str | Path | None) -> Seen:
    """What trained bundles have seen, given their folders or their weights files. Other weights tell nothing."""
    files = [file for name in weights if name for file in (Path(name) / SEEN, Path(name).parent / SEEN.name)]
    records = [read_json(file) for file in files if file.is_file()]
    return {key: sorted({item for record in records for item in record.get(key, ())}) for key in _KINDS}


def already_seen(subjects: Sequence[Subject], seen: Seen) -> list[str]:
    """The subjects that share a scan with `seen`, or an ID that is the same person's.

    Every cohort has a patient 1. Such an ID counts only with the same height and weight, or if a scan under a known
    ID shows that this is the cohort that was trained on.
    """
    names, scans = set(seen["names"]), set(seen["scans"])
    readable = [subject for subject in subjects if scans and "error" not in subject]
    by_scan = {subject["subject"] for subject in readable if scans & scan_digests(subject, _is_scored(subject))}
    if len(signs := signs_of(seen["pictures"])):
        others = [subject for subject in readable if subject["subject"] not in by_scan and _is_scored(subject)]
        by_scan |= {s["subject"] for s in others if any(originals_of(one, signs) for one in thumbnails_of(s))}
    named = [subject for subject in readable if names & _names(subject)]
    same_cohort = any(subject["subject"] in by_scan for subject in named)
    by_name = {s["subject"] for s in named if same_cohort or names & (_names(s, distinctive=True) | _bodies(s))}
    return [subject["subject"] for subject in readable if subject["subject"] in by_scan | by_name]


def _is_scored(subject: Subject) -> bool:
    return "label" in subject or "target_column" in subject or any("masks" in scan for scan in subject["scans"])


def _names(subject: Subject, distinctive: bool = False) -> set[str]:
    """Digests of a subject's IDs. With `distinctive`, only of those with five digits, as hospital numbers have."""
    ids = {"subject": subject["subject"], "patient": subject["patient"]}
    names = {digest(pair) for pair in ids.items() if not distinctive or _SERIAL.search(pair[1])}
    return names | {
        digest(("id", one)) for one in subject.get("ids", {}).values() if not distinctive or _SERIAL.search(one)
    }


def _bodies(subject: Subject) -> set[str]:
    body = [subject.get("covariates", {}).get(name) for name in ("height", "weight")]
    return {digest([subject["patient"], *body])} if all(body) else set()


def scan_digests(subject: Subject, voxels: bool = True) -> set[str]:
    """Digests of a subject's files. `voxels` adds those of their content, which survive a change of format."""
    files = {file_digest(files_of(scan)[0]) for scan in subject["scans"]}
    return files | _measures(subject) | {scan_digest(scan)[:16] for scan in subject["scans"] if voxels}


def _measures(subject: Subject) -> set[str]:
    return {measures_digest(subject)} if "measures" in subject else set()
