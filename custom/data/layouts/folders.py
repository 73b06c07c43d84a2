"""The files under a folder, and loose scans among them."""

import os
from collections.abc import Sequence
from pathlib import Path

from custom.data.names import safe_name, stem_of, suffix_of
from custom.data.subject import Mask, Scan, Subject
from custom.errors import InputError

VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
_OTHER_SUFFIXES = (".npy", ".1d", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
_MASK_ENDINGS = ("_gt", "_mask", "_seg")
MAX_FILES = 5_000_000


def files_under(root: Path) -> list[Path]:
    """Every visible file at any depth, sorted. Links are followed, each folder once; runs' results are passed over."""
    files: list[Path] = []
    seen: set[str] = set()

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed ({error.strerror}). Change its permissions, or move it.")

    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen or (seen and "run.json" in names):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX", "lost+found")))
        files += [Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$"))]
        if len(files) > MAX_FILES:
            raise InputError(f"{root} holds more than {MAX_FILES:,} files, the limit. Give a folder within it.")
    return files


def scan_files(files: Sequence[Path]) -> list[Path]:
    """The volumes among files, or else the pictures and arrays: beside volumes those are screenshots."""
    volumes = [file for file in files if suffix_of(file) in VOLUME_SUFFIXES]
    return volumes or [file for file in files if suffix_of(file) in _OTHER_SUFFIXES]


def read_loose(root: Path, scans: Sequence[Path]) -> list[Subject]:
    """A subject for each file, named after it. `STEM_gt` or `STEM_mask` beside it is its mask.

    `STEM_seg` is what segmentation writes, so it is neither a scan nor taken for the truth.
    """
    stems = {file.with_name(stem_of(file)): file for file in scans}
    companions = {Path(f"{stem}{ending}") for stem in stems for ending in _MASK_ENDINGS}
    images = [file for file in scans if file.with_name(stem_of(file)) not in companions]
    distinct = len({stem_of(file) for file in images}) == len(images)
    subjects = []
    for file in images:
        stem = file.with_name(stem_of(file))
        name = stem.name if distinct else "_".join(stem.relative_to(root).parts)
        scan = Scan(source=str(file), stem=safe_name(stem.name))
        if mask := stems.get(Path(f"{stem}_gt")) or stems.get(Path(f"{stem}_mask")):
            scan["masks"] = [Mask(source=str(mask))]
        subjects.append(Subject(subject=name, patient=name, scans=[scan], covariates={}))
    return subjects
