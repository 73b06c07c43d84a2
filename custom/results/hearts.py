"""One subject's measurements, kept in its folder as `heart.json`, from which the cohort's tables and its page come."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from custom.data.body import body_of
from custom.data.dicom.pixels import slices_in, source_of
from custom.data.image import Image
from custom.data.outlines import as_view, given_of, slices_last
from custom.data.subject import Source, Subject, files_of, is_dicom
from custom.data.volumes import is_volume
from custom.files import write_json
from custom.heart.cycle import Clock
from custom.heart.shapes import volume_curves
from custom.heart.study import Findings, examine
from custom.heart.view import View
from custom.heart.wall import SEGMENTS

RECORD = "heart.json"
Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Outlined:
    """A scan's mask."""

    stem: str
    view: str | None
    phase: str | None
    image: Image
    voxels: np.ndarray  # (X, Y, Z, T) in the file's order
    uncertainty: Sequence[float] = ()  # of each frame
    scanned: str = ""  # the `fingerprint` of the image,
    drawn: str = ""  # and that of the model's mask
    frames: Sequence[int] = ()  # which of the cine's frames a true mask outlines, if not all
    source: Any = None  # kept only for a DICOM export, since paths may name the patient

    @property
    def masks(self) -> np.ndarray:
        return slices_last(self.voxels, self.image)

    @property
    def edited(self) -> bool:
        return bool(self.drawn) and fingerprint(self.voxels) != self.drawn

    def as_view(self) -> View:
        facts = {"name": self.stem, "phase": self.phase, "frames": tuple(self.frames), "edited": self.edited}
        return as_view(self.voxels, self.image, self.view, **facts)

    def as_json(self) -> dict[str, Any]:
        kept = ("stem", "view", "phase", "uncertainty", "scanned", "drawn", "source")
        grid = ("affine", "frame_seconds", "beat_seconds", "placed", "stored_affine")
        facts = {name: getattr(self, name) for name in kept} | {"shape": self.voxels.shape}
        return facts | {
            "grid": {name: getattr(self.image, name) for name in grid},
            "measured": fingerprint(self.voxels),
        }

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Outlined":
        """With an empty image and mask."""
        empty = np.broadcast_to(np.uint8(0), entry["shape"])
        grid: Any = {
            name: np.array(value) if isinstance(value, list) else value for name, value in entry["grid"].items()
        }
        facts = {name: value for name, value in entry.items() if name not in ("shape", "grid", "measured")}
        return cls(**facts, image=Image(empty, **grid, name=f"the scan {entry['stem']}"), voxels=empty)


def fingerprint(voxels: np.ndarray) -> str:
    return hashlib.sha256(np.asfortranarray(voxels).T.data).hexdigest()[:16]


def dicom_source(source: Source) -> Any:
    """The DICOM image of each slice and frame of a scan that has been read, or None if it is no DICOM."""
    if is_dicom(source):
        return source
    return None if is_volume(source) else source_of(slices_in(Path(files_of(source)[0])))


def person_of(subject: Subject) -> dict[str, Any]:
    """What measuring and the page use of a subject, and no more."""
    body = body_of(subject.get("covariates", {}))
    facts = {name: value for name in ("height", "weight", "age", "sex") if (value := getattr(body, name)) is not None}
    facts = {"height": None, "weight": None} | facts
    kept = {"subject": subject["subject"], "phases": subject.get("phases", {}), "synthetic": subject.get("synthetic")}
    return kept | {"covariates": facts, "notes": subject.get("notes", [])}


def write_record(own: Path, person: Mapping[str, Any], scans: Sequence[Outlined], scored: Mapping[str, Rows]) -> None:
    """Measure the `scans`, export them if they have a `source`, and save the record last, with the `scored` tables."""
    name = {"subject": person["subject"]}
    found = examine_scans(scans, person)
    doubts = [doubt for scan in scans if scan.view == found.view.kind for doubt in scan.uncertainty]
    row = name | found.row | {"uncertainty": float(np.mean(doubts)), "edited": any(scan.edited for scan in scans)}
    void = "no_heart" in found.reasons
    tables = {
        "measurements": [row],
        "volumes": [name | own for scan in scans for own in _curve_rows(scan, void and scan.view == found.view.kind)],
        "segments": [
            name | {"segment": number, "name": text, "ed_mm": ed, "es_mm": es, "thickening_pct": 100 * (es / ed - 1)}
            for number, (text, (ed, es)) in enumerate(zip(SEGMENTS, found.segments, strict=True), start=1)
        ],
    }
    if exported := [scan for scan in scans if scan.source]:
        from custom.results.dicom import export_dicom  # highdicom is slow to load, and seldom needed

        export_dicom(own / "dicom", exported, row, tables["segments"])
    entries = [scan.as_json() for scan in scans]
    write_json(
        own / RECORD, {"person": person, "scans": entries, "reasons": found.reasons, "tables": tables | {**scored}}
    )


def examine_scans(scans: Sequence[Outlined], person: Mapping[str, Any]) -> Findings:
    return examine([scan.as_view() for scan in scans], given_of(person))


def _curve_rows(scan: Outlined, void: bool) -> Rows:
    """A row for each frame: millilitres, or square centimetres for a single slice. `void` leaves them blank."""
    flat, spacing = scan.masks.shape[2] == 1, slices_last(scan.image.spacing, scan.image)
    curves = volume_curves(scan.masks, (*spacing[:2], 10) if flat else spacing.tolist())
    step = Clock.believed(scan.image.frame_seconds, None, len(scan.uncertainty)).step or np.nan
    return [
        {"scan": scan.stem, "view": scan.view, "frame": frame + 1, "time_ms": 1000 * step * frame, "phase": scan.phase}
        | {"unit": "cm2" if flat else "ml", "uncertainty": doubt}
        | {name: np.nan if void else curve[frame] for name, curve in curves.items()}
        for frame, doubt in enumerate(scan.uncertainty)
    ]
