"""Masks that a reader has corrected in a viewer, and how they are told from the model's.

Content alone decides. For each mask the folder's ledger notes the scan that it was drawn on and the voxels that the
model drew, and a mask file with any other voxels is a correction. No run replaces or deletes one.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from custom.data.masks import read_masks
from custom.data.names import safe_name
from custom.data.subject import Mask, Scan
from custom.data.volumes import read_image, write_like
from custom.errors import InputError, noting_failure
from custom.files import Ledger, discard, read_csv, read_json
from custom.heart.structures import LONG_AXES, STRUCTURES, VENTRICLES
from custom.results.hearts import PAGE, RECORD, write_record
from custom.results.outlined import Outlined, fingerprint
from custom.results.previews import redraw_preview

# Viewers offer to save a mask under another ending, beside ours.
_ENDINGS = (".nii.gz", ".nii", ".seg.nrrd", ".nrrd", ".mha")


def mask_file(folder: Path, stem: str, ending: str = _ENDINGS[0]) -> Path:
    return folder / f"{stem}_seg{ending}"


def corrections(folder: Path, stem: str, drawn: str) -> list[Path]:
    """The files in a subject's `folder` that hold neither the mask with the fingerprint `drawn` nor an earlier one."""
    ledger = _ledger(folder)
    models = {drawn, *(note["drawn"] for note in ledger.notes(mask_file(folder, stem)))}
    files = filter(Path.is_file, (mask_file(folder, stem, ending) for ending in _ENDINGS))
    return [file for file in files if not ledger.wrote(file) and voxel_fingerprint(file) not in models]


def voxel_fingerprint(file: Path, dtype: Any = np.uint8) -> str | None:
    with suppress(InputError):  # an unreadable file is certainly not ours
        return fingerprint(read_image(file).array.astype(dtype))
    return None


def corrected(folder: Path, scan: Outlined) -> Outlined:
    """A scan that has just been outlined, with the reader's mask in place of the model's if there is one."""
    files = corrections(folder, scan.stem, scan.drawn) or _bring_along(folder, scan)
    notes = _ledger(folder).notes(mask_file(folder, scan.stem))
    if files and not (notes and notes[-1]["scanned"] == scan.scanned):
        raise InputError(f"{files[0]} was edited, but not for this scan as it now is. Move it away to go on.")
    return _with_correction(scan, files) or scan


def save_mask(folder: Path, scan: Outlined) -> Outlined:
    """Write the model's mask, unless a correction has its place. Returns the scan as it is to be measured."""
    measured = corrected(folder, scan)
    if claim_mask(folder, scan):
        write_like(mask_file(folder, scan.stem), scan.voxels, scan.image)
    return measured


def claim_mask(folder: Path, scan: Outlined) -> bool:
    """Note what the model drew on this scan. Returns whether the mask's file is ours to write."""
    ledger, file = _ledger(folder), mask_file(folder, scan.stem)
    ledger.note(file, {"scanned": scan.scanned, "drawn": scan.drawn})
    ours = file not in corrections(folder, scan.stem, scan.drawn)
    if ours and file.is_file():  # a viewer may have saved it again, unchanged
        ledger.add(file, file)
    return ours


def measure_again(output: Path, subjects: Iterable[str]) -> dict[str, str]:
    """Bring these subjects' records up to date with their masks. Returns why any could not be measured."""
    errors: dict[str, str] = {}
    for subject in subjects:
        if ((folder := output / safe_name(subject)) / RECORD).is_file():
            with noting_failure(subject, errors):
                _measure_subject(folder)
        if subject in errors:
            discard(folder / PAGE)
    return errors


def scores_in(tables: Mapping[str, Any]) -> dict[str, Any]:
    """The tables that compare the model with true masks, which a correction leaves as they are."""
    return {name: tables[name] for name in ("structure_scores", "reference_measurements") if name in tables}


def _measure_subject(folder: Path) -> None:
    record = read_json(folder / RECORD)
    entries = record["scans"]
    files = [corrections(folder, entry["stem"], entry["drawn"]) for entry in entries]
    if not any(files) and all(entry["measured"] == entry["drawn"] for entry in entries):
        return
    scans = [
        _with_correction(scan, found) or _with_mask(scan, mask_file(folder, scan.stem))
        for scan, found in zip(map(Outlined.from_json, entries), files, strict=True)
    ]
    changed = [scan for scan, old in zip(scans, entries, strict=True) if fingerprint(scan.voxels) != old["measured"]]
    for scan in changed:
        redraw_preview(folder / f"{scan.stem}_preview.npz", scan.masks)
    if changed:
        write_record(folder, record["person"], scans, scores_in(record["tables"]))


def _with_correction(scan: Outlined, files: Iterable[Path]) -> Outlined | None:
    edited = {file: found for file in files if (found := _with_mask(scan, file)).edited}
    if len({fingerprint(found.voxels) for found in edited.values()}) > 1:
        raise InputError(f"{' and '.join(map(str, edited))} are different corrections of one mask. Keep one of them.")
    return next(iter(edited.values()), None)


def _with_mask(scan: Outlined, file: Path) -> Outlined:
    """`scan` with the mask in `file`, which a viewer may have stored with its axes in another order."""
    frames = scan.voxels.shape[3]
    try:
        mask = Mask(source=str(file), labels=STRUCTURES if scan.view in LONG_AXES else VENTRICLES)
        outlines = read_masks(Scan(source="", stem="", view=scan.view or "sax", masks=[mask]), scan.image)
    except InputError:
        if frames > 1 and read_image(file).array.shape == (*scan.voxels.shape[:3], 1):
            raise InputError(f"{file} has one frame, but the cine has {frames}. Save all of them.") from None
        raise
    voxels = np.zeros(scan.voxels.shape, np.uint8, order="F")
    for frame, outline in outlines.items():
        voxels[..., frame] = outline
    return replace(scan, voxels=voxels)


def _bring_along(folder: Path, scan: Outlined) -> list[Path]:
    """Move here the corrections that were made for this scan while it, or its subject, had another name."""
    ledger, target = _ledger(folder), mask_file(folder, scan.stem)
    for old in ledger.noted(scanned=scan.scanned):
        stem, note = old.name.removesuffix("_seg.nii.gz"), ledger.notes(old)[-1]
        files = corrections(old.parent, stem, note["drawn"]) if note["scanned"] == scan.scanned else []
        if files and not (old.parent / RECORD).is_file() and old.parent.name not in _others_listed(folder):
            ledger.note(target, note)
            folder.mkdir(exist_ok=True)
            moved = [file.replace(folder / f"{scan.stem}{file.name.removeprefix(stem)}") for file in files]
            with suppress(OSError):
                old.parent.rmdir()
            return moved
    return []


def _others_listed(folder: Path) -> set[str]:
    return set(map(safe_name, read_csv(folder.parent / "cohort.csv")["subject"])) - {folder.name}


def _ledger(folder: Path) -> Ledger:
    """That of the output folder around a subject's `folder`."""
    return Ledger.over(folder) or Ledger(folder.parent)
