"""The shortcut audit and its verdict."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from custom.audit.covariates import kendall_table, scores_within_strata
from custom.audit.embeddings import probe_embeddings
from custom.audit.scored import Labelled, read_labelled
from custom.audit.shortcuts import find_shortcuts, score_subgroups
from custom.audit.verdict import judge
from custom.data.subject import Subject
from custom.data.variables import DIAGNOSTIC, UNDECIDED, Names, check_roles, names_in, read_variables
from custom.metrics.calibration import judged_events, reliability
from custom.metrics.subgroups import predictive_values

__all__ = ["Audit", "cohort_table"]


class Audit:
    """Asks whether something other than the disease could explain a classifier's saved scores.

    Args:
        confounders: columns that must not explain them, beside the demographic and acquisition ones.
        diagnostic: columns that are part of the diagnosis, and so are not examined.
        covariates: the network's, from `infer_covariates`. They are confounders too.
        erasure: whether the network erases them.
        strata: columns within whose strata the AUROC is given.
    """

    def __init__(
        self,
        confounders: Names = None,
        diagnostic: Names = None,
        covariates: Sequence[Mapping[str, Any]] = (),
        erasure: bool = False,
        strata: Names = None,
    ) -> None:
        self.confounders, self.diagnostic = names_in(confounders, "confounders"), names_in(diagnostic, "diagnostic")
        self.covariates, self.erasure = [covariate["name"] for covariate in covariates], erasure
        self.coded = [covariate["name"] for covariate in covariates if "levels" in covariate]
        self.strata = names_in(strata, "strata")

    def check(self, cohort: Sequence[Subject]) -> None:
        """Before training, refuse settings that do not fit the cohort. A later cohort may lack their columns."""
        if self.confounders or self.diagnostic:
            check_roles(read_variables(cohort), confounders=self.confounders, diagnostic=self.diagnostic)

    def __call__(self, folder: Path, metrics: Mapping[str, Any], cohort: Sequence[Subject]) -> dict[str, Any]:
        """What joins the `metrics` of the results in `folder`. `cohort` is every row, scored or not."""
        scored = read_labelled(folder).once_each()
        if not len(scored.table) and not self.covariates:
            return {}
        variables = read_variables(cohort, [*self.confounders, *self.covariates], self.diagnostic, self.coded)
        more = {"kendall": kendall_table(folder, variables.table, self.covariates)} if self.covariates else {}
        if not len(scored.table):
            return more
        table = variables.table.reindex(scored.table["subject"])
        more["probes"] = probe_embeddings(folder, scored, table[variables.covariates()])
        if self.strata:
            more["within_strata"] = scores_within_strata(scored, table.filter(self.strata))
        rows = find_shortcuts(scored, variables, cohort)
        found = {
            "erased": self.covariates if self.erasure else [],
            "shortcuts": [row for row in rows if variables.roles.get(row["variable"]) != UNDECIDED],
            "undecided": [row for row in rows if variables.roles.get(row["variable"]) == UNDECIDED],
            "diagnostic": variables.having(DIAGNOSTIC),
            "identifiers": variables.identifiers,
            "subgroups": score_subgroups(scored, variables),
            **_worth_of_calls(scored, metrics["classes"]["names"]),
        }
        return more | {"audit": judge(found, {**metrics, **more}) | found}


def cohort_table(subjects: Sequence[Subject]) -> pd.DataFrame:
    """`cohort.csv`: IDs, labels, and the columns known to be demographic or of the acquisition. No other is copied."""
    variables = read_variables(subjects, files=False)
    table = pd.DataFrame({key: [subject.get(key) for subject in subjects] for key in ("subject", "patient", "label")})
    return table.join(variables.table[variables.covariates()].reset_index(drop=True))


def _worth_of_calls(scored: Labelled, names: list[str]) -> dict[str, Any]:
    table, labels, probabilities, called = scored
    truth, probability = judged_events(labels, probabilities)
    stated, observed, sizes = reliability(truth, probability).T
    return {
        "patients": {name: int(table.loc[labels == k, "patient"].nunique()) for k, name in enumerate(names)},
        "predictive_values": {
            names[k]: predictive_values(labels == k, called == k) for k in range(len(names) == 2, len(names))
        },
        "brier": float(np.mean((probability - truth) ** 2)),
        "calibration_error": float(np.average(abs(stated - observed), weights=sizes)),
    }
