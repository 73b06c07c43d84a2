"""A folder for each class, perhaps within train, validation and test. It adds to whichever layout found the scans."""

import re
from collections import defaultdict
from pathlib import Path

from custom.data.layouts.folders import Folder
from custom.data.names import shared_length
from custom.data.subject import Subject, add_note, files_of
from custom.data.tables.rows import SPLITS

_HEALTHY = re.compile(r"(healthy|normal|control|negative|benign|no.?finding)s?|healthy.controls?|hc|nor|cn", re.I)
_NUMBERED_CLASS = re.compile(r"((class|grade|stage|group|label|type)[ _-]?)?\d|covid.?19", re.I)
_NO_CLASS = re.compile(r"(image|img|scan|mask|label|data|raw|nifti|dicom|png)s?(tr|ts|val)?|.*\d.*", re.I)


def label_by_folders(subjects: list[Subject], folder: Folder, labelled: bool) -> None:
    """Label each subject by its folder, if the folders look like classes.

    They do if one is named like a healthy class, or if each holds several patients and labels are needed.
    """
    paths = [folder.parts(Path(files[0]))[:-1] if (files := files_of(s["scans"])) else None for s in subjects]
    found = [(subject, path) for subject, path in zip(subjects, paths, strict=True) if path is not None]
    splits = [next((SPLITS[part.lower()] for part in path if part.lower() in SPLITS), None) for _, path in found]
    rests = [[part for part in path if part.lower() not in SPLITS] for _, path in found]
    depth = shared_length(rests)
    if not found or any(len(rest) <= depth for rest in rests) or any("label" in subject for subject in subjects):
        return
    patients = defaultdict(set)
    for (subject, _), rest in zip(found, rests, strict=True):
        patients[rest[depth]].add(subject["patient"])
    divided = None not in splits and "train" in splits and len(set(splits)) > 1
    crowded = min(map(len, patients.values())) > 1 and sum(map(len, patients.values())) >= 3 * len(patients)
    if any(_NO_CLASS.fullmatch(name) and not _NUMBERED_CLASS.fullmatch(name) for name in patients):
        return
    if not (
        any(map(_HEALTHY.fullmatch, patients))
        or (crowded and (divided or labelled or {"0", "no", "td"} & set(map(str.lower, patients))))
    ):
        return
    spellings = {name.casefold(): name for name in patients}
    for (subject, _), rest, split in zip(found, rests, splits, strict=True):
        subject["label"] = spellings[rest[depth].casefold()]
        if divided and split:
            subject["split"] = split
    add_note(found[0][0], f"like all others it has its label from its folder: {', '.join(sorted(spellings.values()))}")
