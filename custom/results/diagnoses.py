"""A diagnosis that rests on masks or choices which a reader has changed since is withheld until it is made again."""

from collections.abc import Iterable
from pathlib import Path

from custom.data.names import safe_name
from custom.files import read_csv, read_json, write_csv
from custom.results.mask_files import RECORD

OUTDATED = "the study was corrected after its diagnosis; run predict again"
_KEPT = ("subject", "label", "fold", "target")


def withhold_outdated(folder: Path, subjects: Iterable[str]) -> list[str]:
    """Blank the answers of those `subjects` that were changed or rejected, and drop their reasons. Returns them."""
    if not (folder / "predictions.csv").is_file():
        return []
    outdated = {name: reason for name in subjects if (reason := _objection(folder / safe_name(name) / RECORD))}
    if outdated:
        table = read_csv(folder / "predictions.csv").astype(object)
        rows = table["subject"].isin(outdated)
        table.loc[rows, [column for column in table if column not in _KEPT]] = None
        table.loc[rows, "warning"] = table["subject"][rows].map(outdated)
        write_csv(folder / "predictions.csv", table)
        for file in filter(Path.is_file, (folder / f"{name}.csv" for name in ("anatomy", "explanations", "reasons"))):
            table = read_csv(file)
            write_csv(file, table[~table["subject"].isin(outdated)])
    return list(outdated)


def _objection(file: Path) -> str | None:
    record = read_json(file) if file.is_file() else {}
    if "rejected" in record.get("reasons", ()):
        return "the reader has rejected the study"
    return OUTDATED if record.get("content") != record.get("first_content") else None
