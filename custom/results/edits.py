"""Masks that a user has corrected in a viewer."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from custom.data.masks import read_masks
from custom.data.outlines import read_scan
from custom.data.subject import Mask, Scan
from custom.data.volumes import read_image
from custom.errors import InputError
from custom.files import Ledger, read_json
from custom.heart.structures import VENTRICLES
from custom.results.hearts import RECORD, write_record
from custom.results.outlined import Outlined, fingerprint
from custom.results.previews import redraw_preview

# Viewers offer to save a mask under another ending, beside ours.
_ENDINGS = (".nii.gz", ".nii", ".seg.nrrd", ".nrrd", ".mha")


def users_file(own: Path, stem: str) -> Path | None:
    """The scan's mask as a user last saved it, if one has. The output folder must be held."""
    ledger = Ledger.over(own / RECORD)
    files = [own / f"{stem}_seg{ending}" for ending in _ENDINGS]
    theirs = [file for file in files if file.is_file() and not (ledger and ledger.wrote(file))]
    return max(theirs, key=lambda file: file.stat().st_mtime, default=None)


def with_mask(scan: Outlined, file: Path) -> Outlined:
    """`scan` with the mask in `file`, which a viewer may have stored with its axes in another order."""
    frames = scan.voxels.shape[3]
    try:
        outlines = read_masks(Scan(source="", stem="", masks=[Mask(source=str(file), labels=VENTRICLES)]), scan.image)
    except InputError:
        if frames > 1 and read_image(file).array.shape == (*scan.voxels.shape[:3], 1):
            raise InputError(f"{file} has one frame, but the cine has {frames}. Save all of them.") from None
        raise
    voxels = np.zeros(scan.voxels.shape, np.uint8, order="F")
    for frame, mask in outlines.items():
        voxels[..., frame] = mask
    return replace(scan, voxels=voxels)


def measure_again(own: Path) -> bool:
    """Bring a subject's record up to date with its masks. Returns whether any had changed."""
    record = read_json(own / RECORD)
    entries = record["scans"]
    files = [users_file(own, entry["stem"]) for entry in entries]
    ours = [own / f"{entry['stem']}_seg.nii.gz" for entry in entries]
    if not any(files) and all(map(Path.is_file, ours)) and all(e["measured"] == e["drawn"] for e in entries):
        return False
    scans = [
        with_mask(Outlined.from_json(e), file or usual) for e, file, usual in zip(entries, files, ours, strict=True)
    ]
    changed = [
        scan for scan, entry in zip(scans, entries, strict=True) if fingerprint(scan.voxels) != entry["measured"]
    ]
    for scan in changed:
        redraw_preview(own / f"{scan.stem}_preview.npz", scan.masks)
    if changed:
        write_record(own, record["person"], scans, _scored(record["tables"]))
    return bool(changed)


def adopt_masks(own: Path, person: Mapping[str, Any], tables: Mapping[str, Any]) -> None:
    """Write the record that results of format 1 lack, from a subject's rows of their `tables`."""
    scans = []
    for stem in dict.fromkeys(row["scan"] for row in tables["volumes"]):
        rows = [row for row in tables["volumes"] if row["scan"] == stem]
        known = {key: rows[0][key] for key in ("view", "phase") if isinstance(rows[0][key], str)}
        image = read_scan(Scan(source=str(own / f"{stem}_seg.nii.gz"), stem=stem, **known))  # type: ignore[typeddict-item]
        doubts = [row["uncertainty"] for row in rows]
        scan = Outlined(stem, known.get("view"), known.get("phase"), image, image.array.astype(np.uint8), doubts)
        # Only the volumes are left to tell whether this is still the model's mask.
        sizes = np.array([np.count_nonzero(scan.voxels == label, (0, 1, 2)) for label in VENTRICLES.values()])
        saved = np.array([[row[name] for row in rows] for name in VENTRICLES])
        unit = image.spacing.prod() * (10 / image.spacing[image.slice_axis] if rows[0]["unit"] == "cm2" else 1) / 1000
        if sizes.shape == saved.shape and np.allclose(sizes * unit, saved, rtol=0, atol=unit / 2):
            scans.append(replace(scan, drawn=fingerprint(scan.voxels)))
        else:
            scans.append(replace(scan, drawn="lost"))
            redraw_preview(own / f"{stem}_preview.npz", scan.masks)
    write_record(own, person, scans, _scored(tables))


def _scored(tables: Mapping[str, Any]) -> dict[str, Any]:
    """Scores stay the model's."""
    return {name: tables[name] for name in ("structure_scores", "reference_measurements") if name in tables}
