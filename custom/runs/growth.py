"""Which earlier subjects stay when a prediction is repeated in its folder.

A subject is removed if its `dataset_dir` no longer lists it, or if its scan is now listed under another name.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from custom.data.digests import digest
from custom.data.identity import scan_digests
from custom.data.subject import Subject
from custom.errors import InputError
from custom.files import read_csv
from custom.results.archive import Archive
from custom.runs.record import Record


def origins_of(subjects: Sequence[Subject], dataset_dir: str | None) -> dict[str, Any]:
    """Each subject's `dataset_dir` and scans, as digests because a path might name a patient."""
    path = Path(dataset_dir).expanduser().resolve() if dataset_dir else None
    source = path and digest(str(path.parent if path.stem == "subjects" and path.is_file() else path))
    scans = ([] if "error" in subject else sorted(scan_digests(subject, voxels=False)) for subject in subjects)
    return {one["subject"]: {"source": source, "scans": found} for one, found in zip(subjects, scans, strict=True)}


def keep_others(folder: Path, before: Record, now: Record) -> pd.DataFrame:
    """Delete the results of removed subjects. Returns the rows of `cohort.csv` for those from other folders."""
    archive, listed = Archive(folder), now["origins"]
    cohort = read_csv(file) if (file := folder / "cohort.csv").is_file() else pd.DataFrame(columns=["subject"])
    sources = {origin["source"] for origin in listed.values()} - {None}
    scans = {scan for origin in listed.values() for scan in origin["scans"]}
    origins = before.get("origins") or _origins_in_format_2(before, listed, sources)
    unlisted = [name for name in dict.fromkeys([*cohort["subject"], *origins]) if name not in listed]

    def stays(name: str) -> bool:
        origin = origins.get(name)
        replaced = origin and (origin["source"] in sources or scans.intersection(origin["scans"]))
        return not replaced and archive.holds(name)

    others = list(filter(stays, unlisted))
    if others and before["format"] != now["format"] and (folder / "predictions.csv").exists():
        raise InputError(
            f"{folder} holds other subjects' predictions by an earlier release. Choose another output_dir."
        )
    for name in set(unlisted) - set(others):
        archive.withdraw(name)
    return cohort.set_index("subject").reindex(others).reset_index()


def _origins_in_format_2(before: Record, listed: dict[str, Any], sources: set[str]) -> dict[str, Any]:
    """Format 2 did not record its `dataset_dir`. Today's is taken to be the same if it has half of the same names."""
    same = 2 * len(before["data"].keys() & listed.keys()) >= len(before["data"])
    return {name: {"source": source, "scans": []} for name in before["data"] for source in sources if same}
