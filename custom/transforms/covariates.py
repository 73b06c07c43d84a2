"""Which columns are covariates, and their values as numbers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from monai.transforms import Transform

from custom.data.subject import Subject
from custom.data.tables.cells import category_key
from custom.data.tables.text import column_name
from custom.errors import InputError

_INFERRED = ("age", "sex", "site", "vendor")  # any other column may be the diagnosis in disguise


def infer_covariates(cohort: Sequence[Subject], covariates: Any = None) -> list[dict[str, Any]]:
    """Each covariate's `name`, and its `levels` if it is categorical, which a column of text is.

    `covariates` is a list of columns, or one text with commas; `NAME:categorical` makes numbers into categories.
    By default they are those of age, sex, site and vendor that vary.
    """
    columns = sorted({name for subject in cohort for name in subject["covariates"]})
    asked = covariates.split(",") if isinstance(covariates, str) else covariates
    if not isinstance(asked, Sequence | None):
        raise InputError(f"covariates is {covariates!r}. List the columns, as in --covariates age,sex.")
    found: dict[str, dict[str, Any]] = {}
    for text in _INFERRED if asked is None else [str(text) for text in asked if str(text).lower() not in ("", "none")]:
        name = column_name(text.removesuffix(":categorical"))
        values = {subject["covariates"].get(name) for subject in cohort} - {None}
        if len(values) < 2:
            if asked is None:
                continue
            state = "has one value only" if name in columns else f"is not among the columns {', '.join(columns)}"
            raise InputError(f"The covariate {name!r} {state}. Leave it out of --covariates, or mend the table.")
        found[name] = {"name": name}
        if text.endswith(":categorical") or any(isinstance(value, str) for value in values):
            found[name]["levels"] = sorted({_level(value) for value in values})
            if len(values) > max(len(cohort) / 2, 8):
                raise InputError(
                    f"The covariate {name!r} has {len(values)} different texts in {len(cohort)} rows, too many for "
                    "categories. Make every cell a number, or leave it out with --covariates."
                )
    return list(found.values())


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
            if value is not None and "levels" in covariate:
                value = covariate["levels"].index(_level(value)) if _level(value) in covariate["levels"] else None
            values.append(value if isinstance(value, int | float) else math.nan)
        return {**data, "covariate_values": torch.tensor(values, dtype=torch.float32)}
