"""The one way from the model's mask and a reader's corrections to the mask that is measured.

A reader can correct the whole mask's file, a single frame's file, or a frame on the review page. Of a frame's
corrections, the one that came last counts.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from custom.data.masks import read_masks
from custom.data.names import safe_name
from custom.data.subject import Mask, Scan
from custom.errors import InputError, noting_failure
from custom.files import discard, read_json
from custom.heart.corrections import voxel_counts
from custom.heart.structures import LONG_AXES, STRUCTURES, VENTRICLES
from custom.results.hearts import PAGE, write_record
from custom.results.mask_files import (
    FRAMES,
    RECORD,
    bring_along,
    corrections,
    frame_corrections,
    frame_fingerprint,
    ledger_of,
    mask_file,
    stamp_of,
    unexported,
    with_draft,
    write_masks,
)
from custom.results.outlined import Outlined, fingerprint
from custom.results.previews import redraw_preview
from custom.results.review import REVIEW, Review


def corrected(folder: Path, draft: Outlined) -> Outlined:
    """A scan that has just been outlined, with the corrections that its subject's `folder` holds."""
    bring_along(folder, draft)
    files = [*corrections(folder, draft.stem, draft.drawn), *frame_corrections(folder, draft.stem)]
    notes, review = ledger_of(folder).notes(mask_file(folder, draft.stem)), Review.read(folder)
    if files and not (notes and notes[-1]["scanned"] == draft.scanned):
        raise InputError(f"{files[0]} was edited, but not for this scan as it now is. Move it away to go on.")
    if review.steps and review.scans.get(draft.stem, draft.scanned) != draft.scanned:
        raise InputError(
            f"{folder / REVIEW} has corrections, but not for this scan as it now is. Move it away to go on."
        )
    draft = replace(draft, drafted=voxel_counts(draft.voxels))
    return with_drawing(with_files(folder, draft), review)


def save_mask(folder: Path, draft: Outlined) -> Outlined:
    """Write the masks of a scan that has just been outlined. Returns the scan as it is to be measured."""
    measured = corrected(folder, draft)
    _save(folder, draft, measured)
    return measured


def measure_again(output: Path, subjects: Iterable[str], export: bool = True) -> dict[str, str]:
    """Bring these subjects' records up to date with their corrections. Returns why any could not be measured."""
    errors: dict[str, str] = {}
    for subject in subjects:
        if ((folder := output / safe_name(subject)) / RECORD).is_file():
            with noting_failure(subject, errors):
                _measure_subject(folder, export)
        if subject in errors:
            discard(folder / PAGE)
    return errors


def is_current(record: Mapping[str, Any], stamp: str) -> bool:
    """Whether a record was measured from the corrections with this `stamp`. Format 2's records have no stamp."""
    edited = any(entry["measured"] != entry["drawn"] for entry in record["scans"])
    return record.get("stamp", None if edited else "") == stamp


def drafts_in(folder: Path, record: Mapping[str, Any]) -> list[Outlined]:
    """A record's scans, with the model's masks."""
    drafts = []
    for entry in record["scans"]:
        scan = replace(Outlined.from_json(entry), corrected=())
        rows = [row for row in record["tables"]["volumes"] if row["scan"] == scan.stem]
        if not scan.drafted and entry["measured"] == entry["drawn"] and rows[0]["lv"] is not None:  # format 2
            scan = replace(scan, drafted=counts_in(rows, scan))
        drafts.append(with_draft(folder, scan))
    return drafts


def counts_in(rows: Iterable[Mapping[str, Any]], scan: Outlined) -> list[list[int]]:
    """The voxels behind a scan's rows of `volumes.csv`."""
    sizes, flat = scan.image.spacing, scan.masks.shape[2] == 1
    unit = sizes.prod() * (10 / sizes[scan.image.slice_axis] if flat else 1) / 1000
    return [[round(row[name] / unit) for name in VENTRICLES] for row in rows]


def scores_in(tables: Mapping[str, Any]) -> dict[str, Any]:
    """The tables that compare the model with true masks, which a correction leaves as they are."""
    return {name: tables[name] for name in ("structure_scores", "reference_measurements") if name in tables}


def with_files(folder: Path, draft: Outlined) -> Outlined:
    """`draft` with the corrections that were saved from a viewer.

    A saved frame counts as corrected if it differs from all that the model has drawn there. Where several files
    correct one frame, the one that is new since the last measuring wins, or else the one that came last.
    """
    saved = {file: _read(file, draft) for file in corrections(folder, draft.stem, draft.drawn)}
    saved |= {file: _read(file, draft, frame) for file, frame in frame_corrections(folder, draft.stem).items()}
    if not saved:
        return draft
    ledger, drawn = ledger_of(folder), defaultdict[int, dict[str, Path]](dict)
    models = [note["frames"] for note in ledger.notes(mask_file(folder, draft.stem)) if "frames" in note]
    for file, frames in saved.items():
        for frame, mask in frames.items():
            content = frame_fingerprint(mask)
            if not (any(content in model[frame : frame + 1] for model in models) or _is_draft(mask, draft, frame)):
                drawn[frame].setdefault(content, file)
    wholes = {file: frames for file, frames in saved.items() if len(frames) == draft.length > 1}
    # The frames that a reader has left in the whole mask stay too, should the model have changed since.
    stacks = {file: np.stack(list(frames.values()), axis=3) for file, frames in wholes.items()}
    stacks = {file: stack for file, stack in stacks.items() if fingerprint(stack) != draft.drawn}
    if len(set(map(fingerprint, stacks.values()))) > 1:
        raise InputError(f"{' and '.join(map(str, stacks))} are different corrections of one mask. Keep one of them.")
    voxels = np.array(next(iter(stacks.values()), draft.voxels), order="F")
    seen = [tuple(note["seen"]) for note in ledger.notes(folder / FRAMES / draft.stem)]
    for frame, files in drawn.items():
        if len(new := [file for content, file in files.items() if (frame, content) not in seen]) > 1:
            names = " and ".join(map(str, new))
            raise InputError(f"{names} are different corrections of frame {frame + 1}. Keep one of them.")
        last = new[0] if new else files[max(files, key=lambda content: seen.index((frame, content)))]
        voxels[..., frame] = saved[last][frame]
    # Without the model's mask, an edit that keeps every volume cannot be placed.
    frames_drawn = drawn or (range(draft.length) if fingerprint(voxels) != draft.drawn else ())
    return replace(draft, voxels=voxels, corrected=tuple(sorted(frames_drawn)))


def with_drawing(scan: Outlined, review: Review) -> Outlined:
    """`scan` with the frames that were drawn on the review page, except those corrected in a file since."""
    if not (drawn := review.drawn(scan.stem)):
        return scan
    voxels, frames = np.array(scan.voxels, order="F"), set(scan.corrected)
    for frame, versions in drawn.items():
        mask, under = versions[-1].voxels(voxels.shape[:3]), scan.voxels[..., frame]
        seen = frame not in scan.corrected or any(frame_fingerprint(under) in one.over for one in versions)
        if seen and not np.array_equal(mask, under):
            voxels[..., frame] = mask
            frames.add(frame)
    return replace(scan, voxels=voxels, corrected=tuple(sorted(frames)))


def _measure_subject(folder: Path, export: bool) -> None:
    record, stamp = read_json(folder / RECORD), stamp_of(folder)
    if is_current(record, stamp):
        return
    drafts, review = drafts_in(folder, record), Review.read(folder)
    scans = [with_drawing(with_files(folder, draft), review) for draft in drafts]
    masks_written = record.get("stamp") == unexported(stamp)
    for draft, scan in () if masks_written else zip(drafts, scans, strict=True):
        _save(folder, draft, scan)
        redraw_preview(folder / f"{scan.stem}_preview.npz", scan.masks)
    person = record.get("listed", record["person"])
    write_record(folder, person, scans, scores_in(record["tables"]), stamp, record.get("first_content"), export)


def _save(folder: Path, draft: Outlined, measured: Outlined) -> None:
    """Write the masks, and note the order in which the frames' corrections came."""
    write_masks(folder, draft, measured)
    ledger, place = ledger_of(folder), folder / FRAMES / draft.stem
    for frame in measured.corrected:
        if (note := {"seen": [frame, frame_fingerprint(measured.voxels[..., frame])]}) not in ledger.notes(place):
            ledger.note(place, note)


def _is_draft(mask: np.ndarray, draft: Outlined, frame: int) -> bool:
    """Whether this is the model's frame. Where its mask is lost, the volumes have to tell."""
    if draft.voxels.any():
        return np.array_equal(mask, draft.voxels[..., frame])
    return bool(draft.drafted) and [np.count_nonzero(mask == v) for v in VENTRICLES.values()] == draft.drafted[frame]


def _read(file: Path, draft: Outlined, frame: int | None = None) -> dict[int, np.ndarray]:
    """The frames in `file`, which a viewer may have stored with its axes in another order."""
    mask = Mask(source=str(file), labels=STRUCTURES if draft.view in LONG_AXES else VENTRICLES)
    empty = np.zeros(draft.voxels.shape[:3], np.uint8)

    def outlines(mask: Mask) -> dict[int, np.ndarray]:
        return read_masks(Scan(source="", stem="", view=draft.view or "sax", masks=[mask]), draft.image)

    if frame is not None:
        if not 0 <= frame < draft.length:
            raise InputError(f"{file} names frame {frame + 1}, but the cine has {draft.length}. Rename it.")
        return {frame: outlines(mask | {"frame": frame}).get(frame, empty)}
    try:
        found = outlines(mask)
    except InputError:
        single = outlines(mask | {"frame": 0}).get(0, empty)
        return {_frame_of(single, draft, file): single}
    return {frame: found.get(frame, empty) for frame in range(draft.length)}


def _frame_of(mask: np.ndarray, draft: Outlined, file: Path) -> int:
    """The frame of the model's mask that shares the most untouched slices with `mask` (X, Y, Z)."""
    plane = tuple(axis for axis in range(3) if axis != draft.image.slice_axis)
    shared = [((mask == draft.voxels[..., t]).all(plane) & mask.any(plane)).sum() for t in range(draft.length)]
    if not max(shared) or shared.count(max(shared)) > 1:
        raise InputError(
            f"{file} has one frame of the cine's {draft.length}, and which one cannot be told. "
            f"Name it after its frame, as in {draft.stem}_frame01_mask.nii.gz."
        )
    return int(np.argmax(shared))
