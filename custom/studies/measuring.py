"""`clinical-bundles measure`: a segmentation's tables and pages again, from its masks as they now are."""

from pathlib import Path

from custom.data.names import safe_name
from custom.errors import InputError
from custom.files import discard, read_csv, read_json, write_json
from custom.reports import Report
from custom.reports.earlier import studies_by_subject
from custom.reports.page import Page
from custom.reports.patient import patient_pages, write_page
from custom.results.collecting import SubjectsFailed, write_errors
from custom.results.diagnoses import withhold_outdated
from custom.results.edits import measure_again
from custom.results.mask_files import RECORD
from custom.results.segmentation import TABLES, SegmentationResults, replace_rows, write_tables
from custom.runs.about import failures
from custom.runs.folder import hold
from custom.runs.older_results import adopt_results
from custom.shipped import SEGMENTATION


def require_results(folder: Path) -> None:
    outlines = (folder / "measurements.csv").is_file() or any(folder.glob(f"*/{RECORD}"))
    if not (outlines and (folder / "metrics.json").is_file()):
        raise InputError(f"{folder} holds no finished segmentation. Give the output folder of segment.")
    if (folder / "fold0" / "run.json").is_file():
        raise InputError(f"{folder} is a cross-validation, whose masks lie in its folds. Give one of those.")


def measure_subject(folder: Path, subject: str, export: bool = True) -> None:
    """Bring one subject's files and rows up to date, and its patient's pages. The DICOM `export` may be left out."""
    with hold(folder):
        if errors := measure_again(folder, [subject], export):
            raise InputError(errors[subject])
        _withhold(folder, [subject])
        replace_rows(folder, subject)
        studies = studies_by_subject(folder)[subject]
        for place in (folder / safe_name(study["subject"]) for study in studies):
            if (place / RECORD).is_file():
                write_page(place, studies)


def _withhold(folder: Path, subjects: list[str]) -> list[str]:
    """A classifier's report goes with any diagnosis in it, until the prediction is repeated."""
    if outdated := withhold_outdated(folder, subjects):
        discard(folder / "report.html", folder / "figures")
    return outdated


def measure_folder(folder: Path) -> None:
    """No network or scan is needed. A subject whose folder was deleted is left out."""
    require_results(folder)
    with hold(folder) as ledger:
        adopt_results(ledger)
        cohort = read_csv(folder / "cohort.csv")["subject"]
        outlined = [name for name in cohort if (folder / safe_name(name) / RECORD).is_file()]
        if not outlined:
            raise InputError(f"{folder} has none of its subjects' folders left. Run segment again.")
        errors = measure_again(folder, outlined)
        earlier = dict(read_csv(file).to_numpy()) if (file := folder / "errors.csv").is_file() else {}
        failed = {name: reason for name, reason in earlier.items() if name not in outlined} | errors
        write_errors(folder, failed)
        discard(*(folder / f"{name}.csv" for name in TABLES))
        if diagnosed := (folder / "predictions.csv").is_file():
            if outdated := _withhold(folder, outlined):
                print(f"No diagnosis for {', '.join(outdated)}. Run predict again to diagnose the corrected studies.")
        else:
            discard(folder / "figures", folder / "report.html")
        if measured := [name for name in outlined if name not in errors]:
            write_tables(folder, measured)
            if gone := [name for name in cohort if name not in outlined and name not in failed]:
                print(f"Left out, because their results were deleted: {', '.join(gone)}.")
            edited = read_csv(folder / "measurements.csv")["edited"].sum()
            print(f"{len(measured)} subjects measured, {edited} with edited masks.")
            if diagnosed:
                patient_pages(Page(folder, "", {}))
            else:
                _report(folder, len(measured), failed)
    if errors:
        raise SubjectsFailed(folder, errors)


def _report(folder: Path, subjects: int, failed: dict[str, str]) -> None:
    about = read_json(folder / "metrics.json")["about"]
    warnings = [text for text in about["warnings"] if not text.endswith("see errors.csv.")] + failures(failed)
    about |= {"subjects": subjects, "warnings": warnings}
    metrics = SegmentationResults().score(folder) | {"about": about}
    report = read_json(SEGMENTATION / "configs" / "inference.json")["report"]
    Report(report["title"], report["sections"])(folder, metrics)
    write_json(folder / "metrics.json", metrics)
    print(f"Report: {folder / 'report.html'}")
