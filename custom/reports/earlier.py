"""A patient's studies in order of date, for the page of one of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from custom.data.names import safe_name
from custom.files import read_csv
from custom.heart.measures import MAIN, MEASURES
from custom.heart.wording import changes

Study = dict[str, Any]


def studies_by_subject(folder: Path) -> dict[str, list[Study]]:
    """For each subject of a result folder, all studies of its patient. Undated ones come last."""
    table = read_csv(folder / "measurements.csv").reindex(columns=["subject", "patient", "study_date", *MAIN])
    patients = defaultdict(list)
    for row in table.astype(object).where(table.notna(), None).to_dict("records"):
        patients[row["patient"] or row["subject"]].append(row)
    for studies in patients.values():
        studies.sort(key=lambda study: (study["study_date"] is None, study["study_date"] or "", study["subject"]))
    return {study["subject"]: studies for studies in patients.values() for study in studies}


def history(row: Mapping[str, Any], studies: Sequence[Study]) -> dict[str, Any] | None:
    """The table of `studies`, and the change to `row` from the last one before its day. None if it is the only one."""
    if len(studies) < 2:
        return None
    earlier = [study for study in studies if "" < (study["study_date"] or "") < (row.get("study_date") or "")]
    shown = [row if study["subject"] == row["subject"] else study for study in studies]
    return {
        "measures": {name: MEASURES[name].heading for name in MAIN},
        "studies": [{**study, "folder": safe_name(study["subject"])} for study in shown],
        "since": earlier[-1]["study_date"] if earlier else None,
        "changes": changes(earlier[-1], row) if earlier else {},
    }
