"""The verdict and its figures, as `metrics.json` holds them under `audit`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from custom.audit.shortcuts import Examined, examine
from custom.audit.verdict import ENOUGH, in_words, judge
from custom.data.variables import Variables
from custom.metrics.alike import Comparison, Estimate
from custom.metrics.associations import Search
from custom.targets.scored import Scored


def audit_scores(scored: Scored, variables: Variables, metrics: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Audit the `scored`, whose plain score `key` and its interval are in `metrics`."""
    search = Search(variables.table.reindex(scored.table["subject"]), scored.table["patient"])
    plain, predictions = scored.to_audit(Estimate(metrics[key], *metrics["intervals"][key]), search.patients)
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
