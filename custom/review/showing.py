"""The JSON that the review page gets: the work list, and the state of one study."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from custom.data.outlines import given_of
from custom.files import read_csv
from custom.heart.measures import MAIN, MEASURES, normal_ranges
from custom.heart.reasons import FINAL, FLAGS, REASONS
from custom.heart.structures import OF_VIEW
from custom.results.outlined import Outlined
from custom.review.pictures import heart_box, orientation, slice_lines
from custom.review.study import OpenStudy

_CROPPED = "These results lack the scan, so at most the part around the heart is shown. Run segment to get it."
_TEXTS = ("subject", "patient", "study_date", "flags", "review", "reader")


def listed(row: Mapping[str, Any]) -> dict[str, Any]:
    """A study's line in the work list, from its row of `measurements.csv`."""
    line: dict[str, Any] = {name: value if isinstance(value := row.get(name), str) else "" for name in _TEXTS}
    line |= {name: row.get(name) for name in ("lv_edv_ml", "lv_ef", "rv_ef", "uncertainty", "edited")}
    doubts = set(line["flags"].split()) - set(str(row.get("confirmed")).split()) - {"rejected"}
    expected = line["review"] == "rejected" or "no_stack" in str(row.get("gaps"))  # blanks that are no doubt
    blanks = 0 if expected else sum(pd.isna(row[name]) for name in MAIN)
    return line | {"review": line["review"] or "open", "blanks": blanks, "doubts": len(doubts)}


def work_list(folder: Path) -> dict[str, dict[str, Any]]:
    """By subject. One that could not be measured has its `error`."""
    lines = {row["subject"]: listed(row) for row in read_csv(folder / "measurements.csv").to_dict("records")}
    for subject, error in read_csv(folder / "errors.csv").to_numpy() if (folder / "errors.csv").is_file() else ():
        lines.setdefault(subject, listed({"subject": subject} | dict.fromkeys(MAIN, np.nan)) | {"error": error})
    return lines


def by_doubt(line: Mapping[str, Any]) -> tuple[Any, ...]:
    """Open studies come first: those with blank values, those with flags, and then by the model's own doubt."""
    uncertainty = np.nan_to_num(line["uncertainty"] or 0)
    return line["review"] != "open", -line["blanks"], -line["doubts"], -uncertainty, line["subject"]


def state(study: OpenStudy) -> dict[str, Any]:
    """All that the page shows of a study, except its pictures and outlines."""
    (row, reasons, curves), review = study.numbers(), study.review
    person, main = review.applied_to(study.person), study.scans[row["scan"]]
    facts, frames = person["covariates"], {phase: row[f"{phase.lower()}_frame"] for phase in ("ED", "ES")}
    ranges = normal_ranges(facts.get("sex"), facts.get("age"))
    why = {measure: name for name, measures in reasons.items() for measure in measures}
    return {
        "subject": person["subject"],
        "version": study.version,
        "synthetic": bool(person.get("synthetic")),
        "line": listed(row),
        "body": {name: facts.get(name) for name in ("height", "weight", "sex")},
        "main": main.stem,
        "scans": [_scan(study, scan, main) for scan in study.scans.values() if not scan.repeats(main)],
        "phases": {phase: int(frame) - 1 for phase, frame in frames.items() if main.length > 1 and pd.notna(frame)},
        "chosen": list(review.chosen("phases")),
        "curves": curves,
        "values": {
            name: {"title": measure.title, "unit": measure.unit}
            | {"value": row.get(name), "range": ranges.get(name)}
            | {"indexed": row.get(f"{name}_m2"), "why": REASONS[why[name]].text if name in why else ""}
            for name, measure in MEASURES.items()
        },
        "flags": [
            {"name": name, "text": FLAGS[name].text, "blanks": len(blanks), "final": name in FINAL}
            | {"confirmed": name in review.chosen("confirmed")}
            for name, blanks in reasons.items()
            if name in FLAGS
        ],
        "notes": [
            *person.get("notes", []),
            *given_of(person).notes,
            *[_CROPPED] * (not study.pictures[main.stem].whole),
        ],
        "undo": review.steps[-1].what if review.steps else None,
        "conclusion": review.conclusion,
        "signed": {name: row[name] for name in ("review", "reader", "review_time")},
        "lapsed": review.sign_off.model_dump(include={"state", "reader"}) if review.sign_off else None,
    }


def _scan(study: OpenStudy, scan: Outlined, main: Outlined) -> dict[str, Any]:
    view, draft = scan.as_view(), study.drafts[scan.stem]
    still = draft.as_view() if draft.voxels[..., 0].any() else view  # so that the picture does not move with an edit
    slices = range(view.masks.shape[2])
    return orientation(still) | {
        "stem": scan.stem,
        "title": " ".join(filter(None, [scan.view, scan.phase])) or scan.stem,
        "shape": view.masks.shape,
        "box": heart_box(still),
        "order": list(slices[::-1] if still.apex_first([0]) else slices),
        "structures": OF_VIEW.get(scan.view or "sax"),
        "seconds": scan.image.frame_seconds,
        "corrected": scan.corrected,
        "lines": slice_lines(view, main.as_view()),
    }
