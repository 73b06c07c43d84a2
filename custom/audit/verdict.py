"""The audit's measurements, put into words."""

import math
from collections.abc import Mapping
from typing import Any

from custom.data.variables import MISSING_VIEWS

ENOUGH = 10  # patients in each class
TOGETHER = "all together"  # the confounders
CLEAN = "no shortcut found"
# A variable offers a shortcut if it predicts the label at least this well, and chance explains that this rarely.
_OFFER_AUROC, _OFFER_P = 0.6, 0.01
_USE_P = 0.05
# If it only leans towards a class, or is undecided, it takes firmer evidence that the model follows it.
LEANING_P, _FOLLOW_P = 0.1, 0.03
_HINT_P = 0.1  # an undecided column that offers a shortcut passes only without a hint of that
_NAMED = 8

Row = Mapping[str, Any]


def offers_shortcut(row: Row) -> bool:
    return row["p_alone"] < _OFFER_P and row["auroc_alone"] >= _OFFER_AUROC


def judge(found: Mapping[str, Any], metrics: Mapping[str, Any]) -> dict[str, Any]:
    """The `verdict`, a `summary` of its grounds, the variables `flagged` and `to_decide`, and `findings` in words."""
    low, high = metrics["intervals"]["auroc"]
    score = f"AUROC {metrics['auroc']:.2f}, 95% interval {low:.2f} to {high:.2f}"
    rarest, fewest = min(found["patients"].items(), key=lambda item: item[1])
    probes = [row for row in metrics.get("probes", ()) if row["embedding"] == "disease" and row["within_class"]]
    carried = list(dict.fromkeys(row["target"] for row in probes if row.get("p_adjusted", 1) < _USE_P))

    offers = [r for r in found["shortcuts"] if offers_shortcut(r) or (_followed(r) and r["p_unadjusted"] < LEANING_P)]
    offers = [row for row in offers if row["variable"] != TOGETHER] or offers
    flagged = [row["variable"] for row in offers]
    findings = [_finding(row, _signs_of_use(row, carried)) for row in offers]
    used = [row["variable"] for row in offers if _signs_of_use(row, carried) and row["auroc_alone"] >= _OFFER_AUROC]
    if idle := [name for name in carried if name not in flagged]:
        findings.append(
            f"Within a class, the disease embedding still gives away {_listed(idle)}. That was not found to predict "
            "the label here, but in another cohort it might."
        )
    if idle := [row["variable"] for row in found["shortcuts"] if _followed(row) and row["variable"] not in flagged]:
        findings.append(f"Within a class, the probabilities differ by {_listed(idle)}: one threshold may not suit all.")
    to_decide, remarks = _undecided(found["undecided"])

    checked = [row["variable"] for row in found["shortcuts"] + found["undecided"] if row["variable"] != TOGETHER]
    if low > 0.5 and used:
        verdict, summary = "shortcut likely", f"The score ({score}) may come from {_listed(used)}, not the disease."
    elif low > 0.5 and flagged:
        verdict = "shortcut possible"
        summary = f"The label goes with {_listed(flagged)}, so read the score ({score}) with care."
    elif low > 0.5 and to_decide:
        verdict = "shortcut possible"
        summary = (
            f"The score ({score}) may come from {_listed(to_decide)}. Name each in --confounders, or in --diagnostic "
            "if it is part of the diagnosis."
        )
    elif fewest < ENOUGH:
        verdict = "too few cases to tell"
        summary = f"The class “{rarest}” has {fewest} patients here, and the audit needs {ENOUGH} in each class."
    elif not low > 0.5:
        verdict, summary = "not shown to beat chance", f"Guessing could do as well ({score})."
    elif not checked:
        verdict = "not checked for shortcuts"
        summary = f"The model beats chance ({score}), but neither the table nor the files give a variable that varies."
    else:
        verdict = CLEAN
        summary = (
            f"The model beats chance ({score}), and the audit found no shortcut through {_listed(checked, 'or')}. "
            "It checked no other variable."
        )
    words = {"verdict": verdict, "summary": summary, "findings": findings + remarks}
    return words | {"flagged": flagged, "to_decide": to_decide}


def _followed(row: Row) -> bool:
    return row.get("p_outputs", 1) < _FOLLOW_P


def _undecided(rows: list[Row]) -> tuple[list[str], list[str]]:
    """The undecided columns that stand in the way of a pass, and what to say of those and of the harmless ones."""
    offers = [row for row in rows if offers_shortcut(row)]
    # So few subjects differ in class and not in such a column that following it could not be seen.
    inseparable = [
        row["variable"] for row in offers if row["contrasts"] < ENOUGH or not row["within_interval"][0] > 0.5
    ]
    followed = [r["variable"] for r in rows if _followed(r) or (offers_shortcut(r) and r.get("p_outputs", 1) < _HINT_P)]
    sentences = {
        "Within a class, the model's probabilities follow {}, which may be a confounder or part of the diagnosis.": (
            followed
        ),
        "The label can be predicted from {}, and this cohort cannot show that the model reads anything else.": (
            [name for name in inseparable if name not in followed]
        ),
        "The label can be predicted from {}, but no sign was found that the model uses that.": (
            [row["variable"] for row in offers if row["variable"] not in followed + inseparable]
        ),
    }
    remarks = [sentence.format(_listed(names)) for sentence, names in sentences.items() if names]
    return list(dict.fromkeys(followed + inseparable)), remarks


def _signs_of_use(row: Row, carried: list[str]) -> list[str]:
    signs = {
        "within a class, the model's probabilities follow it": row.get("p_outputs", 1) < _USE_P,
        "the disease embedding carries it": row["variable"] in carried,
        "among subjects alike in it, the model is not shown to beat chance": (
            not row.get("within_interval", [1])[0] > 0.5
        ),
    }
    return [sign for sign, seen in signs.items() if seen]


def _finding(row: Row, signs: list[str]) -> str:
    name, within = _listed([row["variable"]]), row.get("auroc_within")
    text = f"Without any scan, the label can be predicted from {name} (AUROC {row['auroc_alone']:.2f})."
    if within is None:
        return text
    if math.isnan(within):
        return f"{text} No subjects of different classes are alike in it, so this cohort cannot tell it from disease."
    use = f"Signs that the model uses it: {'; '.join(signs)}." if signs else "No sign was found that the model uses it."
    return f"{text} {use} Among subjects alike in it, the model's AUROC is {within:.2f}."


def _listed(names: list[str], word: str = "and") -> str:
    spelt = {MISSING_VIEWS: "the pattern of missing views", TOGETHER: "the covariates together", "view": "the view"}
    names = names if len(names) <= _NAMED else [*names[: _NAMED - 1], f"{len(names) - _NAMED + 1} more"]
    *others, last = (spelt.get(name, name) for name in names)
    return f"{', '.join(others)} {word} {last}" if others else last
