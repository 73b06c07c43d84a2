"""What a client can ask for: a mask, class probabilities or features, or a round of training."""

import tempfile
from pathlib import Path
from typing import Any

import SimpleITK as sitk
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.train import TrainTask

from custom.data.volumes import write_like
from custom.errors import InputError
from custom.files import read_json, write_json
from custom.heart.structures import LONG_AXES, STRUCTURES, VENTRICLES
from custom.label.datastore import CineDatastore, measured
from custom.label.segmenter import TRAINING, Segmenter
from custom.runs.in_process import results_table, run_bundle
from custom.weights.storage import WEIGHTS

Answer = tuple[str | None, dict[str, Any]]


class Segment(InferTask):
    """A mask on the image's grid. A whole cine's holds the frames that were corrected."""

    def __init__(self, segmenter: Segmenter, datastore: CineDatastore, description: str) -> None:
        super().__init__(InferType.SEGMENTATION, dict(STRUCTURES), 3, description)
        self.segmenter, self.datastore = segmenter, datastore

    def is_valid(self) -> bool:
        return True

    def get_path(self, validate: bool = True) -> str:
        return str(self.segmenter.bundle() / WEIGHTS)

    def __call__(self, request: dict[str, Any]) -> Answer:
        study, frame = request["study"], request["frame"]
        corrected, draft = [], None
        if request["stored"]:
            mask, record = self.segmenter.draft(study)
            if frame is None and request.get("corrections", True):
                draft, corrected = mask, self.datastore.corrected_frames(study)
                mask = self.datastore.corrected(study, draft)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                mask, record = self.segmenter.predict(study, Path(scratch))
        if frame is not None:
            mask = mask[..., [frame]]
        names = STRUCTURES if study.scan.get("view") in LONG_AXES else VENTRICLES
        answer = {"label_names": names, "weights": self.get_path(), **measured(study, mask, corrected, draft)}
        answer["uncertainty"] = record["uncertainty"] if frame is None else record["frames"][frame]
        if "warning" in record:
            answer["warning"] = record["warning"]
        # The server deletes the file once it has answered.
        with tempfile.NamedTemporaryFile(suffix=".nii.gz", delete=False) as file:
            path = Path(file.name)
        write_like(path, mask, study.image())
        if mask.shape[3] == 1 and request.get("result_extension") == ".nrrd":
            path = _as_nrrd(path)
        return str(path), answer


def _as_nrrd(path: Path) -> Path:
    converted = path.with_suffix("").with_suffix(".nrrd")
    try:
        sitk.WriteImage(sitk.ReadImage(path), converted, True)
    except RuntimeError:  # ITK refuses a sheared grid
        return path
    path.unlink()
    return converted


class Predict(InferTask):
    """A classifier's probabilities or number, or the autoencoder's features, from all of the subject's scans."""

    def __init__(self, bundle: Path, metadata: dict[str, Any]) -> None:
        classes = metadata["network_data_format"]["outputs"]["pred"].get("channel_def", {})
        classifier = metadata["task"].endswith("classification")
        labels = {name.strip(): int(index) for index, name in classes.items()} if classifier else {}
        super().__init__(
            InferType.CLASSIFICATION if classifier else InferType.OTHERS, labels, 3, metadata["description"]
        )
        self.bundle = bundle

    def is_valid(self) -> bool:
        return True

    def get_path(self, validate: bool = True) -> str:
        return str(self.bundle / WEIGHTS)

    def __call__(self, request: dict[str, Any]) -> Answer:
        subject = request["study"].subject.copy()
        subject.pop("label", None)
        if "tr" in request:
            if not isinstance(request["tr"], int | float) or not request["tr"] > 0:
                raise InputError(f"tr is {request['tr']!r}, but must be the seconds between volumes.")
            subject["tr"] = request["tr"]
        with tempfile.TemporaryDirectory() as scratch:
            run_bundle(self.bundle, "inference.json", report=False, subjects=[subject], output_dir=scratch)
            row = results_table([subject], Path(scratch)).iloc[0]
        answer = {"subject": subject["subject"]}
        if "features" in row:
            return None, answer | {"features": row["features"]}
        if "low" in row:
            declined = isinstance(row["warning"], str)
            answer |= {"target": next(iter(self.labels)), "prediction": []} | (
                {"warning": row["warning"]} if declined else {}
            )
            columns = {"value": "prediction", "low": "low", "high": "high"}
            return None, answer | {key: None if declined else float(row[name]) for key, name in columns.items()}
        if not isinstance(row["prediction"], str):
            return None, answer | {"class": None, "prediction": [], "warning": row["warning"]}
        answer["candidates"] = row["candidates"]
        scores = {str(name)[2:]: float(value) for name, value in row.items() if str(name).startswith("p_")}
        # `prediction` is MONAI Label's own form.
        listed = [{"idx": index, "label": name, "score": scores[name]} for index, name in enumerate(scores)]
        listed.sort(key=lambda entry: entry["label"] != row["prediction"])
        return None, {**answer, "class": row["prediction"], "probabilities": scores, "prediction": listed}


class FineTune(TrainTask):
    def __init__(self, segmenter: Segmenter) -> None:
        super().__init__("Fine-tune on the submitted frames. The new weights are used unless their Dice is lower.")
        self.segmenter, self._state = segmenter, segmenter.folder / "state.json"

    def config(self) -> dict[str, Any]:
        return dict(TRAINING)

    def stats(self) -> dict[str, Any]:
        """The last round; `best_metric`, `epoch` and `total_epochs` feed Slicer's bars."""
        stats = read_json(self._state) if self._state.is_file() else {}
        for last in self.segmenter.rounds()[-1:]:
            stats |= last | {"best_metric": max(last["dice_before"], last["dice_after"])}
        return stats | self.segmenter.progress() | {"bundle": str(self.segmenter.bundle())}

    def __call__(self, request: dict[str, Any], datastore: CineDatastore) -> dict[str, Any]:
        write_json(self._state, {"epoch": 0, "total_epochs": request.get("max_epochs", TRAINING["max_epochs"])})
        try:
            entry = self.segmenter.fine_tune(datastore.training_frames(), request)
        except InputError as error:
            write_json(self._state, {"error": str(error)})
            raise
        self._state.unlink(missing_ok=True)
        outcome = "The new weights are in use." if entry["adopted"] else "The old weights stay in use."
        print(f"Dice was {entry['dice_before']:.3f}, and is {entry['dice_after']:.3f}. {outcome}", flush=True)
        return self.stats()
