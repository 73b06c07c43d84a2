"""The shortcut audit and its verdict."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from custom.audit.covariates import KendallTable, ScoresWithinStrata
from custom.audit.embeddings import EmbeddingProbes
from custom.audit.shortcuts import audit
from custom.data.subject import Subject

__all__ = ["Audit", "cohort_table"]


class Audit:
    """What the step `audit` adds to a classifier's metrics, from the saved results and the whole cohort."""

    def __init__(self, covariates: Sequence[dict[str, Any]] = (), strata: Sequence[str] | str = ()) -> None:
        self.analyses: list[Any] = [EmbeddingProbes([covariate["name"] for covariate in covariates])]
        if strata:
            self.analyses += [KendallTable(covariates), ScoresWithinStrata(strata)]

    def __call__(self, folder: Path, metrics: Mapping[str, Any], cohort: Sequence[Subject]) -> dict[str, Any]:
        found = {key: value for analysis in self.analyses for key, value in analysis(folder).items()}
        return found | ({"audit": audit(folder, {**metrics, **found})} if "auroc" in metrics else {})


def cohort_table(subjects: Sequence[Subject]) -> pd.DataFrame:
    """`cohort.csv`."""
    rows = [
        {**s.get("covariates", {}), "subject": s["subject"], "patient": s.get("patient"), "label": s.get("label")}
        for s in subjects
    ]
    table = pd.DataFrame(rows)
    return table[list(dict.fromkeys(["subject", "patient", "label", *table]))]
