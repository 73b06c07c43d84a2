"""Scores for each value or band of each confounder."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from custom.audit.verdict import ENOUGH
from custom.data.variables import is_categorical
from custom.metrics.subgroups import bands
from custom.targets.scored import Scored

_MAX_GROUPS = 50


def score_subgroups(scored: Scored, columns: pd.DataFrame) -> list[dict[str, Any]]:
    """`columns` has a row for each of the `scored`."""
    found = [
        {"variable": variable, "group": group, "subjects": len(rows)} | scored.of_group(rows)
        for variable, values in columns.items()
        if 1 < len(groups := dict(_groups(values.reset_index(drop=True)))) <= _MAX_GROUPS
        for group, rows in groups.items()
    ]
    return [row | {"few": min(row["counts"]) < ENOUGH} for row in found]


def _groups(values: pd.Series) -> Iterator[tuple[str, np.ndarray]]:
    kinds = values if is_categorical(values) else bands(values)
    for name, rows in kinds.groupby(kinds, observed=True).indices.items():
        yield f"{name:g}" if isinstance(name, float) else str(name), rows
    if values.isna().any():
        yield "(not given)", np.flatnonzero(values.isna())
