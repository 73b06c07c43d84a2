"""The studies, their submitted labels and the corrected cines, behind MONAI Label's datastore interface."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from monailabel.datastore.local import DataModel, ImageLabelModel, LocalDatastore

from custom.data.names import safe_name, suffix_of
from custom.data.outlines import as_view, given_of
from custom.data.volumes import read_image, write_like
from custom.errors import InputError
from custom.files import atomic, read_csv, write_csv
from custom.heart.corrections import voxel_counts
from custom.heart.structures import LONG_AXES
from custom.heart.study import examine
from custom.label.corrections import read_submission
from custom.label.segmenter import Segmenter
from custom.label.studies import Studies, Study

FINAL = "final"


class CineDatastore(LocalDatastore):
    """Keeps a label for each submitted frame in `labels/final`, and each corrected study in `results`."""

    def __init__(self, studies: Studies, segmenter: Segmenter) -> None:
        self.studies, self.segmenter, self.folder = studies, segmenter, studies.folder
        super().__init__(str(self.folder), extensions=("*.nii.gz", "*.nii", "*.nrrd"))

    # The base class would look for each image as a file in one flat folder.
    def _add_non_existing_images(self) -> int:
        self._init_from_datastore_file()
        old = self._datastore.objects
        fresh = {name: ImageLabelModel(image=DataModel(ext=".nii.gz")) for name in self.studies.images.keys() - old}
        self._datastore.objects = {name: fresh.get(name) or old[name] for name in self.studies.images}
        return len(self._datastore.objects.keys() ^ old.keys())

    def _remove_non_existing(self) -> int:
        self._init_from_datastore_file()
        objects = self._datastore.objects
        gone = [
            (n, tag) for n, entry in objects.items() for tag in entry.labels if not self._label_file(n, tag).exists()
        ]
        for name, tag in gone:
            del objects[name].labels[tag]
        return len(gone)

    def _label_file(self, name: str, tag: str) -> Path:
        return Path(super().get_label_uri(name, tag))

    def get_image_uri(self, image_id: str) -> str:
        return str(self.studies.file(image_id)) if image_id in self.studies.images else ""

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        study, frame = self.studies.find(image_id)
        file = self.studies.file(image_id)
        info = {"subject": study.subject["subject"], "view": study.scan.get("view"), "frames": study.frames}
        info |= {"frame": None if frame is None else frame + 1, "name": image_id + suffix_of(file), "path": str(file)}
        return super().get_image_info(image_id) | info

    def get_unlabeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        return [name for name in super().get_unlabeled_images() if self.studies.images[name][1] is not None]

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        """A whole cine's final label is its draft with the corrections."""
        study, frame = self.studies.images.get(label_id, (None, None))
        if study and frame is None and label_tag == FINAL and self.corrected_frames(study):
            self.save_results(study)
            return str(self._result_file(study))
        return super().get_label_uri(label_id, label_tag)

    def datalist(self, full_path: bool = True) -> list[dict[str, Any]]:
        return [
            {"image": self.get_image_uri(name), "label": self.get_label_uri(name, FINAL)}
            for name in self.get_labeled_images()
        ]

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        name = safe_name(image_id)
        read_image(image_filename)
        if name in self.studies.images:
            raise InputError(f"There is an image {name!r} already. Give this one another name.")
        with atomic(self.studies.uploads / (name + suffix_of(image_filename))) as partial:
            shutil.copyfile(image_filename, partial)
        self.studies.refresh()
        self.refresh()
        return name

    def remove_label(self, label_id: str, label_tag: str) -> None:
        study, frame = self.studies.find(label_id)
        whole = frame is None and label_tag == FINAL
        for name in map(study.frame_name, self.corrected_frames(study)) if whole else [label_id]:
            if super().get_label_uri(name, label_tag):
                self._label_file(name, label_tag).unlink()
        self.refresh()
        if label_tag == FINAL:
            self.save_results(study)

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        study, frame = self.studies.find(image_id)
        if label_tag != safe_name(label_tag):
            raise InputError(f"The tag {label_tag!r} is no plain name. Use final.")
        if label_tag != FINAL:
            return super().save_label(image_id, label_filename, label_tag, label_info)
        image = study.image()
        grid = image if frame is None else replace(image, array=image.array[..., [frame]])
        view = study.scan.get("view")
        outlines = read_submission(Path(label_filename), (label_info or {}).get("label_info"), grid, view)
        for index, mask in outlines.items():
            name = study.frame_name(index if frame is None else frame)
            write_like(self.folder / "labels" / FINAL / f"{name}.nii.gz", mask, image)
        self.refresh()
        return image_id

    def corrected_frames(self, study: Study) -> list[int]:
        return [frame for frame in range(study.frames) if self._datastore.label(study.frame_name(frame), FINAL)]

    def corrected(self, study: Study, draft: np.ndarray) -> np.ndarray:
        """`draft` (X, Y, Z, T), with the submitted frames in place of the model's."""
        mask = draft.copy()
        for frame in self.corrected_frames(study):
            outline = read_image(self._label_file(study.frame_name(frame), FINAL)).array
            if outline.shape[:3] != mask.shape[:3]:
                raise InputError(
                    f"The scan has changed since {study.frame_name(frame)} was outlined. Delete that label."
                )
            mask[..., frame] = outline[..., 0]
        return mask

    def save_results(self, study: Study) -> dict[str, Any]:
        """Bring the study's mask and its row of `measurements.csv` up to date, and give the measurements."""
        table_file, frames = self.folder / "results" / "measurements.csv", self.corrected_frames(study)
        rows = read_csv(table_file).to_dict("records") if table_file.is_file() else []
        key = {"subject": study.subject["subject"], "scan": f"{study.scan['stem']}_seg.nii.gz"}
        rows = [row for row in rows if not key.items() <= row.items()]
        answer: dict[str, Any] = {}
        if frames:
            image = study.image()
            whole = len(frames) == study.frames
            draft = np.zeros(image.array.shape, np.uint8) if whole else self.segmenter.draft(study)[0]
            write_like(self._result_file(study), mask := self.corrected(study, draft), image)
            answer = measured(study, mask, frames, None if whole else draft)
            listed = {"corrected_frames": " ".join(str(frame + 1) for frame in frames)}
            rows.append(key | answer["measurements"] | key | listed)  # the measurements have a `scan` of their own
        else:
            self._result_file(study).unlink(missing_ok=True)
        write_csv(table_file, pd.DataFrame(rows) if rows else pd.DataFrame(columns=list(key)))
        return answer

    def training_frames(self) -> pd.DataFrame:
        rows = []
        for name, item in zip(self.get_labeled_images(), self.datalist(), strict=True):
            study = self.studies.images[name][0]
            image, mask = (view, f"mask_{view}") if (view := study.scan.get("view")) in LONG_AXES else ("image", "mask")
            rows.append(
                {"subject": name, "patient": study.subject["patient"], image: item["image"], mask: item["label"]}
            )
        return pd.DataFrame(rows, columns=None if rows else ["subject", "patient", "image", "mask"])

    def _result_file(self, study: Study) -> Path:
        return self.folder / "results" / safe_name(study.subject["subject"]) / f"{study.scan['stem']}_seg.nii.gz"


def measured(
    study: Study, mask: np.ndarray, corrected: Sequence[int] = (), draft: np.ndarray | None = None
) -> dict[str, Any]:
    """`measurements` as in the command line's table, and each structure's `volumes_ml` by frame, as strict JSON.

    `mask` is the model's `draft` with the `corrected` frames in it.
    """
    reading: Any = {"corrected": tuple(corrected), "drafted": () if draft is None else voxel_counts(draft)}
    view = as_view(mask, study.image(), study.scan.get("view"), name=study.scan["stem"], **reading)
    found = examine([view], given_of(study.subject))
    curves = {} if found.reasons.keys() & {"single_slice", "no_stack", "no_heart"} else found.curves
    return {
        "measurements": {name: None if pd.isna(value) else value for name, value in found.row.items()},
        "volumes_ml": {name: curve.round(3).tolist() for name, curve in curves.items()},
        "corrected_frames": [frame + 1 for frame in corrected],
    }
