"""What a patient's page says of the diagnosis."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from custom.files import read_json
from custom.heart.diagnosis import FINDINGS
from custom.heart.measures import Range
from custom.heart.wording import side_of
from custom.results.why import DIAGNOSIS

_OUTDATED = "the study was changed after it was diagnosed. Run predict again"


def diagnosis_of(folder: Path, record: Mapping[str, Any], normal: Mapping[str, Range]) -> dict[str, Any] | None:
    """The diagnosis in a subject's `folder`, if any. It is withheld if the heart's `record` has changed since."""
    if not (folder / DIAGNOSIS).is_file():
        return None
    diagnosis, (row,) = read_json(folder / DIAGNOSIS), record["tables"]["measurements"]
    if diagnosis["content"] != record["content"]:
        return {"declined": _OUTDATED}
    if diagnosis.get("healthy"):  # the training's healthy patients may span more than the published ranges do
        diagnosis["against"] += [
            f"{term.title} {row[name]:.0f}{term.unit} is outside the published range "
            f"({normal[name][0]} to {normal[name][1]})."
            for finding in FINDINGS
            for name, term in finding.signs.items()
            if not name.endswith("_m2") and side_of(row.get(name), normal.get(name)) == finding.ill
        ]
    return diagnosis
