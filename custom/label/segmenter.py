"""A segmentation bundle at work: its drafts of each study, and its rounds of fine-tuning."""

import math
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from custom.data.digests import digest, file_stamp
from custom.data.names import safe_name
from custom.data.outlines import is_long_axis, read_scan
from custom.data.subject import VIEWS
from custom.data.volumes import write_like
from custom.errors import InputError
from custom.files import copy_file, read_csv, read_json, write_json
from custom.heart.structures import LONG_AXES, LV, STRUCTURES
from custom.label.studies import Study
from custom.runs.in_process import run_bundle
from custom.weights.storage import WEIGHTS

TRAINING = {"max_epochs": 4, "steps_per_epoch": 50, "learning_rate": 0.0005, "val_split": 0.2}


class Segmenter:
    """`bundle` is only read. Fine-tuned bundles and drafts go to `folder`."""

    def __init__(self, name: str, bundle: Path, folder: Path) -> None:
        self.name, self.base = name, bundle
        # Rounds belong to the weights that they began with, not to a name.
        self.folder = folder / "models" / f"{name}-{digest((bundle / WEIGHTS).read_bytes())[:8]}"
        self._drafts = folder / "drafts" / name

    def rounds(self) -> list[dict[str, Any]]:
        return read_json(self.folder / "rounds.json") if (self.folder / "rounds.json").is_file() else []

    def bundle(self) -> Path:
        """The bundle in use. Training is another process, so this is looked up each time."""
        adopted = [entry["round"] for entry in self.rounds() if entry.get("adopted")]
        return self.folder / f"round{adopted[-1]}" if adopted else self.base

    def views(self) -> list[str]:
        """What the weights in use were trained on, at first or in a round."""
        rounds = [self.folder / f"round{entry['round']}" for entry in self.rounds() if entry.get("adopted")]
        learned = {view for bundle in (self.base, *rounds) for view in _trained_views(bundle)}
        return sorted(learned.union(LONG_AXES if "long_axes" in _any_view(self.bundle()) else ()))

    def last_draft(self, study: Study) -> dict[str, Any] | None:
        """The record of the study's latest draft; `current` says whether the weights in use made it."""
        file = self._drafts / study.name / "draft.json"
        record = read_json(file) if file.is_file() else {}
        return record | {"current": record["weights"] == self._stamp()} if record.get("scan") == study.stamp else None

    def draft(self, study: Study) -> tuple[np.ndarray, dict[str, Any]]:
        """The model's mask (X, Y, Z, T), and its record. Both are kept until the weights or the scan change."""
        record = self.last_draft(study)
        if not record or not record["current"]:
            return self.predict(study, self._drafts / study.name)
        return _read_mask(study, self._drafts / study.name), record

    def predict(self, study: Study, folder: Path) -> tuple[np.ndarray, dict[str, Any]]:
        """A new draft, written to `folder`. Of a view that the weights don't know it is empty, to be drawn by hand."""
        record: dict[str, Any] = {"weights": self._stamp(), "scan": study.stamp}
        image, view, known = study.image(), study.scan.get("view"), self.views()
        if unknown := bool(view and view not in known):
            mask = np.zeros(image.array.shape, np.uint8)
        else:
            mask = self._segment(study, folder, record)
            # A round may have taught them a view that no scan states.
            unknown = not view and self.bundle() == self.base and _trained_views(self.base) == ["sax"]
            unknown = unknown and is_long_axis(image, mask)
        if unknown:
            write_like(folder / "mask.nii.gz", mask := np.zeros_like(mask), image)
            record |= {"frames": [1.0] * study.frames, "phases": {}, "uncertainty": 1.0}
            record["warning"] = (
                f"These weights know {', '.join(known)} only, so this draft is empty. Outline some frames of this "
                "view and train, or serve a bundle that knows it."
                if view
                else "This scan seems to be a long axis, so its draft is empty. Put 2ch, 3ch or 4ch in its file's name."
            )
        write_json(folder / "draft.json", record)
        return mask, record

    def _segment(self, study: Study, folder: Path, record: dict[str, Any]) -> np.ndarray:
        with tempfile.TemporaryDirectory() as scratch:
            out, alone = Path(scratch), [study.alone()]
            views = _any_view(self.bundle())
            run_bundle(self.bundle(), "inference.json", report=False, subjects=alone, output_dir=out, **views)
            copy_file(
                out / safe_name(study.subject["subject"]) / f"{study.scan['stem']}_seg.nii.gz", folder / "mask.nii.gz"
            )
            row = read_csv(out / "measurements.csv").iloc[0]
            record["frames"] = read_csv(out / "volumes.csv")["uncertainty"].tolist()
        mask = _read_mask(study, folder)
        phases = {"ED": row["ed_frame"] - 1, "ES": row["es_frame"] - 1}
        # A draft that is too poor to measure is the one whose extremes most need outlining.
        if pd.isna(phases["ED"]) and np.ptp(lv := (mask == LV).sum((0, 1, 2))):
            phases = {"ED": lv.argmax(), "ES": lv.argmin()}
        record["phases"] = {phase: int(frame) for phase, frame in phases.items() if pd.notna(frame)}
        record["uncertainty"] = float(row["uncertainty"])
        return mask

    def _stamp(self) -> str:
        files = [self.bundle() / WEIGHTS, self.bundle() / "configs" / "inference.json"]
        return digest([file_stamp(file) for file in files if file.exists()])

    def fine_tune(self, frames: pd.DataFrame, request: Mapping[str, Any]) -> dict[str, Any]:
        """Train on `frames` (a cohort table), and adopt the result unless its Dice is lower."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.folder / ".lock", timeout=0):
                rounds = self.rounds()
                entry = self._round(len(rounds) + 1, frames, _settings(request), rounds)
                write_json(self.folder / "rounds.json", [*rounds, entry])
        except Timeout:
            raise InputError(f"{self.name} is being trained already. Wait for that, or stop it.") from None
        return entry

    def _round(
        self, number: int, frames: pd.DataFrame, settings: dict[str, Any], earlier: Sequence[Mapping[str, Any]]
    ) -> dict[str, Any]:
        parts = split_patients(frames["patient"].tolist(), settings.pop("val_split"), earlier)
        frames = frames.assign(split=np.where(frames["patient"].isin(parts["validation"]), "validation", "train"))
        start, run = self.bundle(), self.folder / f"round{number}"
        shutil.rmtree(run, ignore_errors=True)  # only a round that was stopped can be there
        common: dict[str, Any] = {"labels": STRUCTURES, "columns": None, "official_split": False}
        with tempfile.TemporaryDirectory() as scratch:
            table, held_out, before = (Path(scratch) / name for name in ("all.csv", "held_out.csv", "before"))
            frames.to_csv(table, index=False)
            frames[frames["split"] == "validation"].to_csv(held_out, index=False)
            scoring: dict[str, Any] = {"dataset_dir": held_out, "output_dir": before, "tracking_uri": "off"}
            run_bundle(start, "train.json", "evaluate.json", report=False, **_any_view(start), **scoring, **common)
            run_bundle(start, "train.json", dataset_dir=table, output_dir=run, pretrained=start, **settings, **common)
            dice = {key: read_json(f / "metrics.json")["dice"] for key, f in (("before", before), ("after", run))}
        return {
            "round": number,
            "dice_before": dice["before"],
            "dice_after": dice["after"],
            "adopted": dice["after"] >= dice["before"],
            "frames": len(frames),
            **parts,
        }

    def progress(self) -> dict[str, Any]:
        """The epochs that a running round has finished."""
        history = self.folder / f"round{len(self.rounds()) + 1}" / "history.csv"
        return {"epoch": len(read_csv(history))} if history.is_file() else {}


def split_patients(patients: Sequence[str], share: float, earlier: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
    """`train` and `validation`. A patient stays in its part for good, so no round is scored on what was learnt."""
    parts = {name: {patient for entry in earlier for patient in entry[name]} for name in ("train", "validation")}
    present = set(patients)
    new = sorted(present - parts["train"] - parts["validation"], key=digest)
    wanted = min(max(round(share * len(present)), 1), len(present) - 1) - len(parts["validation"] & present)
    parts["validation"] |= set(new[: max(wanted, 0)])
    split = {"train": sorted(present - parts["validation"]), "validation": sorted(present & parts["validation"])}
    if not all(split.values()):
        raise InputError(
            f"Training needs submitted labels of a patient to learn from and of another to check on, and has those "
            f"of {len(present)}. Submit a label of one more patient."
        )
    return split


def _trained_views(bundle: Path) -> list[str]:
    return read_json(bundle / "configs" / "inference.json").get("trained_views", ["sax"])


def _any_view(bundle: Path) -> dict[str, Any]:
    """The settings with which a bundle outlines every scan, the long axes with their own network if it has one."""
    long_axes = read_json(bundle / "configs" / "inference.json").get("long_axes")
    return {"trained_views": VIEWS} | ({"long_axes": True} if long_axes else {})


def _read_mask(study: Study, folder: Path) -> np.ndarray:
    return read_scan({**study.scan, "source": str(folder / "mask.nii.gz")}).array.astype(np.uint8)


def _settings(request: Mapping[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name, default in TRAINING.items():
        try:
            settings[name] = type(default)(request.get(name, default))
        except (TypeError, ValueError, OverflowError):
            settings[name] = math.nan
        if not 0 < settings[name] < (1 if name == "val_split" else math.inf):
            limit = "between 0 and 1" if name == "val_split" else "above 0"
            raise InputError(f"{name} is {request[name]!r}, but must be a number {limit}.")
    settings["epochs"] = settings.pop("max_epochs")
    return settings
