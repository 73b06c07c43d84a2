"""Scores for each value or band of each confounder."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from custom.audit.scored import Labelled, Measured
from custom.audit.verdict import ENOUGH
from custom.data.variables import is_categorical
from custom.metrics.scores import classification_intervals, classification_scores, interval, patient_weights
from custom.metrics.subgroups import bands, wilson

_CLASS_SCORES = ("auroc", "sensitivity", "specificity", "accuracy")
_MAX_GROUPS = 50


def score_subgroups(scored: Labelled | Measured, columns: pd.DataFrame) -> list[dict[str, Any]]:
    """`columns` has a row for each of the `scored`."""
    return [
        {"variable": variable, "group": group, "subjects": len(rows)}
        | (_class_scores(scored, rows) if isinstance(scored, Labelled) else _errors(scored, rows))
        for variable, values in columns.items()
        if 1 < len(groups := dict(_groups(values.reset_index(drop=True)))) <= _MAX_GROUPS
        for group, rows in groups.items()
    ]


def _groups(values: pd.Series) -> Iterator[tuple[str, np.ndarray]]:
    kinds = values if is_categorical(values) else bands(values)
    for name, rows in kinds.groupby(kinds, observed=True).indices.items():
        yield f"{name:g}" if isinstance(name, float) else str(name), rows
    if values.isna().any():
        yield "(not given)", np.flatnonzero(values.isna())


def _class_scores(scored: Labelled, rows: np.ndarray) -> dict[str, Any]:
    labels, probabilities, called = scored.labels[rows], scored.probabilities[rows], scored.called[rows]
    scores = classification_scores(labels, probabilities, called)
    intervals = classification_intervals(labels, probabilities, scored.table["patient"][rows].tolist(), called)
    counts, right = np.bincount(labels, minlength=probabilities.shape[1]), labels == called
    # Resampling three right answers gives "1 to 1". Such an interval is dropped, or widened where it is of a share.
    intervals = {name: _if_wide(ends) for name, ends in intervals.items()}
    shares = {"sensitivity": right[labels == 1], "specificity": right[labels == 0]} if len(counts) == 2 else {}
    for name, answers in (shares | {"accuracy": right}).items():
        low, high = wilson(answers)
        intervals[name] = [np.fmin(low, intervals[name][0]), np.fmax(high, intervals[name][1])]
    return {
        "counts": counts.tolist(),
        "few": bool(counts.min() < ENOUGH),
        **{name: scores[name] for name in _CLASS_SCORES},
        "intervals": {name: intervals[name] for name in _CLASS_SCORES},
    }


def _errors(scored: Measured, rows: np.ndarray) -> dict[str, Any]:
    """The mean error, and the `bias`: by how much the predictions are too high on average."""
    differences, weights = (scored.predicted - scored.target)[rows], patient_weights(scored.table["patient"][rows])
    errors = {"mae": abs(differences), "bias": differences}
    return {
        "counts": [len(rows)],
        "few": len(rows) < ENOUGH,
        **{name: float(values.mean()) for name, values in errors.items()},
        "intervals": {name: _if_wide(interval(weights @ values / weights.sum(1))) for name, values in errors.items()},
    }


def _if_wide(ends: list[float]) -> list[float]:
    return ends if ends[0] < ends[1] else [np.nan, np.nan]
