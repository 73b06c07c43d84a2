"""A page for each patient: values, curves, bull's-eyes and the outlined cine. It opens offline, and prints."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from custom import __version__
from custom.data.digests import digest
from custom.data.names import safe_name
from custom.files import is_ours, read_json, read_npz, write_text
from custom.heart.direction import apex_first
from custom.heart.measures import MEASURES, SOURCE, normal_ranges
from custom.heart.reasons import FLAGS, REASONS
from custom.heart.shapes import extreme_frames
from custom.heart.structures import COLOURS, LONG_AXES
from custom.heart.wording import GRADES, sentences, side_of
from custom.reports.diagnosis import diagnosis_of
from custom.reports.drawings import CHART, Drawing, bulls_eye, chart, film_strip
from custom.reports.earlier import Study, history, studies_by_subject
from custom.reports.long_axes import long_axis_charts
from custom.reports.page import TEMPLATES, Page
from custom.results.hearts import PAGE
from custom.results.mask_files import RECORD
from custom.results.outlined import Outlined

_OF_STACK = {"lv": "Left ventricle", "rv": "Right ventricle", "myocardium": "LV myocardium"}
_OF_LONG_AXES = {"lv": "Ventricles", "rv": "Ventricles", "la": "Atria", "ra": "Atria"}
_TABLES = {
    title: {
        name: (measure.title if measure.of_long_axes else measure.words, measure.unit)
        for name, measure in MEASURES.items()
        if (_OF_LONG_AXES if measure.of_long_axes else _OF_STACK)[measure.structure] == title
        and name != "heart_rate_bpm"  # which stands in the page's head
    }
    for title in (*_OF_STACK.values(), *_OF_LONG_AXES.values())
}
_EYES = {
    "ed_mm": ("Thickness at end-diastole", "mm", 25),
    "es_mm": ("Thickness at end-systole", "mm", 25),
    "thickening_pct": ("Thickening", "%", 90),
}
_KEPT = " The reader has drawn or confirmed this."
MAX_SLICES, MAX_FRAMES = 30, 60


def patient_pages(page: Page) -> None:
    """Draw the pages that are missing, or whose patient's other studies have changed. Measuring deletes a page."""
    for subject, studies in studies_by_subject(page.folder).items():
        folder = page.folder / safe_name(subject)
        if (folder / RECORD).is_file() and not (is_ours(folder / PAGE) and _is_of(folder / PAGE, studies)):
            write_page(folder, studies)


def write_page(folder: Path, studies: Sequence[Study] | None = None) -> None:
    """Draw the page of a subject's `folder`. Its patient's `studies` are by default those in the cohort's table."""
    content = _content(folder)
    if studies is None:
        studies = studies_by_subject(folder.parent).get(content["row"]["subject"], [])
    content |= {"history": history(content["row"], studies), "stamp": _stamp(studies)}
    write_text(folder / PAGE, TEMPLATES.get_template("patient.html").render(content))


def _stamp(studies: Sequence[Study]) -> str:
    return f"studies-{digest(list(studies))}"


def _is_of(file: Path, studies: Sequence[Study]) -> bool:
    with file.open("rb") as page:
        return _stamp(studies).encode() in page.read(200)


def _content(folder: Path) -> dict[str, Any]:
    record = read_json(folder / RECORD)
    person, tables, reasons = record["person"], record["tables"], record["reasons"]
    (row,) = tables["measurements"]
    scans = sorted(map(Outlined.from_json, record["scans"]), key=lambda scan: scan.stem != row["scan"])
    best, confirmed = scans[0], row.get("confirmed", "").split()
    # Without a stack its tables are not shown, and a heart rate that is absent gets no dash to explain.
    reasons = {name: values for name, values in reasons.items() if name != "no_stack" and values != ["heart_rate_bpm"]}
    numbers = {value: number for number, values in enumerate(filter(None, reasons.values()), 1) for value in values}
    ranges = normal_ranges(person["covariates"].get("sex"), person["covariates"].get("age"))
    frames = {phase: row[f"{phase.lower()}_frame"] for phase in ("ED", "ES")}
    marks = {phase: int(frame) - 1 for phase, frame in frames.items() if frame and not best.phase}
    shown = [scan for scan in scans if not scan.repeats(best)]
    films = [
        film | {"id": number, "long": scan.view in LONG_AXES}
        for number, scan in enumerate(shown, 1)
        if (film := _film(folder, scan, marks if scan is best else {}))
    ]
    return {
        "person": person,
        "row": row,
        "best": best,
        "slices": best.masks.shape[2],
        "chosen": ("found", f"{''.join(person['phases'])} stated", "stated")[len(person["phases"])],
        "tables": _TABLES,
        "measures": MEASURES,
        "colours": COLOURS,
        "side_of": side_of,
        "ranges": ranges,
        "source": f"{SOURCE} {GRADES}",
        "sentences": sentences(row, ranges),
        "diagnosis": diagnosis_of(folder, record, ranges),
        "numbers": numbers,
        "flags": [FLAGS[name].text + _KEPT * (name in confirmed) for name in reasons if name in FLAGS],
        "blanks": [REASONS[name].text for name, values in reasons.items() if values],
        "axes": CHART,
        "chart": _curves([frame for frame in tables["volumes"] if frame["scan"] == best.stem], marks, reasons),
        "eyes": [
            bulls_eye(values, unit, highest) | {"title": title, "unit": unit}
            for column, (title, unit, highest) in _EYES.items()
            if None not in (values := [segment[column] for segment in tables["segments"]])
        ],
        "stack": best.view not in LONG_AXES or "gls_pct" not in row,
        # A record of an earlier release has no such measures.
        "long_axes": "gls_pct" in row and any(scan.view in LONG_AXES for scan in scans),
        "long_charts": long_axis_charts(tables["volumes"], reasons),
        "films": [film for film in films if not film["long"]],
        "long_films": sorted((film for film in films if film["long"]), key=lambda film: film["name"]),
        "version": __version__,
    }


def _curves(frames: list[dict[str, Any]], marks: Mapping[str, int], reasons: Mapping[str, Any]) -> Drawing | None:
    if len(frames) < 3 or "no_heart" in reasons:
        return None
    timed = frames[0]["time_ms"] is not None
    times = [frame["time_ms" if timed else "frame"] for frame in frames]
    curves = {name.upper(): [frame[name] for frame in frames] for name in ("lv", "rv")}
    size = "volume (ml)" if frames[0]["unit"] == "ml" else "area (cm²)"
    labels = {"across": "Time (ms)" if timed else "Frame", "up": f"Outlined {size}"}
    return chart(times, curves, marks) | labels | {"styles": {"LV": ("lv", False), "RV": ("rv", True)}}


def _film(folder: Path, scan: Outlined, marks: Mapping[str, int]) -> Drawing | None:
    """A scan's slices from base to apex, each a strip of its frames, and which of these to show still."""
    if not (folder / f"{scan.stem}_preview.npz").is_file():
        return None
    preview = read_npz(folder / f"{scan.stem}_preview.npz")
    if "cine" not in preview:  # of format 1
        return None
    cine, masks = preview["cine"], preview["cine_mask"]
    width, height, depth, length = cine.shape
    slices = np.unique(np.linspace(0, depth - 1, MAX_SLICES).round().astype(int)).tolist()
    if scan.view in LONG_AXES and length > 1 and masks.any():  # each has a heartbeat of its own
        marks = marks or extreme_frames(masks)
    stills = dict(marks) or {scan.phase or "": 0}
    frames = sorted({*range(0, length, -(-length // MAX_FRAMES)), *stills.values()})
    seconds = length * (scan.image.frame_seconds or 0)
    return {
        "name": scan.stem,
        "width": width,
        "height": height,
        "aspect": width * preview["spacing"][0] / (height * preview["spacing"][1]),
        "frames": len(frames),
        "seconds": seconds if 0.3 < seconds < 3 else 1,
        "stills": [(phase, frame + 1, frames.index(frame)) for phase, frame in stills.items()],
        "strips": [
            film_strip(cine[:, :, z, frames], masks[:, :, z, frames]) | {"slice": z + 1}
            for z in (slices[::-1] if apex_first(masks) else slices)
        ],
    }
