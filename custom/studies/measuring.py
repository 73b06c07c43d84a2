"""`clinical-bundles measure`: a segmentation's tables and pages again, from its masks as they now are."""

from pathlib import Path

from custom.data.names import safe_name
from custom.errors import InputError
from custom.files import Ledger, read_csv, read_json, write_json
from custom.reports import Report
from custom.results.edits import adopt_masks, measure_again
from custom.results.hearts import RECORD, person_of
from custom.results.segmentation import TABLES, SegmentationResults, write_tables
from custom.runs.folder import hold


def measure_folder(folder: Path) -> None:
    """No mask is written to, and no network or scan is needed."""
    if not ((folder / "measurements.csv").is_file() and (folder / "metrics.json").is_file()):
        raise InputError(f"{folder} holds no finished segmentation. Give the output folder of segment.")
    table = read_csv(folder / "measurements.csv")
    if "fold" in table:
        raise InputError(f"{folder} is a cross-validation, whose masks lie in its folds. Give one of those.")
    with hold(folder) as ledger:
        if "edited" not in table:
            _adopt(folder, ledger)
        problems = []
        for subject in table["subject"]:
            try:
                measure_again(folder / safe_name(subject))
            except InputError as error:
                problems += error.problems
        if problems:
            raise InputError(*problems)
        write_tables(folder, table["subject"])
        metrics = SegmentationResults().score(folder) | {"about": read_json(folder / "metrics.json")["about"]}
        Report("segmentation")(folder, metrics)
        write_json(folder / "metrics.json", metrics)
    edited = read_csv(folder / "measurements.csv")["edited"].sum()
    print(f"{len(table)} subjects measured, {edited} with edited masks.\nReport: {folder / 'report.html'}")


def _adopt(folder: Path, ledger: Ledger) -> None:
    """Results of format 1 have neither records nor a ledger."""
    tables = {name: read_csv(file) for name in (*TABLES, "cohort") if (file := folder / f"{name}.csv").is_file()}
    own = [*(folder / f"{name}.csv" for name in TABLES), folder / "metrics.json", folder / "report.html"]
    for file in filter(Path.is_file, [*own, *folder.glob("figures/*.svg"), *folder.glob("*/*_preview.npz")]):
        ledger.add(file, file)
    for subject in tables["measurements"]["subject"]:
        rows = {name: table[table["subject"] == subject].to_dict("records") for name, table in tables.items()}
        known = {name: value for name, value in rows["cohort"][0].items() if value == value}  # not NaN
        phases = {phase: int(known[key]) - 1 for phase in ("ED", "ES") if (key := f"{phase.lower()}_frame") in known}
        if not (folder / safe_name(subject) / RECORD).is_file():
            person = person_of({"subject": subject, "patient": "", "scans": [], "covariates": known, "phases": phases})
            adopt_masks(folder / safe_name(subject), person, rows)
