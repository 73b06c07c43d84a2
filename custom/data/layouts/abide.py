"""The phenotypic tables of ABIDE I and II."""

import pandas as pd

_CODES = {"dx_group": {"1": "autism", "2": "control"}, "sex": {"1": "M", "2": "F"}}
_NAMES = {"sub_id": "subject", "dx_group": "label", "site_id": "site", "age_at_scan": "age"}


def adapt_abide(table: pd.DataFrame, label: str | None, labelled: bool) -> pd.DataFrame | None:
    if not {"sub_id", "dx_group"} <= set(table):
        return None
    table = table.replace({name: codes for name, codes in _CODES.items() if name in table and name != label})
    repeated = [name for name, ours in _NAMES.items() if ours in table]
    return table.drop(columns=[*repeated, "file_id", "x", "unnamed:_0"], errors="ignore").rename(columns=_NAMES)
