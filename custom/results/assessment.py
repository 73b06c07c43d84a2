"""A study's row of `measurements.csv`, from its masks, what is known of the person, and its reader's choices."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from custom.data.digests import digest
from custom.data.outlines import given_of
from custom.heart.measures import MAIN
from custom.heart.study import Findings, examine
from custom.results.outlined import Outlined
from custom.results.review import Review

_SIGNED = (*MAIN, "ed_frame", "es_frame", "bsa_m2")


class Assessment(NamedTuple):
    findings: Findings
    row: dict[str, Any]
    content: str  # a digest of the masks, the choices and the main values, which is what a reader signs


def assess(scans: Sequence[Outlined], person: Mapping[str, Any], review: Review) -> Assessment:
    """Measure a study. `person` has the cohort's facts, which the `review` may overrule."""
    views, given = [scan.as_view() for scan in scans], review.overrule(given_of(person))
    findings = examine(views, given)
    facts = {"patient": person["subject"], **person, **review.applied_to(person)["covariates"]}
    masks = sorted((scan.stem, scan.content) for scan in scans)
    values = [f"{findings.row[name]:.2f}" for name in _SIGNED]
    content = digest([masks, values, sorted(given.confirmed), review.chosen("body").get("sex")])
    if (signed := review.columns(content))["review"] == "rejected":
        findings = examine(views, replace(given, rejected=True))

    row = {name: facts.get(name) for name in ("subject", "patient", "study_date", "age", "sex", "scanner")}
    doubts = [doubt for scan in scans if scan.view == findings.view.kind for doubt in scan.uncertainty]
    row |= findings.row | {"uncertainty": float(np.mean(doubts)), "edited": any(scan.edited for scan in scans)}
    frames = findings.view.frames or range(findings.view.masks.shape[3])
    row["corrected_frames"] = " ".join(str(frames[i] + 1) for i in findings.view.corrected if frames[i] == frames[i])
    row["confirmed"] = " ".join(name for name in findings.reasons if name in given.confirmed)
    return Assessment(findings, row | signed, content)
