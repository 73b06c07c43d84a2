"""Could something other than the disease explain a classifier's scores? Each variable is asked in turn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from custom.audit.scored import Labelled
from custom.audit.verdict import ENOUGH, LEANING_P, TOGETHER, offers_shortcut
from custom.data.subject import Subject
from custom.data.variables import CONFOUNDER, DIAGNOSTIC, Variables, is_categorical
from custom.metrics.associations import associations, auroc_alone, designs, share_within_classes
from custom.metrics.probes import adjusted_p, label_probe
from custom.metrics.scores import classification_intervals, classification_scores
from custom.metrics.subgroups import auroc_within, bands, wilson

Rows = dict[str, dict[str, Any]]  # by variable

_SUBGROUP_SCORES = ("auroc", "sensitivity", "specificity", "accuracy")
_MAX_GROUPS = 50


def predict_label(variables: Variables, subjects: Sequence[Subject]) -> Rows:
    """How well each variable that varies, and the confounders together, give the labels of `subjects` away."""
    subjects = [subject for subject in subjects if "label" in subject]
    labels = np.unique([subject["label"].casefold() for subject in subjects], return_inverse=True)[1]
    if not labels.any():
        return {}
    patients = [subject["patient"] for subject in subjects]
    own = _designs(variables, [subject["subject"] for subject in subjects])
    tests = associations(own, np.eye(labels.max() + 1)[labels], patients, labels, within_class=False)
    rows = {}
    for (name, (test, design)), p in zip(tests.items(), adjusted_p([test for test, _ in tests.values()]), strict=True):
        shown = variables.roles[name] == CONFOUNDER or test.p < LEANING_P  # the rest would only cost time
        auroc = auroc_alone(design, labels, patients) if shown else np.nan
        rows[name] = {"variable": name, "auroc_alone": auroc, "p_alone": p, "p_unadjusted": test.p}
    known = [own[name][0] for name in variables.having(CONFOUNDER) if name in own]
    if len(known) > 1 and (found := label_probe(np.hstack(known), labels, patients)):
        rows[TOGETHER] = {"variable": TOGETHER, "auroc_alone": found.score, "p_alone": found.p, "p_unadjusted": found.p}
    return rows


def find_shortcuts(scored: Labelled, variables: Variables, cohort: Sequence[Subject]) -> list[dict[str, Any]]:
    """For each variable: does it predict the label, do the outputs follow it, and what is left where it is equal?"""
    table, labels, probabilities, _ = scored
    names, patients = table["subject"].tolist(), table["patient"].tolist()
    rows = predict_label(variables, cohort)
    # All rows have the most power, but a split can tie a variable to the label in its parts alone.
    if (chosen := set(names)) < {subject["subject"] for subject in cohort if "label" in subject}:
        for name, row in predict_label(variables, [s for s in cohort if s["subject"] in chosen]).items():
            rows[name] = max(rows.get(name, row), row, key=lambda own: (offers_shortcut(own), -own["p_unadjusted"]))

    logits = np.log(probabilities.clip(1e-12))
    logits -= logits.mean(1, keepdims=True)
    own = _designs(variables, names)
    tests = associations(own, logits, patients, labels, within_class=True)
    for name, (_, design) in tests.items():  # without two classes there is no test of the label
        rows.setdefault(name, {"variable": name, "auroc_alone": np.nan, "p_alone": 1.0, "p_unadjusted": 1.0})
        rows[name]["share_of_score"] = share_within_classes(design, logits, labels)
    # The few that lean towards a class are a family of their own, so that a wide table does not hide them.
    for leaning in (True, False):
        family = [name for name in tests if (rows[name]["p_unadjusted"] < LEANING_P) == leaning]
        for name, p in zip(family, adjusted_p([tests[name][0] for name in family]), strict=True):
            rows[name]["p_outputs"] = p

    for name, row in rows.items():
        if name != TOGETHER and (variables.roles[name] == CONFOUNDER or offers_shortcut(row)):
            groups = list(_groups(variables.table[name].reindex(names)).values())
            row["auroc_within"], row["within_interval"] = auroc_within(labels, probabilities, groups, patients)
            row["contrasts"] = int(sum(len(group) - np.bincount(labels[group]).max() for group in groups))
    return list(rows.values())


def score_subgroups(scored: Labelled, variables: Variables) -> list[dict[str, Any]]:
    """Scores for each value or band of each confounder."""
    table = variables.table.reindex(scored.table["subject"])
    groups = {name: _groups(table[name]) for name in variables.having(CONFOUNDER)}
    return [
        {"variable": variable, "group": group} | _subgroup(scored, rows)
        for variable, own in groups.items()
        if 1 < len(own) <= _MAX_GROUPS
        for group, rows in own.items()
    ]


def _designs(variables: Variables, subjects: list[str]) -> dict[str, list[np.ndarray]]:
    table = variables.table.drop(columns=variables.having(DIAGNOSTIC)).reindex(subjects)
    return {name: designs(values) for name, values in table.items() if values.nunique(dropna=False) > 1}


def _groups(values: pd.Series) -> dict[str, np.ndarray]:
    values = values.reset_index(drop=True)
    kinds = values if is_categorical(values) else bands(values)
    rows = kinds.groupby(kinds, observed=True).indices
    groups = {f"{name:g}" if isinstance(name, float) else str(name): own for name, own in rows.items()}
    return groups | ({"(not given)": np.flatnonzero(values.isna())} if values.isna().any() else {})


def _subgroup(scored: Labelled, rows: np.ndarray) -> dict[str, Any]:
    labels, probabilities, called = scored.labels[rows], scored.probabilities[rows], scored.called[rows]
    scores = classification_scores(labels, probabilities, called)
    intervals = classification_intervals(labels, probabilities, scored.table["patient"][rows].tolist(), called)
    counts, right = np.bincount(labels, minlength=probabilities.shape[1]), labels == called
    # Resampling three right answers gives "1 to 1". Such an interval is dropped, or widened where it is of a share.
    intervals = {name: ends if ends[0] < ends[1] else [np.nan, np.nan] for name, ends in intervals.items()}
    shares = {"sensitivity": right[labels == 1], "specificity": right[labels == 0]} if len(counts) == 2 else {}
    for name, own in (shares | {"accuracy": right}).items():
        low, high = wilson(own)
        intervals[name] = [np.fmin(low, intervals[name][0]), np.fmax(high, intervals[name][1])]
    return {
        "subjects": len(rows),
        "counts": counts.tolist(),
        "few": bool(counts.min() < ENOUGH),
        **{name: scores[name] for name in _SUBGROUP_SCORES},
        "intervals": {name: intervals[name] for name in _SUBGROUP_SCORES},
    }
