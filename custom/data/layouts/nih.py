"""The table of NIH's ChestX-ray14, Data_Entry_2017.csv."""

import pandas as pd

from custom.data.tables.text import column_name

_NAMES = {"image_index": "subject", "patient_age": "age", "patient_gender": "sex", "patient_sex": "sex"}
_NAMES |= {"view_position": "view"}


def adapt_nih(table: pd.DataFrame, label: str | None, labelled: bool) -> pd.DataFrame | None:
    """The label is normal or abnormal, unless `label` names a finding."""
    if not {"image_index", "finding_labels"} <= set(table):
        return None
    texts = table["finding_labels"]
    findings = texts.map(lambda text: sorted(column_name(name) for name in text.split("|")))
    table = table.rename(columns={theirs: ours for theirs, ours in _NAMES.items() if ours not in table})
    table = table.drop(columns="finding_labels")
    if (tests := table.attrs["path"].with_name("test_list.txt")).is_file():
        table["_official"] = table["subject"].isin(tests.read_text().split()).map({True: "test", False: "train"})
    if label == "finding_labels":
        table[label] = texts.map(lambda text: "|".join(sorted(text.split("|"))))
        table["_note"] = "it has several findings, and is a class of its own: " + table[label]
    elif label and label not in table and any(label in found for found in findings):
        table[label] = ["yes" if label in found else "no" for found in findings]
        return table
    elif "label" not in table:
        table["label"] = ["normal" if one == ["no_finding"] else "abnormal" if any(one) else "" for one in findings]
        choice = "; to learn one, name it as in --columns \"{'label': 'Effusion'}\""
        table["_note"] = "it has several findings, " + texts + ", and counts as abnormal" + choice
    if "_note" in table:
        table["_note"] = table["_note"].where(findings.map(len) > 1, "")
    return table
