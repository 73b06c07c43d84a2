"""The verdict and its figures, as `metrics.json` holds them under `audit`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from custom.audit.scored import Labelled, Measured
from custom.audit.shortcuts import Examined, examine
from custom.audit.verdict import ENOUGH, Plain, in_words, judge
from custom.data.variables import Variables
from custom.metrics.alike import ClassPredictions, Comparison, Estimate, NumberPredictions, Predictions
from custom.metrics.associations import Search


def audit_scores(scored: Labelled | Measured, variables: Variables, metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Audit the `scored`, whose plain score and its interval are in `metrics`."""
    search = Search(variables.table.reindex(scored.table["subject"]), scored.table["patient"])
    key = "auroc" if isinstance(scored, Labelled) else "mae"
    score = Estimate(metrics[key], *metrics["intervals"][key])
    predictions: Predictions | None
    if isinstance(scored, Labelled):
        fewest = min(len(set(search.patients[scored.labels == k])) for k in range(scored.probabilities.shape[1]))
        plain = Plain(score, score.low > 0.5, fewest, ClassPredictions.span)
        varied = len(set(scored.labels)) > 1
        predictions = ClassPredictions(scored.labels, scored.probabilities, search.patients) if varied else None
    else:
        predictions = NumberPredictions(scored.target, scored.predicted, search.patients)
        plain = Plain(score, predictions.lead.low > 0, predictions.fewest, predictions.span, predictions.guessing)
    if predictions and search.patients.max() + 1 >= ENOUGH:
        examined = examine(predictions, search, variables)
    else:
        examined = Examined([], [])

    rows = {
        names: {"variable": in_words(names), **_figures(comparison, key), "share_of_score": share}
        for names, comparison, share in examined.each
    }
    return judge(plain, examined) | {
        "headline": _figures(examined.headline, key) if examined.headline else None,
        "with_undecided": _figures(examined.widened, key) if examined.widened else None,
        "shortcuts": [row for names, row in rows.items() if set(names) <= set(examined.confounders)],
        "undecided": [row for names, row in rows.items() if set(names) & set(examined.undecided)],
        "unrelated": [name for name in examined.undecided if not any(name in names for names in rows)],
    }


def _figures(comparison: Comparison, key: str) -> dict[str, Any]:
    absent = Estimate(np.nan, np.nan, np.nan)
    alike, fall = (absent, absent) if comparison.inseparable else (comparison.alike, comparison.fall)
    return {
        key: alike.value,
        "interval": [alike.low, alike.high],
        "fall": fall.value,
        "fall_interval": [fall.low, fall.high],
        f"{key}_alone": comparison.alone,
    }
