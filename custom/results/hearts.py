"""One subject's measurements, kept in its folder as `heart.json`, from which the cohort's tables and its page come."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from custom.data.body import body_of
from custom.data.meanings import meaning_of
from custom.data.outlines import slices_last
from custom.data.subject import Subject
from custom.files import discard, write_json
from custom.heart.cycle import Clock
from custom.heart.shapes import volume_curves
from custom.heart.structures import LONG_AXES, STRUCTURES
from custom.heart.study import Findings
from custom.heart.wall import SEGMENTS
from custom.results.assessment import assess
from custom.results.mask_files import RECORD, stamp_of, unexported, write_accepted, write_phases
from custom.results.outlined import Outlined
from custom.results.review import Review

PAGE = "report.html"
Rows = list[dict[str, Any]]


def person_of(subject: Subject) -> dict[str, Any]:
    """The facts about a subject that measuring and the page need. No others are stored in the results."""
    body = body_of(subject.get("covariates", {}))
    facts = {name: value for name in ("height", "weight", "age", "sex") if (value := getattr(body, name)) is not None}
    facts = {"height": None, "weight": None} | facts
    kept = {"subject": subject["subject"], "phases": subject.get("phases", {}), "synthetic": subject.get("synthetic")}
    study = {"patient": subject["patient"], "study_date": subject.get("date"), "scanner": _scanner(subject)}
    return kept | study | {"covariates": facts, "notes": subject.get("notes", [])}


def _scanner(subject: Subject) -> str | None:
    """The scanner in words, such as GE Signa HDxt 1.5 T."""
    named = {meaning_of(name): value for name, value in subject.get("covariates", {}).items() if value is not None}
    words = [named.get(meaning) for meaning in ("vendor", "scanner", "field strength")]
    words[2] = f"{words[2]:g} T" if isinstance(words[2], float) else words[2]
    return " ".join(str(word) for word in words if word) or None


def write_record(
    folder: Path,
    person: Mapping[str, Any],
    scans: Sequence[Outlined],
    scored: Mapping[str, Rows],
    stamp: str | None = None,
    first_content: str | None = None,
    export: bool = True,
) -> None:
    """Measure the `scans`, export them if they have a `source`, and save the record last, with the `scored` tables.

    `stamp` is that of the corrections in `scans`, and `first_content` the study's content when it was last predicted.
    Without `export`, the slow DICOM export is left to the next measuring, and its report is withdrawn till then.
    """
    name, stamp = {"subject": person["subject"]}, stamp_of(folder) if stamp is None else stamp
    found, row, content = assess(scans, person, review := Review.read(folder))
    tables = {
        "measurements": [row],
        "volumes": [name | frame for scan in scans for frame in _curve_rows(scan, found)],
        "segments": [
            name | {"segment": number, "name": text, "ed_mm": ed, "es_mm": es, "thickening_pct": 100 * (es / ed - 1)}
            for number, (text, (ed, es)) in enumerate(zip(SEGMENTS, found.segments, strict=True), start=1)
        ],
    }
    if (exported := [scan for scan in scans if scan.source]) and not export:
        discard(folder / "dicom" / "measurements.dcm")
        stamp = unexported(stamp)
    elif exported:
        from custom.results.dicom import export_dicom  # highdicom is slow to load, and seldom needed

        signed = (row["reader"], row["conclusion"]) if row["review"] == "accepted" else ()
        export_dicom(folder / "dicom", exported, row, tables["segments"], *signed)
    discard(folder / PAGE)  # the report draws those that are missing
    write_phases(folder, next(scan for scan in scans if scan.stem == found.view.name), found.phases)
    write_accepted(folder, _signed_frames(scans, found) if row["review"] == "accepted" else [])
    record = {"person": review.applied_to(person), "listed": person, "scans": [scan.as_json() for scan in scans]}
    record |= {"stamp": stamp, "content": content, "first_content": first_content or content}
    write_json(folder / RECORD, record | {"reasons": found.reasons, "tables": tables | {**scored}})


def _signed_frames(scans: Sequence[Outlined], found: Findings) -> list[tuple[Outlined, list[int]]]:
    """The frames that a reader has answered for: those that were measured, and those that they corrected."""
    signed = [(scan, list(scan.corrected)) for scan in scans]
    for scan, frames in signed:
        if scan.phase and found.view.phase and scan.view == found.view.kind:
            frames += [0]
        elif scan.stem == found.view.name:
            frames += found.phases.values()
    return [(scan, frames) for scan, frames in signed if frames]


def _curve_rows(scan: Outlined, found: Findings) -> Rows:
    """A row for each frame: millilitres, or square centimetres for a single slice; blank if there is no heart.

    A long axis adds its atria, and its strain if it has passed its checks.
    """
    void = "no_heart" in found.reasons and scan.view == found.view.kind
    flat, spacing = scan.masks.shape[2] == 1, slices_last(scan.image.spacing, scan.image)
    curves = volume_curves(scan.masks, (*spacing[:2], 10) if flat else spacing.tolist())
    outlines = np.full(scan.length, "model", object)
    if scan.corrected and found.phases and scan.stem == found.view.name and not (flat or scan.phase):
        followed = found.curves
        outlines[~np.isclose(list(followed.values()), list(curves.values())).all(0)] = "scaled"
        curves = followed
    outlines[list(scan.corrected)] = "reader"
    if flat and scan.view in LONG_AXES:
        pixel_cm2, trace = spacing[0] * spacing[1] / 100, found.traces.get(scan.view)
        curves |= {name: (scan.masks == STRUCTURES[name]).sum((0, 1, 2)) * pixel_cm2 for name in ("la", "ra")}
        traced = trace and trace.view.name == scan.stem and not trace.view.frames
        curves["strain_pct"] = trace.strain if trace and traced else np.full(scan.masks.shape[3], np.nan)
    step = Clock.believed(scan.image.frame_seconds, None, len(scan.uncertainty)).step or np.nan
    return [
        {"scan": scan.stem, "view": scan.view, "frame": frame + 1, "time_ms": 1000 * step * frame, "phase": scan.phase}
        | {"unit": "cm2" if flat else "ml", "uncertainty": doubt, "outline": outlines[frame]}
        | {name: np.nan if void else curve[frame] for name, curve in curves.items()}
        for frame, doubt in enumerate(scan.uncertainty)
    ]
