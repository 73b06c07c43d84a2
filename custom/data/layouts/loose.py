"""Scans that lie in no known order: each file is a subject."""

from collections.abc import Sequence
from pathlib import Path

from custom.data.layouts.folders import Folder, scan_files
from custom.data.names import safe_name, stem_of
from custom.data.subject import Mask, Scan, Subject

_MASK_ENDINGS = ("_gt", "_mask", "_seg")


def read_files(folder: Folder) -> list[Subject]:
    scans = scan_files(folder.files)
    subjects = read_loose(folder.root, scans)
    stems = {stem_of(file) for file in scans}
    folder.pass_over("it is a second mask of its scan", scans)
    folder.pass_over(
        "STEM_seg is what segmentation writes; STEM_gt is taken as a true mask",
        (file for file in scans if stem_of(file).endswith("_seg") and stem_of(file)[:-4] in stems),
    )
    return subjects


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
