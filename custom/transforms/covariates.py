"""Which variables are covariates, and their values as numbers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import torch
from monai.transforms import Transform

from custom.data.facts import file_facts
from custom.data.meanings import MEANINGS
from custom.data.subject import Subject
from custom.data.tables.cells import category_key
from custom.data.variables import Names, as_number, check_roles, names_in, read_variables
from custom.errors import InputError

_FIRST = ("age", "sex", "site", "vendor")


def infer_covariates(
    cohort: Sequence[Subject], covariates: Names = None, confounders: Names = None, diagnostic: Names = None
) -> list[dict[str, Any]]:
    """Each covariate's `name`, its `levels` if it is categorical, and `in_files` if it is no column.

    `covariates` is a list of variables, or one text with commas; `NAME:categorical` makes numbers into categories.
    By default they are the demographic and acquisition columns that vary, with `confounders` and without `diagnostic`.
    A number that is predicted is never among them.
    """
    asked = {text.removesuffix(":categorical"): text for text in names_in(covariates, "covariates")}
    variables = read_variables(cohort, confounders, diagnostic)
    check_roles(variables, covariates=list(asked), confounders=confounders, diagnostic=diagnostic)
    if covariates is None:
        # ComBat takes the first category other than `sex` for its batches, so sites come early.
        order = [*MEANINGS, None]
        names = sorted(variables.covariates(), key=lambda name: order.index(variables.meanings[name]))
        names = [name for name in _FIRST if name in names] + names + names_in(confounders, "confounders")
        asked = {name: name for name in names if name in variables.table and variables.table[name].nunique() > 1}
    if spared := [name for name in variables.targets if asked.pop(name, None)]:
        print(f"The target is never erased, so these are no covariates: {', '.join(spared)}.")
    found = []
    for name, text in asked.items():
        values = variables.table.get(name, pd.Series()).dropna()
        if values.nunique() < 2:
            raise InputError(f"The covariate {name!r} has one value only. Leave it out of --covariates.")
        covariate: dict[str, Any] = {"name": name}
        if text != name or not pd.api.types.is_numeric_dtype(values):
            covariate["levels"] = sorted({_level(value) for value in values})
            if values.nunique() > max(len(cohort) / 2, 8):
                raise InputError(
                    f"The covariate {name!r} has {values.nunique()} values in {len(cohort)} rows, too many for "
                    "categories. Name it without :categorical."
                )
        found.append(covariate | ({"in_files": True} if name in variables.from_files else {}))
    return found


def _level(value: Any) -> str:
    return category_key(str(value))


class EncodeCovariatesd(Transform):
    """Adds `covariate_values` (K,): a number, or a level's index; NaN for a gap or a level that training never saw."""

    def __init__(self, covariates: Sequence[Mapping[str, Any]]) -> None:
        self.covariates = covariates

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        values = []
        for covariate in self.covariates:
            value = data.get("covariates", {}).get(covariate["name"])
            if covariate.get("in_files"):
                value = file_facts(data).get(covariate["name"].removesuffix("_in_file"))
            if value is not None and "levels" in covariate:
                value = covariate["levels"].index(_level(value)) if _level(value) in covariate["levels"] else math.nan
            values.append(as_number(value))
        return {**data, "covariate_values": torch.tensor(values, dtype=torch.float32)}
