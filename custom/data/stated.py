"""What a scan's JSON sidecar adds to its header, and what is done where the two disagree."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from custom.data.dicom.timing import stated_beat
from custom.data.formats import Stored, open_volume
from custom.data.names import PICTURE_SUFFIXES, VOLUME_SUFFIXES, suffix_of
from custom.data.sidecars import Sidecars, entities
from custom.data.subject import Scan, Subject, add_error, add_note, files_of, is_dicom
from custom.data.voxels import amend_header, is_lost
from custom.errors import InputError

_ROUNDING = 0.02
_LONGEST_TR = 30  # seconds; a header with more holds milliseconds
_OF_A_STACK = ("SpacingBetweenSlices", "PixelSpacing", "HeartRate", "NominalInterval")


def obey_sidecars(subject: Subject, sidecars: Sidecars, voxel_size: list[float] | None) -> None:
    """Add the repetition time, voxel sizes and heart rate in a subject's sidecars. `voxel_size` is the user's word."""
    for scan in subject["scans"]:
        if is_dicom(scan["source"]) or suffix_of(file := Path(files_of(scan["source"])[0])) in PICTURE_SUFFIXES:
            continue
        try:
            facts = sidecars.of(file)
        except InputError as error:
            add_note(subject, f"a sidecar is not used: {error}".removesuffix("."))
            continue
        if scan is subject["scans"][0] and "tr" not in subject and (tr := _number(facts, "RepetitionTime")):
            subject["tr"] = tr
            _check_repetition_time(subject, file, tr)
        # A scan in a named space was resampled, and its sidecar tells of the original.
        if facts.keys() & _OF_A_STACK and "space" not in entities(file)[0] and (stored := _header(file)):
            _obey_size(subject, scan, stored, facts, voxel_size)
            _obey_heart_rate(subject, scan, facts)


def _number(facts: Mapping[str, Any], key: str) -> float:
    """A sidecar's number, or 0. Its sign is dropped, since some scanners use that for the direction of slices."""
    with suppress(TypeError, ValueError):
        value = abs(float(facts.get(key, 0)))
        return value if math.isfinite(value) else 0
    return 0


def _header(file: Path) -> Stored | None:
    with suppress(InputError):  # listed when it is read
        return open_volume(file) if suffix_of(file) in VOLUME_SUFFIXES else None
    return None


def _same(one: Any, other: Any) -> bool:
    return np.allclose(one, other, rtol=_ROUNDING)


def _check_repetition_time(subject: Subject, file: Path, tr: float) -> None:
    """BIDS requires that a BOLD scan's header and sidecar agree."""
    stored = _header(file) if "bold" in entities(file)[1] else None
    if stored and (step := stored.frame_seconds) and 0.05 < step < _LONGEST_TR and not _same(step, tr):
        add_error(
            subject,
            f"Subject {subject['subject']}: the repetition time of {file} is {step:g} s by its header, but {tr:g} s by "
            "its sidecar. Correct one, or give the true one in a column tr.",
        )


def _obey_size(
    subject: Subject, scan: Scan, stored: Stored, facts: Mapping[str, Any], voxel_size: list[float] | None
) -> None:
    """A sidecar gives what a header has lost, and the gap that a converter forgot. Other differences need the user."""
    source: Any = scan["source"]
    if isinstance(source, dict) and ("voxel_size" in source or source.get("axis") == 2):
        return
    header = np.linalg.norm(stored.affine[:3, :3], axis=0)
    stated, thickness = header.copy(), _number(facts, "SliceThickness")
    with suppress(KeyError, TypeError, ValueError):
        pixel = (
            np.array(facts["PixelSpacing"], float)[[1, 0]] if np.shape(facts["PixelSpacing"]) == (2,) else header[:2]
        )
        stated[:2] = header[:2] if _same(pixel[::-1], header[:2]) or not pixel.min() > 0 else pixel
    step = _number(facts, "SpacingBetweenSlices")
    # Some scanners write the gap alone there.
    if step and not _same(thickness + step, header[2]) and stored.shape[2] > 1 and scan.get("view", "sax") == "sax":
        stated[2] = step
    if _same(stated, header) or stated[2] < 2 * stated[:2].max():  # a brain's thin slices are often resampled
        return
    sizes = [" x ".join(f"{length:.4g}" for length in size) for size in (header, stated)]
    conflict = f"the voxels of {scan['stem']} are {sizes[0]} mm by its header, but {sizes[1]} mm by its sidecar"
    gap_forgotten = _same(header, [*stated[:2], thickness]) and step > thickness
    if voxel_size:
        amend_header(scan, voxel_size=voxel_size)
    elif gap_forgotten or (is_lost(stored.shape, stored.affine) and not np.allclose(stated[:2], 1)):
        amend_header(scan, voxel_size=stated.tolist())
        why = "leaves out the gap between slices" if gap_forgotten else "is a placeholder"
        add_note(subject, f"{conflict}; the sidecar is used, since the header {why}")
    else:
        add_error(subject, f"Subject {subject['subject']}: {conflict}. Give the true size with --voxel_size.")


def _obey_heart_rate(subject: Subject, scan: Scan, facts: Mapping[str, Any]) -> None:
    beat, conflict = stated_beat(_number(facts, "NominalInterval"), _number(facts, "HeartRate"))
    if conflict:
        amend_header(scan, frame_seconds=None)
        add_note(subject, f"{scan['stem']}: {conflict}")
    elif beat:
        amend_header(scan, beat_seconds=beat)
