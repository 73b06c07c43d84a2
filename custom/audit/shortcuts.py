"""The shortcut audit: could something other than the disease explain a classifier's scores?"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from custom.audit.embeddings import USUAL, is_categorical
from custom.audit.scored import Labelled, read_labelled
from custom.audit.verdict import ENOUGH, MISSING_VIEWS, TOGETHER, judge
from custom.files import read_npz
from custom.metrics.calibration import judged_events, reliability
from custom.metrics.probes import adjusted_p, group_effect, label_probe
from custom.metrics.scores import classification_intervals, classification_scores
from custom.metrics.subgroups import auroc_within, bands, predictive_values, wilson

_SUBGROUP_SCORES = ("auroc", "sensitivity", "specificity", "accuracy")
_MAX_GROUPS = 50


def audit(folder: Path, metrics: Mapping[str, Any]) -> dict[str, Any]:
    """The `audit` of `metrics.json`, from the saved results and the `metrics` so far."""
    scored, names = read_labelled(folder).once_each(), metrics["classes"]["names"]
    table, labels, probabilities, called = scored
    variables = _variables(folder, table, [row["target"] for row in metrics.get("probes", ())])
    groups = {name: _groups(values) for name, values in variables.items()}
    truth, probability = judged_events(labels, probabilities)
    stated, observed, sizes = reliability(truth, probability).T
    found = {
        "patients": {name: int(table.loc[labels == k, "patient"].nunique()) for k, name in enumerate(names)},
        "shortcuts": _shortcuts(scored, variables, groups),
        "subgroups": [
            {"variable": variable, "group": group} | _subgroup(scored, rows)
            for variable, own in groups.items()
            if len(own) <= _MAX_GROUPS
            for group, rows in own.items()
        ],
        "predictive_values": {
            names[k]: predictive_values(labels == k, called == k) for k in range(len(names) == 2, len(names))
        },
        "brier": float(np.mean((probability - truth) ** 2)),
        "calibration_error": float(np.average(abs(stated - observed), weights=sizes)),
    }
    return judge(found, metrics) | found


def _variables(folder: Path, table: pd.DataFrame, probed: list[str]) -> dict[str, pd.Series]:
    """The covariates that vary, and which views each subject has."""
    variables = {name: table[name] for name in (*USUAL, *probed) if name in table}
    disease = read_npz(folder / "embeddings.npz").get("disease")
    if disease is not None and disease.ndim == 3:
        absent = np.isnan(disease[table["row"], :, 0])
        patterns = [" ".join(str(view + 1) for view in np.flatnonzero(row)) or "none" for row in absent]
        variables[MISSING_VIEWS] = pd.Series(patterns)
    return {name: values for name, values in variables.items() if values.nunique(dropna=False) > 1}


def _groups(values: pd.Series) -> dict[str, np.ndarray]:
    kinds = values if is_categorical(values) else bands(values)
    rows = kinds.groupby(kinds, observed=True).indices
    groups = {f"{name:g}" if isinstance(name, float) else str(name): own for name, own in rows.items()}
    return groups | ({"(not given)": np.flatnonzero(values.isna())} if values.isna().any() else {})


def _encode(values: pd.Series) -> np.ndarray:
    """(N, size). A gap is a value of its own, since who lacks a value can give the label away too."""
    if is_categorical(values):
        return pd.get_dummies(values, dummy_na=True).to_numpy(float)
    return np.stack([((values - values.mean()) / values.std()).fillna(0), values.isna()], axis=1).astype(float)


def _shortcuts(
    scored: Labelled, variables: dict[str, pd.Series], groups: dict[str, dict[str, np.ndarray]]
) -> list[dict[str, Any]]:
    """For each variable: does it predict the label, do the outputs follow it, and what is left where it is equal?"""
    table, labels, probabilities, _ = scored
    patients = table["patient"].tolist()
    encoded = {name: _encode(values) for name, values in variables.items()}
    if len(encoded) > 1:
        encoded[TOGETHER] = np.hstack(list(encoded.values()))
    alone = {name: found for name, values in encoded.items() if (found := label_probe(values, labels, patients))}
    rows = {
        name: {"variable": name, "auroc_alone": found.score, "p_alone": p}
        for (name, found), p in zip(alone.items(), adjusted_p(list(alone.values())), strict=True)
    }
    logits = np.log(probabilities.clip(1e-12))
    logits -= logits.mean(1, keepdims=True)
    followed = {}
    for name in (name for name in rows if name in groups):
        members, kinds = list(groups[name].values()), np.zeros(len(labels), int)
        for number, own in enumerate(members):
            kinds[own] = number
        rows[name]["auroc_within"], rows[name]["within_interval"] = auroc_within(
            labels, probabilities, members, patients
        )
        if len(members) <= _MAX_GROUPS:
            followed[name] = group_effect(logits, kinds, labels, patients)
    for name, p in zip(followed, adjusted_p(list(followed.values())), strict=True):
        rows[name]["p_outputs"] = p
    return list(rows.values())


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
