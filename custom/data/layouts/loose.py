"""Scans that lie in no known order: each is a subject, named after its file."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from custom.data.layouts.folders import Folder, scan_files
from custom.data.layouts.pieces import Whole, join_pieces
from custom.data.names import PICTURE_SUFFIXES, safe_name, suffix_of
from custom.data.subject import Mask, Scan, Subject, add_error, files_of
from custom.data.tables.numbers import holds_numbers

_MASK_ENDINGS = ("_gt", "_mask", ".seg", "-label", "_label")  # the third and fourth are 3D Slicer's
_MASK_NAMES = re.compile(r"(mask|label|segmentation|seg|gt|ground.?truth|annotation)s?(\.seg)?", re.I)
_MOST_SCANS = 8  # in one patient's folder


def read_files(folder: Folder) -> list[Subject]:
    scans = scan_files(folder.files)
    if len(folder.volumes) <= 2 and len(scans) < len(folder.files):
        texts = [file for file in folder.files if suffix_of(file) in (".csv", ".tsv", ".txt") and holds_numbers(file)]
        # Beside other scans, they are confounds or measurements.
        pictures = all(suffix_of(file) in PICTURE_SUFFIXES for file in scans)
        scans = texts if len(texts) > (1 if pictures else 3) * len(scans) + bool(scans) else scans
    return _subjects(folder, join_pieces(scans))


def read_loose(root: Path, scans: Sequence[Path]) -> list[Subject]:
    """A subject for each of these files."""
    return _subjects(Folder(root, []), [whole for file in scans for whole in join_pieces([file])])


def patient_of(name: str) -> str:
    """Frames of one heart, such as patient001_frame01 and patient001_ES, are one patient."""
    return re.sub(r"(?<=.)_(frame\d+|ED|ES)$", "", name)


def _subjects(folder: Folder, wholes: list[Whole]) -> list[Subject]:
    images, masks = _pair(folder, wholes)
    crowds, stems = Counter(one.stem.parent for one in images), Counter(one.stem.name for one in images)
    subjects = []
    for image in images:
        file = Path(files_of(image.source)[0])
        *above, _ = folder.parts(file)
        name = patient = image.stem.name if len(stems) == len(images) else "_".join([*above, image.stem.name])
        if above and crowds[file.parent] == 1 and isinstance(image.source, dict):
            name = patient = "_".join(above)
        elif above and stems[image.stem.name] > 1 < crowds[file.parent] <= _MOST_SCANS and re.search(r".\d", above[-1]):
            patient = "_".join(above)  # as with p1/rest and p1/stress
        scan = Scan(source=image.source, stem=safe_name(image.stem.name))
        subject = Subject(subject=name, patient=patient_of(patient), scans=[scan], covariates={})
        if mask := masks.get(image.stem):
            scan["masks"] = [Mask(source=mask.source)]
        for problem in filter(None, [image.problem, mask and mask.problem]):
            add_error(subject, f"Subject {name}: {problem}")
        subjects.append(subject)
    return subjects


def _pair(folder: Folder, wholes: list[Whole]) -> tuple[list[Whole], dict[Path, Whole]]:
    """The scans, and each one's mask by the scan's stem."""
    stems = {whole.stem: whole for whole in wholes}
    crowds, names = defaultdict(list), defaultdict(list)
    for stem in stems:
        crowds[stem.parent].append(stem)
        names[stem.parent.parent, stem.name].append(stem)
    images, masks = [], {}
    for whole in wholes:
        stem, files = whole.stem, map(Path, files_of(whole.source))
        owners = [Path(str(stem).removesuffix(ending)) for ending in _MASK_ENDINGS if stem.name.endswith(ending)]
        if _MASK_NAMES.fullmatch(stem.name) and len(crowds[stem.parent]) == 2:  # image.nii beside label.nii
            owners += [other for other in crowds[stem.parent] if other != stem]
        if parallel := _MASK_NAMES.fullmatch(stem.parent.name) and stem.parent != folder.root:  # images/ and labels/
            plain = (stem.name, *(owner.name for owner in owners))
            owners += [o for name in plain for o in names[stem.parent.parent, name] if o.parent != stem.parent]
        if stem.name.endswith("_seg") and Path(str(stem)[:-4]) in stems:
            folder.pass_over("STEM_seg is what segmentation writes; STEM_gt is taken as a true mask", files)
        elif owner := next((owner for owner in owners if owner in stems), None):
            if owner not in masks and suffix_of(files_of(whole.source)[0]) not in PICTURE_SUFFIXES:
                masks[owner] = whole
            folder.pass_over("it is a mask, and its scan has or needs no other", files)
        elif parallel or stem.name.endswith((".seg", "_gt")):
            folder.pass_over("it is a mask, but no scan has its name", files)
        else:
            images.append(whole)
    return images or wholes, masks  # with nothing else there, a folder named segmentation holds scans
