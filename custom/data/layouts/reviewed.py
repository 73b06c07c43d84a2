"""A folder of our own results, as training data: the frames that readers have accepted in it."""

from typing import Any

from custom.data.layouts.folders import Folder, is_run
from custom.data.subject import Mask, Scan, Subject
from custom.errors import InputError
from custom.files import read_json
from custom.heart.structures import LONG_AXES, STRUCTURES, VENTRICLES


def read_reviewed(folder: Folder) -> list[Subject]:
    records = [file for file in folder.files if file.name == "heart.json" and file.parent.parent == folder.root]
    if not (records and is_run(folder.root)):
        return []
    subjects, others = [], []
    for file in records:
        record, place = read_json(file), file.parent
        accepted = record["tables"]["measurements"][0].get("review") == "accepted"
        scans: list[Any] = []
        for entry in record["scans"] if accepted else ():
            image, mask = place / f"{entry['stem']}.nii.gz", place / "accepted" / f"{entry['stem']}_mask.nii.gz"
            if image.is_file() and mask.is_file():
                source: Any = str(image)
                if entry["grid"]["stored_affine"]:  # the file's voxel size is not the true one
                    sizes = [sum(row[axis] ** 2 for row in entry["grid"]["affine"]) ** 0.5 for axis in range(3)]
                    source = {"files": [source], "voxel_size": sizes}
                labels = dict(STRUCTURES if entry["view"] in LONG_AXES else VENTRICLES)
                scan: Any = Scan(source=source, stem=entry["stem"], masks=[Mask(source=str(mask), labels=labels)])
                scans.append(scan | {key: entry[key] for key in ("view", "phase") if entry[key]})
        if scans:
            subjects.append(_subject(record, scans))
        else:
            others.append((place, "its scan is not among the results" if accepted else "no reader has accepted it"))
    if not subjects:
        raise InputError(
            f"{folder.root} holds results, and no accepted study with its scan. Accept some with "
            "clinical-bundles review, or give the folder of the scans."
        )
    folder.files = []  # the other masks are accounted for by their subjects
    for place, reason in others:
        folder.pass_over(reason, [place])
    return subjects


def _subject(record: dict[str, Any], scans: list[Scan]) -> Subject:
    person, (row,) = record["person"], record["tables"]["measurements"]
    name = person["subject"]
    subject = Subject(subject=name, patient=person.get("patient") or name, scans=scans, covariates=person["covariates"])
    if row["ed_frame"] and row["es_frame"]:
        subject["phases"] = {"ED": int(row["ed_frame"]) - 1, "ES": int(row["es_frame"]) - 1}
    if person["synthetic"]:
        subject["synthetic"] = True
    return subject
