"""The shortcut audit and its verdict."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from custom.audit.covariates import kendall_table
from custom.audit.embeddings import probe_embeddings
from custom.audit.record import audit_scores
from custom.audit.subgroups import score_subgroups
from custom.data.subject import Subject
from custom.data.variables import CONFOUNDER, DIAGNOSTIC, Names, check_roles, names_in, read_variables
from custom.targets import target_of

__all__ = ["Audit", "cohort_table"]


class Audit:
    """Measures how much of a model's saved scores something other than the disease could explain.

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
        target = target_of(metrics)
        scored = target.read(folder)
        if not len(scored.table) and not self.covariates:
            return {}
        variables = read_variables(cohort, [*self.confounders, *self.covariates], self.diagnostic, self.coded)
        more = {"kendall": kendall_table(folder, variables.table, self.covariates)} if self.covariates else {}
        if not len(scored.table):
            return more
        audit = audit_scores(scored, variables, metrics, target.score) | {
            "erased": self.covariates if self.erasure else [],
            "diagnostic": [name for name in variables.having(DIAGNOSTIC) if name not in variables.targets],
            "identifiers": variables.identifiers,
        }

        scored = scored.once_each()
        table = variables.table.reindex(scored.table["subject"]).reset_index(drop=True)
        groups = table[variables.having(CONFOUNDER)].assign(**target.subgroups(scored.table))
        audit |= scored.worth_of_calls(target.names) | {"subgroups": score_subgroups(scored, groups)}
        if within := scored.within_strata(table.filter(self.strata)):
            more["within_strata"] = within
        more["probes"] = probe_embeddings(folder, scored.table, scored.classes(), table[variables.covariates()])
        return more | {"audit": audit}


def cohort_table(subjects: Sequence[Subject]) -> pd.DataFrame:
    """`cohort.csv`: IDs, labels, and the columns known to be demographic or of the acquisition. No other is copied."""
    variables = read_variables(subjects, files=False)
    table = pd.DataFrame({key: [subject.get(key) for subject in subjects] for key in ("subject", "patient", "label")})
    return table.join(variables.table[variables.covariates()].reset_index(drop=True))
