"""The audit's measurements, put into words."""

import math
from collections.abc import Mapping
from typing import Any

ENOUGH = 10  # patients in each class
MISSING_VIEWS, TOGETHER = "missing views", "all together"
CLEAN = "no shortcut found"
# A variable offers a shortcut if it predicts the label at least this well, and chance explains that this rarely.
_OFFER_AUROC, _OFFER_P = 0.6, 0.01
_USE_P = 0.05


def judge(found: Mapping[str, Any], metrics: Mapping[str, Any]) -> dict[str, Any]:
    """The `verdict`, a `summary` of its grounds, the `flagged` variables, and `findings` in sentences."""
    low, high = metrics["intervals"]["auroc"]
    score = f"AUROC {metrics['auroc']:.2f}, 95% interval {low:.2f} to {high:.2f}"
    rarest, fewest = min(found["patients"].items(), key=lambda item: item[1])
    probes = [row for row in metrics.get("probes", ()) if row["embedding"] == "disease" and row["within_class"]]
    carried = list(dict.fromkeys(row["target"] for row in probes if row.get("p_adjusted", 1) < _USE_P))

    offers = [row for row in found["shortcuts"] if row["p_alone"] < _OFFER_P and row["auroc_alone"] >= _OFFER_AUROC]
    offers = [row for row in offers if row["variable"] != TOGETHER] or offers
    flagged = [row["variable"] for row in offers]
    signs = {row["variable"]: _signs_of_use(row, carried) for row in offers}
    findings = [_finding(row, signs[row["variable"]]) for row in offers]
    if idle := [name for name in carried if name not in flagged]:
        findings.append(
            f"Within a class, the disease embedding still gives away {_listed(idle)}. That was not found to predict "
            "the label here, but in another cohort it might."
        )
    followed = [row["variable"] for row in found["shortcuts"] if row.get("p_outputs", 1) < _USE_P]
    if idle := [name for name in followed if name not in flagged]:
        findings.append(f"Within a class, the probabilities differ by {_listed(idle)}: one threshold may not suit all.")

    checked = [row["variable"] for row in found["shortcuts"] if row["variable"] != TOGETHER]
    if low > 0.5 and (used := [name for name in flagged if signs[name]]):
        verdict, summary = "shortcut likely", f"The score ({score}) may come from {_listed(used)}, not the disease."
    elif low > 0.5 and flagged:
        verdict = "shortcut possible"
        summary = f"The label can be told from {_listed(flagged)}, so read the score ({score}) with care."
    elif fewest < ENOUGH:
        verdict = "too few cases to tell"
        summary = f"The class “{rarest}” has {fewest} patients here, and the audit needs {ENOUGH} in each class."
    elif not low > 0.5:
        verdict, summary = "not shown to beat chance", f"Guessing could do as well ({score})."
    elif not checked:
        verdict = "not checked for shortcuts"
        summary = f"The model beats chance ({score}), but the cohort gives no site, vendor, sex or age that varies."
    else:
        verdict = CLEAN
        summary = (
            f"The model beats chance ({score}), and the audit found no shortcut through {_listed(checked, 'or')}. "
            "It checked no other variable."
        )
    return {"verdict": verdict, "summary": summary, "flagged": flagged, "findings": findings}


def _signs_of_use(row: Mapping[str, Any], carried: list[str]) -> list[str]:
    signs = {
        "within a class, the model's probabilities follow it": row.get("p_outputs", 1) < _USE_P,
        "the disease embedding carries it": row["variable"] in carried,
        "among subjects alike in it, the model is not shown to beat chance": (
            not row.get("within_interval", [1])[0] > 0.5
        ),
    }
    return [sign for sign, seen in signs.items() if seen]


def _finding(row: Mapping[str, Any], signs: list[str]) -> str:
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
    *others, last = (spelt.get(name, name) for name in names)
    return f"{', '.join(others)} {word} {last}" if others else last
