"""The mask files in a subject's folder, and which of them are a reader's corrections.

Content alone decides. For each scan the folder's ledger notes the image and the voxels that the model drew, and a mask
file with any other voxels is a correction, unless a run wrote it. No run replaces or deletes one.

    STEM_seg.nii.gz                       the mask that is measured; a reader may save over it, or beside it
    frames/STEM_ED_frame01_mask.nii.gz    one frame of it in 3D, with its picture; likewise
    model/STEM_mask.nii.gz                what the model drew
    accepted/STEM_mask.nii.gz             the frames that a reader has signed, for training
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from custom.data.digests import digest
from custom.data.names import safe_name
from custom.data.volumes import read_image, write_like
from custom.errors import InputError
from custom.files import Ledger, discard, is_ours, read_csv, signature
from custom.heart.corrections import voxel_counts
from custom.results.outlined import Outlined, fingerprint
from custom.results.review import REVIEW, Review

RECORD, FRAMES, ACCEPTED = "heart.json", "frames", "accepted"
# Viewers offer to save under another ending, and Slicer may put its own after ours.
_ENDING = r"(\.nii(\.gz)?)?(\.nii|\.nii\.gz|(\.seg)?\.nrrd|\.mha)"
_FRAME = r"_(?:E[DS]_)?frame(\d+)_(?:mask|seg)"


def mask_file(folder: Path, stem: str) -> Path:
    return folder / f"{stem}_seg.nii.gz"


def model_file(folder: Path, stem: str) -> Path:
    return folder / "model" / f"{stem}_mask.nii.gz"


def scan_file(folder: Path, stem: str) -> Path:
    return folder / f"{stem}.nii.gz"


def ledger_of(folder: Path) -> Ledger:
    """The ledger of the output folder that holds a subject's `folder`."""
    return Ledger.over(folder) or Ledger(folder.parent)


def corrections(folder: Path, stem: str, drawn: str) -> list[Path]:
    """The files in which a reader has saved a changed whole mask. `drawn` is the fingerprint of the model's mask."""
    models = {drawn, *(note["drawn"] for note in ledger_of(folder).notes(mask_file(folder, stem)))}
    return [file for file in _theirs(folder, re.escape(stem) + "_seg") if voxel_fingerprint(file) not in models]


def frame_corrections(folder: Path, stem: str) -> dict[Path, int]:
    """The files that a reader has saved of single frames, each with its frame from 0."""
    return {file: int(match[1]) - 1 for file, match in _theirs(folder, re.escape(stem) + _FRAME).items()}


def readers_files(folder: Path) -> list[Any]:
    """The name and signature of each mask that no run has written."""
    files = _theirs(folder, f".*(_seg|{_FRAME})")
    return [(file.relative_to(folder).as_posix(), signature(file)) for file in files]


def stamp_of(folder: Path, masks: list[Any] | None = None) -> str:
    """A digest of all that a reader has saved in a subject's folder, or "". `masks` is what `readers_files` gave."""
    review = [hashlib.sha256(file.read_bytes()).hexdigest() for file in [folder / REVIEW] if file.is_file()]
    saved = (readers_files(folder) if masks is None else masks) + review
    return digest(saved) if saved else ""


def unexported(stamp: str) -> str:
    """The stamp of a record whose DICOM export is still to be written."""
    return f"{stamp} unexported"


def voxel_fingerprint(file: Path, dtype: Any = np.uint8) -> str | None:
    with suppress(InputError):  # an unreadable file is certainly not ours
        return fingerprint(read_image(file).array.astype(dtype))
    return None


def read_ours(file: Path, shape: Sequence[int]) -> tuple[np.ndarray, Any]:
    """The voxels (X, Y, Z, T) as they are stored, and the header, of a file that `write_like` has written."""
    try:
        stored: Any = nib.load(file)
        return np.asarray(stored.dataobj).reshape(shape, order="F"), stored.header
    except (OSError, EOFError, ValueError, nib.filebasedimages.ImageFileError):
        raise InputError(f"{file} is missing or damaged. Delete it, and run segment again.") from None


def with_draft(folder: Path, scan: Outlined) -> Outlined:
    """Add the model's mask to a scan from a record. It stays empty if a reader has saved over its only copy."""
    for file in filter(Path.is_file, (model_file(folder, scan.stem), mask_file(folder, scan.stem))):
        with suppress(InputError):
            voxels, header = read_ours(file, scan.voxels.shape)
            if fingerprint(voxels := voxels.astype(np.uint8, copy=False)) == scan.drawn:
                image = replace(scan.image, header=header)
                return replace(scan, voxels=voxels, image=image, drafted=scan.drafted or voxel_counts(voxels))
    if files := corrections(folder, scan.stem, scan.drawn):
        with suppress(InputError):
            return replace(scan, image=replace(scan.image, header=read_ours(files[0], scan.voxels.shape)[1]))
        return scan
    raise InputError(f"The model's mask {model_file(folder, scan.stem)} is gone. Run segment again.")


def claim_mask(folder: Path, draft: Outlined) -> bool:
    """Note what the model drew on this scan. Returns whether the mask's file is ours to write."""
    ledger, file = ledger_of(folder), mask_file(folder, draft.stem)
    note = {"scanned": draft.scanned, "drawn": draft.drawn}
    known = ledger.notes(file)[-1:]
    if fingerprint(draft.voxels) == draft.drawn:
        ledger.note(file, note | {"frames": [frame_fingerprint(draft.voxels[..., t]) for t in range(draft.length)]})
    elif not (known and note.items() <= known[0].items()):
        ledger.note(file, note)
    ours = file not in corrections(folder, draft.stem, draft.drawn)
    if ours and file.is_file():  # a viewer may have saved it again, unchanged
        ledger.add(file, file)
    return ours


def frame_fingerprint(voxels: np.ndarray) -> str:
    return fingerprint(voxels)[:8]


def write_masks(folder: Path, draft: Outlined, measured: Outlined) -> None:
    """Write the model's mask, and the one that is measured unless a correction has its place."""
    ours = claim_mask(folder, draft)
    if fingerprint(draft.voxels) == draft.drawn and not model_file(folder, draft.stem).is_file():
        write_like(model_file(folder, draft.stem), draft.voxels, draft.image)
    if ours:
        write_like(mask_file(folder, draft.stem), measured.voxels, measured.image)


def write_phases(folder: Path, scan: Outlined, phases: Mapping[str, int]) -> None:
    """Write these frames of a cine as 3D files, which any viewer opens, in place of those written before."""
    cine = scan_file(folder, scan.stem)
    files = {
        frame: [folder / FRAMES / f"{scan.stem}_{phase}_frame{frame + 1:02}{end}.nii.gz" for end in ("", "_mask")]
        for phase, frame in phases.items()
        if scan.length > 1 and cine.is_file()
    }
    discard(*set((folder / FRAMES).glob("*")).difference(*files.values()))
    for frame, (picture, mask) in files.items():
        if not picture.exists():
            stored: Any = nib.load(cine)
            write_like(picture, stored.dataobj.reshape(scan.voxels.shape)[..., frame], scan.image)
        if is_ours(mask) or not mask.exists():
            write_like(mask, scan.voxels[..., frame], scan.image)


def write_accepted(folder: Path, signed: Sequence[tuple[Outlined, Sequence[int]]]) -> None:
    """Write each scan's mask with only its signed frames, in place of any that were signed before."""
    discard(folder / ACCEPTED)
    for scan, frames in signed:
        voxels = scan.voxels * np.isin(np.arange(scan.length), frames)
        write_like(folder / ACCEPTED / f"{scan.stem}_mask.nii.gz", voxels, scan.image)


def bring_along(folder: Path, scan: Outlined) -> None:
    """Move here what a reader has saved of this scan while it, or its subject, had another name."""
    if corrections(folder, scan.stem, scan.drawn) or frame_corrections(folder, scan.stem):
        return
    ledger = ledger_of(folder)
    for old in ledger.noted(scanned=scan.scanned):
        place, stem, note = old.parent, old.name.removesuffix("_seg.nii.gz"), ledger.notes(old)[-1]
        if (
            old == mask_file(folder.resolve(), scan.stem)
            or note["scanned"] != scan.scanned
            or (place / RECORD).is_file()
        ):
            continue
        files = [*corrections(place, stem, note["drawn"]), *frame_corrections(place, stem)]
        moves = {file: folder / file.relative_to(place).with_name(scan.stem + file.name[len(stem) :]) for file in files}
        if stem == scan.stem and not (folder / REVIEW).exists() and Review.read(place).scans.get(stem) == scan.scanned:
            moves[place / REVIEW] = folder / REVIEW
        if moves and place.name not in _others_listed(folder):
            ledger.note(mask_file(folder, scan.stem), note)
            for source, target in moves.items():
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
            for emptied in (place / FRAMES, place):
                with suppress(OSError):
                    emptied.rmdir()
            return


def _others_listed(folder: Path) -> set[str]:
    return set(map(safe_name, read_csv(folder.parent / "cohort.csv")["subject"])) - {folder.name}


def _theirs(folder: Path, pattern: str) -> dict[Path, re.Match]:
    """The files in `folder` and among its frames that have such a name before their ending, and that no run wrote."""
    ledger, files = ledger_of(folder), sorted([*folder.glob("[!.]*"), *folder.glob(f"{FRAMES}/[!.]*")])
    matches = {file: match for file in files if (match := re.fullmatch(pattern + _ENDING, file.name))}
    return {file: match for file, match in matches.items() if not ledger.wrote(file) and file.is_file()}
