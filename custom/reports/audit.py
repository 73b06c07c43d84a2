"""Report sections for the shortcut audit."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from custom.audit.verdict import CLEAN, ENOUGH
from custom.metrics.calibration import judged_events, reliability
from custom.metrics.subgroups import wilson
from custom.reports.calibration import class_calibration
from custom.reports.page import Page, with_interval
from custom.targets import target_of
from custom.targets.scored import read_labelled

_PREVALENCES = (0.01, 0.1, 0.5)
_IN_SUBGROUPS = {"auroc": "AUROC", "sensitivity": "Sensitivity", "specificity": "Specificity", "accuracy": "Accuracy"}
_IN_SUBGROUPS |= {"mae": "Mean error", "bias": "Prediction minus target"}
# By the target's main score: its name, and how to read the table of shortcuts.
_EXPLAINED = {
    "auroc": (
        "AUROC",
        "In each row, subjects are weighted until the classes are alike in that variable, as if they had been matched. "
        "The fall is what the model's AUROC loses by it. A variable that predicts the label without the scan, but "
        "causes no fall, is a risk factor and no shortcut. The last column says how much of the differences between "
        "the model's outputs within a class the variable explains.",
    ),
    "mae": (
        "error",
        "In each row, a subject's target and prediction are measured from what is usual for subjects who are alike in "
        "that variable. The scan adds something if the model's error is then below the error without the scan. The "
        "fall is the part of the rank correlation between prediction and target that is owed to the variable; below 0, "
        "the variable only harms it. The last column says how much of the differences between predictions for the same "
        "target the variable explains.",
    ),
}


def audit_verdict(page: Page) -> None:
    """The verdict in plain words. It belongs first on the page."""
    if audit := page.metrics.get("audit"):
        passed = audit["verdict"] == CLEAN and not page.metrics["about"].get("seen_in_training")
        erased = f"Erased: {', '.join(audit['erased']) or 'nothing'}."
        page.verdict(f"Shortcut audit: {audit['verdict']}", [audit["summary"], *audit["findings"], erased], passed)


def audit_details(page: Page) -> None:
    """Shortcuts and scores by subgroup. For classes also calibration, the threshold and predictive values."""
    audit = page.metrics.get("audit")
    if audit:
        _shortcuts(page, audit)
        _subgroups(page, audit["subgroups"])
    if "classes" not in page.metrics:
        return
    if audit or "calibration" in page.metrics:
        page.heading("Calibration and threshold")
        class_calibration(page)
    if audit:
        _reliability(page, audit)
        _predictive_values(page, audit)


def _shortcuts(page: Page, audit: dict[str, Any]) -> None:
    together = {"All confounders": audit["headline"], "All confounders and undecided columns": audit["with_undecided"]}
    rows = [row | {"variable": name} for name, row in together.items() if row] + audit["shortcuts"]
    rows += [row | {"variable": f"{row['variable']} (undecided)"} for row in audit["undecided"]]
    notes = {
        "Examined, but not found to go with the label or with the model's outputs": audit["unrelated"],
        "Not examined, as part of the diagnosis": audit["diagnostic"],
        "Not examined, as identifiers or free text": audit["identifiers"],
    }
    if rows or any(notes.values()):
        page.heading("Shortcuts")
    if rows:
        name, explanation = _EXPLAINED[key := target_of(page.metrics).score]
        page.text(explanation)
        page.table(
            pd.DataFrame(
                {
                    "Alike in": row["variable"],
                    f"Model's {name} (95% interval)": with_interval(row[key], row["interval"]),
                    "Fall (95% interval)": with_interval(row["fall"], row["fall_interval"]),
                    f"{name[0].upper()}{name[1:]} without the scan": row[f"{key}_alone"],
                    "Share of the outputs explained": row.get("share_of_score"),
                }
                for row in rows
            )
        )
        if any(pd.isna(row[key]) for row in rows):
            page.text("A row has no score where hardly any subjects who are alike in it differ in what is predicted.")
    for opening, names in notes.items():
        if names:
            page.text(f"{opening}: {', '.join(names)}.")


def _subgroups(page: Page, rows: list[dict[str, Any]]) -> None:
    if not rows:
        return
    counted = f"† marks fewer than {ENOUGH} subjects"
    if len(names := target_of(page.metrics).names) > 1:
        counted = f"Subjects are counted by class: {' / '.join(names)}. {counted} in a class"
    lines = [
        {"Variable": row["variable"], "Group": row["group"]}
        | {"Subjects": "/".join(map(str, row["counts"])) + "†" * row["few"]}
        | {_IN_SUBGROUPS[key]: with_interval(row[key], ends, 2) for key, ends in row["intervals"].items()}
        for row in rows
    ]
    page.heading("Subgroups")
    page.text(f"Scores with 95% intervals. {counted}, where even the interval is unsure.")
    page.table(pd.DataFrame(lines))


def _reliability(page: Page, audit: dict[str, Any]) -> None:
    _, labels, probabilities, _ = read_labelled(page.folder).once_each()
    names = page.metrics["classes"]["names"]
    stated, observed, _ = reliability(*judged_events(labels, probabilities)).T
    if len(stated) < 2:
        return
    figure = Figure(figsize=(3.8, 3.4))
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.plot(stated, observed, "o-", clip_on=False)
    event = f"“{names[1][:20]}”" if len(names) == 2 else "the likeliest class"
    axes.set(xlabel=f"probability given to {event}", ylabel="share that it was true", xlim=(0, 1), ylim=(0, 1))
    page.figure(
        figure,
        "calibration",
        f"Equally large groups of subjects; honest probabilities lie on the dotted line. The mean distance from it is "
        f"{audit['calibration_error']:.3f}, and the Brier score is {audit['brier']:.3f}.",
    )


def _predictive_values(page: Page, audit: dict[str, Any]) -> None:
    values = audit["predictive_values"]
    page.heading("Predictive values")
    page.text("How often a call for the class (PPV) or against it (NPV) is right, at this cohort's prevalence.")
    for name, row in values.items():
        if row["cases"] < ENOUGH:
            page.warning(f"The figures for “{name}” rest on {row['cases']} cases, fewer than ten positives.")
    lines = [
        {"Class": name, "Cases": row["cases"], "Prevalence": row["prevalence"]}
        | {f"{key.upper()} (95% interval)": with_interval(row[key], row[f"{key}_interval"]) for key in ("ppv", "npv")}
        for name, row in values.items()
    ]
    page.table(pd.DataFrame(lines))
    if len(values) == 1:
        _other_prevalences(page)


def _other_prevalences(page: Page) -> None:
    _, labels, _, called = read_labelled(page.folder).once_each()
    if len(set(labels)) < 2:
        return
    # Each is a value, then the two ends of its interval.
    hit, rejected = (np.array([right.mean(), *wilson(right)]) for right in (called[labels == k] == k for k in (1, 0)))
    lines = []
    for share in _PREVALENCES:
        with np.errstate(invalid="ignore"):
            ppv = hit * share / (hit * share + (1 - rejected) * (1 - share))
            npv = rejected * (1 - share) / (rejected * (1 - share) + (1 - hit) * share)
        lines.append([f"{share:.0%}", *(with_interval(value, ends) for value, *ends in (ppv, npv))])
    page.text("At other prevalences, if sensitivity and specificity stay the same, or at the ends of their intervals:")
    page.table(pd.DataFrame(lines, columns=["Prevalence", "PPV", "NPV"]))
