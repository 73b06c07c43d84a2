"""Report sections for the shortcut audit."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from custom.audit.scored import read_labelled
from custom.audit.verdict import CLEAN, ENOUGH
from custom.metrics.calibration import judged_events, reliability
from custom.metrics.subgroups import wilson
from custom.reports.page import Page, with_interval

_NAMED = 10
_PREVALENCES = (0.01, 0.1, 0.5)


def audit_verdict(page: Page) -> None:
    """The verdict in plain words, and the scans that are unlike the training data. It belongs first."""
    if audit := page.metrics.get("audit"):
        passed = audit["verdict"] == CLEAN and not page.metrics["about"].get("seen_in_training")
        erased = f"Erased: {', '.join(audit['erased']) or 'nothing'}."
        page.verdict(f"Shortcut audit: {audit['verdict']}", [audit["summary"], *audit["findings"], erased], passed)
    if strange := page.metrics.get("unfamiliar"):
        names = ", ".join(strange[:_NAMED]) + (f" and {len(strange) - _NAMED} more" if len(strange) > _NAMED else "")
        page.warning(
            f"Unlike the training data, in brightness, contrast, sharpness or layout: {names}. Look at these scans "
            "before using their results. predictions.csv marks them."
        )
    if blank := page.metrics.get("undiagnosed"):
        name, reason = next(iter(blank.items()))
        page.warning(
            f"No diagnosis is given or scored for {len(blank)} of the subjects; predictions.csv says why. "
            f"For {name}: {reason}."
        )


def audit_details(page: Page) -> None:
    """Shortcuts, scores by subgroup, calibration, the threshold and predictive values."""
    audit = page.metrics.get("audit")
    if audit:
        _shortcuts(page, audit)
        _subgroups(page, audit["subgroups"])
    if audit or "calibration" in page.metrics:
        page.heading("Calibration and threshold")
        _what_was_fitted(page)
    if audit:
        _reliability(page, audit)
        _predictive_values(page, audit)


def _shortcuts(page: Page, audit: dict[str, Any]) -> None:
    if audit["shortcuts"]:
        page.heading("Shortcuts")
        page.text(
            "A variable offers a shortcut if it predicts the label without any scan. The model takes it if its "
            "probabilities follow the variable within a class, or if its AUROC falls among subjects who are alike in "
            "it. The p values come from shuffling, and allow for the number of variables."
        )
        page.table(_variable_table(audit["shortcuts"]))
    if audit["undecided"]:
        page.heading("Undecided columns")
        page.text(
            "Each may be a confounder, or the diagnosis in disguise, as a symptom score is. Say which with "
            "--confounders and --diagnostic. An AUROC is given only where a column leans towards a class."
        )
        rows = sorted(audit["undecided"], key=lambda row: (row.get("p_outputs", 1), row["p_alone"]))
        page.table(_variable_table(rows))
    for key, reason in {"diagnostic": "part of the diagnosis", "identifiers": "identifiers or free text"}.items():
        if audit[key]:
            page.text(f"Not examined, as {reason}: {', '.join(audit[key])}.")


def _variable_table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Variable": row["variable"],
            "AUROC of it alone": row["auroc_alone"],
            "p": row["p_alone"],
            "Probabilities follow it, p": row.get("p_outputs"),
            "Share of the score in a class": row.get("share_of_score"),
            "Model's AUROC among the alike": with_interval(row.get("auroc_within"), row.get("within_interval")),
        }
        for row in rows
    )


def _subgroups(page: Page, rows: list[dict[str, Any]]) -> None:
    if not rows:
        return
    scores = {"AUROC": "auroc", "Sensitivity": "sensitivity", "Specificity": "specificity", "Accuracy": "accuracy"}
    lines = [
        {"Variable": row["variable"], "Group": row["group"]}
        | {"Subjects": "/".join(map(str, row["counts"])) + "†" * row["few"]}
        | {title: with_interval(row[key], row["intervals"][key], 2) for title, key in scores.items()}
        for row in rows
    ]
    page.heading("Subgroups")
    page.text(
        f"Scores with 95% intervals. Subjects are counted by class: {' / '.join(page.metrics['classes']['names'])}. "
        f"† marks fewer than {ENOUGH} in a class, where even the interval is unsure."
    )
    page.table(pd.DataFrame(lines))


def _what_was_fitted(page: Page) -> None:
    if "calibration" not in page.metrics:
        page.text("The probabilities are the network's own, and the likeliest class is called.")
        return
    fits, names = pd.DataFrame(page.metrics["calibration"]), page.metrics["classes"]["names"]
    fewest, required = int(fits["rarest_cases"].min()), fits["required_sensitivity"].max()
    if fewest:
        page.text("A temperature and a shift were fitted on validation subjects, at the cohort's natural prevalence.")
    else:
        page.note(
            "There were no validation subjects of some or all classes, so only the sampler's known shift in prevalence "
            "was corrected: the probabilities may still be too sure. Train with --inner_validation 0.2 to fit them."
        )
    if 0 < fewest < ENOUGH:
        page.warning(
            f"The calibration and the threshold rest on only {fewest} validation cases of the rarest class. "
            f"With fewer than {ENOUGH} they are unsure, and the calibration stays close to none."
        )
    if fewest and page.metrics["about"]["part"] == "validation":
        page.note("They were fitted on the very subjects scored here, so the figures below are too hopeful.")
    if required:
        page.text(f"The threshold was set for a sensitivity of {required:g} on the validation subjects.")
        if fewest * (1 - required) < required - 1e-9:
            page.warning("The validation cases are too few to vouch for that sensitivity: expect less on new ones.")
    else:
        page.text(
            "Where the classes are about equally common, the likeliest is called; otherwise the one whose "
            "probability is the largest multiple of its prevalence, which weighs sensitivity and specificity equally."
        )
    columns = {"fold": "Fold", "validation_subjects": "Validation subjects", "temperature": "Temperature"}
    if len(names) == 2:
        columns |= {"prevalence": f"Prevalence of “{names[1]}”", "threshold": "Threshold"}
    page.table(fits.astype({"validation_subjects": int}).filter(columns).rename(columns=columns))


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
    for name, own in values.items():
        if own["cases"] < ENOUGH:
            page.warning(f"The figures for “{name}” rest on {own['cases']} cases, fewer than ten positives.")
    lines = [
        {"Class": name, "Cases": own["cases"], "Prevalence": own["prevalence"]}
        | {f"{key.upper()} (95% interval)": with_interval(own[key], own[f"{key}_interval"]) for key in ("ppv", "npv")}
        for name, own in values.items()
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
