"""The raw data of nnU-Net and of the Medical Segmentation Decathlon: imagesTr, labelsTr and dataset.json."""

import json
import re
from functools import cache
from pathlib import Path

from custom.data.layouts.folders import SCAN_SUFFIXES, Folder
from custom.data.layouts.loose import patient_of
from custom.data.names import VOLUME_SUFFIXES, safe_name, stem_of, suffix_of
from custom.data.subject import Mask, Scan, Subject, add_note
from custom.errors import InputError
from custom.heart.structures import VENTRICLES, structure_named

_PARTS = {"imagesTr": "train", "imagesVal": "validation", "imagesTs": "test"}


def read_nnunet(folder: Folder) -> list[Subject]:
    images = [file for file in folder.files if file.parent.name in _PARTS and suffix_of(file) in SCAN_SUFFIXES]
    if folder.root.name in _PARTS:  # these are loose scans
        return []
    masks = {(file.parent, stem_of(file)): file for file in folder.files if suffix_of(file) in VOLUME_SUFFIXES}
    channels = all(re.search(r"_\d{4}$", stem_of(file)) for file in images)
    channels = channels and any(stem_of(file).endswith("_0000") for file in images)
    subjects: list[Subject] = []
    labels_of = cache(_labels)
    for file in images:
        name, outlines = stem_of(file), file.parent.with_name(file.parent.name.replace("images", "labels"))
        if channels and (outlines, name) not in masks:
            if not name.endswith("_0000"):
                folder.pass_over("only the first channel, _0000, is read", [file])
                continue
            name = name[:-5]
        scan = Scan(source=str(file), stem=safe_name(stem_of(file)))
        subject = Subject(subject=name, patient=patient_of(name), scans=[scan], covariates={})
        subject["split"] = _PARTS[file.parent.name]
        if path := masks.get((outlines, name)):
            scan["masks"] = [mask := Mask(source=str(path))]
            names = labels_of(file.parent.parent / "dataset.json")
            if labels := {str(structure_named(n)): v for n, v in names.items() if structure_named(n) in VENTRICLES}:
                mask["labels"] = labels
            elif names and not subjects:
                add_note(subject, f"dataset.json names no ventricle, only {', '.join(names)}; --labels says which is")
        subjects.append(subject)
    return subjects


def _labels(path: Path) -> dict[str, int]:
    """Each label's value by its name. The first version of nnU-Net has them the other way round."""
    if not path.is_file():
        return {}
    try:
        pairs = json.loads(path.read_bytes()).get("labels", {}).items()
        pairs = [(value, key) if key.isdecimal() else (key, value) for key, value in pairs]
    except (ValueError, AttributeError) as error:
        raise InputError(f"{path} is no JSON with an object of labels ({error}). Mend it.") from error
    return {str(name): int(value) for name, value in pairs if str(value).isdecimal() and 0 < int(value) < 256}
