"""The shortcut audit and its verdict."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from custom.audit.covariates import kendall_table, scores_within_strata
from custom.audit.embeddings import probe_embeddings
from custom.audit.record import audit_scores
from custom.audit.scored import Labelled, read_labelled, read_measured
from custom.audit.subgroups import score_subgroups
from custom.data.subject import Subject
from custom.data.variables import CONFOUNDER, DIAGNOSTIC, Names, check_roles, names_in, read_variables
from custom.metrics.alike import target_bands
from custom.metrics.calibration import judged_events, reliability
from custom.metrics.subgroups import predictive_values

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
        scored = read_measured(folder) if "target" in metrics else read_labelled(folder)
        if not len(scored.table) and not self.covariates:
            return {}
        variables = read_variables(cohort, [*self.confounders, *self.covariates], self.diagnostic, self.coded)
        more = {"kendall": kendall_table(folder, variables.table, self.covariates)} if self.covariates else {}
        if not len(scored.table):
            return more
        if "target" in metrics:  # it is a column of the table too
            roles = {name: role for name, role in variables.roles.items() if name != metrics["target"]["name"]}
            variables = variables._replace(table=variables.table[list(roles)], roles=roles)
        audit = audit_scores(scored, variables, metrics) | {
            "erased": self.covariates if self.erasure else [],
            "diagnostic": variables.having(DIAGNOSTIC),
            "identifiers": variables.identifiers,
        }

        scored = scored.once_each()
        table = variables.table.reindex(scored.table["subject"]).reset_index(drop=True)
        groups = table[variables.having(CONFOUNDER)]
        if isinstance(scored, Labelled):
            classes = scored.labels
            audit |= _worth_of_calls(scored, metrics["classes"]["names"])
            if self.strata:
                more["within_strata"] = scores_within_strata(scored, table.filter(self.strata))
        else:  # a label beside the target may be what the user studies, so it is reported and never held equal
            classes, groups = target_bands(scored.target), groups.assign(label=scored.table["label"])
            groups[metrics["target"]["name"]] = scored.target
        more["probes"] = probe_embeddings(folder, scored.table, classes, table[variables.covariates()])
        return more | {"audit": audit | {"subgroups": score_subgroups(scored, groups)}}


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
