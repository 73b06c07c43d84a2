"""The look before training: `check.html`, and for DICOM a table of series to correct."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from custom.audit.shortcuts import Names, predict_label
from custom.audit.survey import describe_scans, find_duplicates, open_subject
from custom.audit.verdict import in_words, listed
from custom.data.datasets import SubjectDataset
from custom.data.subject import Subject
from custom.data.variables import Variables, read_variables
from custom.errors import InputError
from custom.files import write_csv
from custom.reports.page import Page
from custom.reports.thumbnails import contact_sheets, tiles_of
from custom.runs.job import Job

_MOST_PICTURED = 100  # subjects
_MOST_ROWS = 500
_TELLING = 0.6  # AUROC


def write_check(job: Job, cohort: Sequence[Subject], scans: SubjectDataset) -> None:
    """Open every subject as training would, and describe the cohort. Then raise whatever would stop training.

    Args:
        job: `check.html` and `series.csv` go into its folder. Training may use the same one.
        cohort: read leniently, so that each subject brings its own problems.
        scans: has the bundle's preprocessing and cache.
    """
    folder = job.folder
    pictured = set(np.linspace(0, len(cohort) - 1, min(len(cohort), _MOST_PICTURED)).round().astype(int))
    problems, notes, rows, tiles = [], [], [], []
    for index, subject in enumerate(tqdm(cohort, "Reading scans", unit="subject", leave=False, disable=None)):
        opened = open_subject(subject, scans)
        problems += opened.problems
        found_notes = (opened.sample or subject).get("notes", [])  # some are only made in reading the pixels
        notes += [{"subject": subject["subject"], "note": note} for note in found_notes]
        rows += describe_scans(opened)
        tiles += tiles_of(opened) if index in pictured else []
    duplicates = find_duplicates(cohort)  # before the split makes them one patient
    if not any("error" in subject for subject in cohort):
        problems += job.problems_of("parts")
    problems = list(dict.fromkeys(problems))
    found = pd.DataFrame(rows) if rows else pd.DataFrame(columns=["subject", "patient", "view"])
    variables = read_variables(cohort, job.config.get("confounders"), job.config.get("diagnostic"))
    shortcuts = {} if variables.targets else predict_label(variables, cohort)
    warnings = _warnings(cohort, duplicates, shortcuts)

    page = Page(folder, "A look at the data")
    summary = f"{len(cohort)} subjects of {len({s['patient'] for s in cohort})} patients, with {len(found)} scans"
    verdict = f"{len(problems)} problem{'s' * (len(problems) > 1)}" if problems else "no problems"
    page.text(f"{summary}: {verdict}.")
    for warning in warnings:
        page.warning(warning)
    _listing(page, "Problems", [{"to mend before training": problem} for problem in problems])
    _listing(page, "Notes", notes)
    left_out = getattr(cohort, "left_out", {}).items()
    _listing(page, "Left out", [{"what": name, "because": reason} for reason, names in left_out for name in names])
    copies = [", ".join(subject["subject"] for subject in group) for group in duplicates]
    _listing(page, "Duplicates", [{"subjects with the same scan": names} for names in copies])
    _classes(page, cohort, variables)
    _sizes(page, found)
    _shortcuts(page, shortcuts, variables)
    series_file = _series(page, cohort)
    if tiles:
        page.heading("Pictures")
        if len(pictured) < len(cohort):
            page.text(f"{len(pictured)} subjects, evenly spaced through the cohort.")
        for sheet in contact_sheets(tiles):
            page.image(sheet, "image/jpeg", "White: the crop. Blue, green, orange, pink, yellow: mask values 1 to 5.")
    page.write("check.html")

    print(*(f"Warning: {warning}\n" for warning in warnings), f"{summary}: {verdict}.", sep="")
    print(f"Series and views: {series_file}\n" * bool(series_file) + f"Page: {folder / 'check.html'}", flush=True)
    if problems:
        raise InputError(*problems)


def _warnings(cohort: Sequence[Subject], duplicates: list[list[Subject]], shortcuts: dict[Names, float]) -> list[str]:
    warnings = []
    if any(subject.get("synthetic") for subject in cohort):
        warnings.append("The data are synthetic.")
    if duplicates:
        conflicts = [group for group in duplicates if len({s["label"] for s in group if "label" in s}) > 1]
        names = " and ".join(subject["subject"] for subject in (conflicts or duplicates)[0][:2])
        outcome = (
            "Their labels conflict, so a classifier's training refuses them"
            if conflicts
            else "They count as one patient"
        )
        warnings.append(f"The same scan appears under different IDs, as with {names}. {outcome}.")
    if telling := [names for names, auroc in shortcuts.items() if auroc >= _TELLING]:
        warnings.append(
            f"The label can be predicted from {listed(telling)} alone. A model may learn "
            f"that instead of the disease: compare its AUROC with {shortcuts[telling[0]]:.2f}."
        )
    return warnings


def _listing(page: Page, heading: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        page.heading(heading)
        page.table(pd.DataFrame(rows))


def _classes(page: Page, cohort: Sequence[Subject], variables: Variables) -> None:
    """A column for each class: its size, its parts, and its covariates."""
    labels = sorted({subject.get("label", "no label") for subject in cohort})
    groups = [[subject for subject in cohort if subject.get("label", "no label") == label] for label in labels]
    rows = [["subjects", *map(len, groups)], ["patients", *(len({s["patient"] for s in group}) for group in groups)]]
    for key in ("split", "fold"):
        if any(key in subject for subject in cohort):
            rows.append([key, *(_summary([str(s.get(key, "none")) for s in group]) for group in groups)])
    for name, values in variables.table[variables.targets + variables.covariates()].items():
        rows.append([name, *(_summary(values[[s["subject"] for s in group]].tolist()) for group in groups)])
    page.heading("Classes and covariates")
    page.table(pd.DataFrame(rows, columns=["", *labels]))


def _shortcuts(page: Page, aurocs: dict[Names, float], variables: Variables) -> None:
    if aurocs:
        page.heading("What predicts the label")
        page.text(
            "These variables go with the label more than chance would explain. The AUROC says how well each predicts "
            "it for held-out patients, without any scan. Name an undecided column in --confounders, or in --diagnostic "
            "if it is part of the diagnosis."
        )
        lines = [
            (in_words(names), " and ".join(dict.fromkeys(variables.roles[name] for name in names)), auroc)
            for names, auroc in aurocs.items()
        ]
        page.table(pd.DataFrame(lines, columns=["Variable", "Role", "AUROC"]))
    if variables.identifiers:
        page.text(f"Left out as identifiers or free text: {', '.join(variables.identifiers)}.")


def _summary(values: Sequence[Any]) -> str:
    """Numbers as the median and range, categories as counts."""
    known = [value for value in values if not pd.isna(value)]
    counts = Counter(known)
    if not known:
        return "–"
    if any(isinstance(value, str) for value in known):
        text = ", ".join(f"{value} {count}" for value, count in counts.most_common(4))
        text += f" and {len(counts) - 4} more" if len(counts) > 4 else ""
    else:
        text = f"{np.median(known):.4g}" + (f" ({min(known):.4g} to {max(known):.4g})" if len(counts) > 1 else "")
    return text + (f"; {len(values) - len(known)} missing" if len(known) < len(values) else "")


def _sizes(page: Page, scans: pd.DataFrame) -> None:
    titles = {"pixel_mm": "pixel, mm", "slice_mm": "slice step, mm", "outlined": "outlined frames"}
    sizes = [name for name in scans.columns if name not in ("subject", "patient", "view")]
    rows = [
        {"view": view, "scans": len(group)} | {titles.get(name, name): _summary(group[name].tolist()) for name in sizes}
        for view, group in scans.groupby("view")
    ]
    _listing(page, "Views and sizes", rows)


def _series(page: Page, cohort: Sequence[Subject]) -> Path | None:
    table = pd.DataFrame([{"subject": s["subject"], **row} for s in cohort for row in s.get("series", [])])
    if table.empty:
        return None
    path, fresh = page.folder / "series.csv", page.folder / "series_new.csv"
    write_csv(fresh, table)
    # An earlier table that differs may hold the user's corrections.
    path = fresh if path.exists() and path.read_bytes() != fresh.read_bytes() else fresh.replace(path)
    page.heading("DICOM series")
    page.text(
        "Uncertain series are pictured below, and used only if a study has no other cine. To correct a series, write "
        "sax, 2ch, 3ch, 4ch or ignore as its view in the table, and pass the file as --series_table."
    )
    page.link(path.name, path.name)
    if len(table) > _MOST_ROWS:
        page.text(f"The first {_MOST_ROWS} of {len(table)} series:")
    page.table(table.head(_MOST_ROWS).drop(columns="series"))
    return path
