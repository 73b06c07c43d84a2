"""CheXpert's train.csv and valid.csv."""

import re
from pathlib import Path

import pandas as pd

from custom.data.tables.cells import category_key

_FINDINGS = (
    *("no_finding", "enlarged_cardiomediastinum", "cardiomegaly", "lung_opacity", "lung_lesion", "edema"),
    *("consolidation", "pneumonia", "atelectasis", "pneumothorax", "pleural_effusion", "pleural_other"),
    *("fracture", "support_devices"),
)


def adapt_chexpert(table: pd.DataFrame, label: str | None, labelled: bool) -> pd.DataFrame | None:
    """The label is the finding that `label` names, else normal or abnormal. A finding not mentioned is absent."""
    if not {"path", "frontal/lateral"} <= set(table):
        return None
    paths = table["path"].str.replace("\\", "/")
    tails = paths.map(lambda path: re.sub(r".*/(?=patient\d+/)|\.\w+$", "", path))
    ours = {"subject": tails.str.replace("/", "_"), "patient": tails.str.split("/").str[0]}
    ours["image"] = _located(paths, table.attrs["path"].parent)
    ours["_left_out"] = table["frontal/lateral"].map(lambda side: "the film is lateral" * (side.lower() == "lateral"))
    known = table.assign(**{name: cells for name, cells in ours.items() if name not in table})
    known = known.drop(columns=["path", "frontal/lateral", *_FINDINGS], errors="ignore").rename(
        columns={"ap/pa": "view"}
    )
    finding = label or "no_finding"
    if finding in _FINDINGS and finding in table and (label or "label" not in table):
        codes = table[finding].map(category_key).replace("", "0")
        if finding == "no_finding":  # it is also blank where the only findings are uncertain
            diseases = table[[name for name in _FINDINGS[1:-1] if name in table]].map(category_key)
            codes = codes.mask((codes != "1") & (diseases == "-1").any(axis=1) & (diseases != "1").all(axis=1), "-1")
        classes = {"1": "normal", "0": "abnormal"} if finding == "no_finding" else {"1": "1", "0": "0"}
        if label or (codes == "1").any():
            known[label or "label"] = codes.replace(classes | {"-1": ""})
        if labelled:
            known.loc[codes == "-1", "_left_out"] = "its finding is uncertain (-1), which is no class"
    return known


def _located(paths: pd.Series, folder: Path) -> pd.Series:
    """The paths begin with the name of the download's folder, which the table lies in."""
    inner = paths.str.partition("/")[2]
    return paths if (folder / paths.iloc[0].partition("/")[0]).is_dir() or paths.iloc[0][:1] == "/" else inner
