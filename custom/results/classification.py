"""A classifier's results: predictions, embeddings and scores."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from custom.audit.scored import read_predictions
from custom.data.subject import Subject
from custom.files import read_csv, read_npz, write_csv, write_npz
from custom.metrics.scores import interval, patient_weights
from custom.networks.calibration import RECORD
from custom.results.base import Record, Results, fold_number, pool_table
from custom.targets import Target

logger = logging.getLogger(__name__)
UNFAMILIAR = "unlike the training data"


class ClassifierResults(Results):
    """Writes `predictions.csv` from the output `logits`, and `embeddings.npz` from the outputs named in `arrays`.

    It uses what a `Calibration` adds to the outputs.

    Args:
        target: what the network predicts.
        arrays: outputs to save, a row a subject. `disease` and `view` are NaN where `present` is false.
        extras: further results, such as explanations, which see the same samples.
    """

    def __init__(self, target: Target, arrays: Sequence[str] = ("disease",), extras: Sequence[Results] = ()) -> None:
        self.target, self.arrays, self.extras = target, arrays, extras

    def expect(self, subjects: Sequence[Subject]) -> None:
        for extra in self.extras:
            extra.expect(subjects)

    def add(self, subject: Subject, samples: list[dict[str, Any]], folder: Path) -> Record:
        (sample,) = samples
        outputs = sample["pred"]
        refusal, distance = _refusal(subject, sample), float(outputs.get("unfamiliarity", 0))
        answer = self.target.answer(outputs)
        row: dict[str, Any] = {"subject": subject["subject"]} | (dict.fromkeys(answer) if refusal else answer)
        row |= {key: subject.get(key) for key in ("label", "fold") if key in subject}
        calibration = {}
        if "calibration" in outputs:
            record = (float(f"{value:.7g}") for value in outputs["calibration"].tolist())
            calibration = dict(zip(RECORD, record, strict=True))
            row["unfamiliarity"] = distance
        row["warning"] = refusal or (None if distance <= 1 else UNFAMILIAR)
        if refusal:
            logger.warning("%s gets no diagnosis: %s.", subject["subject"], refusal)
        elif row["warning"]:
            logger.warning("The scan of %s is %s. Look at it before using its result.", subject["subject"], UNFAMILIAR)
        arrays = {}
        for name in self.arrays:
            value = torch.as_tensor(outputs[name]).cpu().clone()
            if "present" in outputs and name in ("disease", "view"):
                value[~outputs["present"].cpu().bool()] = torch.nan
            arrays[name] = (value.fill_(torch.nan) if refusal else value).numpy()
        extras = [{} if refusal else extra.add(subject, samples, folder) for extra in self.extras]
        return {"row": row, "calibration": calibration, "arrays": arrays, "extras": extras}

    def save(self, records: list[Record], folder: Path) -> None:
        table = pd.DataFrame([record["row"] for record in records])
        write_csv(folder / "predictions.csv", table)
        if records[0]["calibration"]:
            write_csv(folder / "calibration.csv", pd.DataFrame([records[0]["calibration"]]))
        arrays = {name: np.stack([record["arrays"][name] for record in records]) for name in self.arrays}
        write_npz(folder / "embeddings.npz", subject=np.array(table["subject"], dtype=str), **arrays)
        for number, extra in enumerate(self.extras):
            if kept := [record["extras"][number] for record in records if record["extras"][number]]:
                extra.save(kept, folder)

    def pool(self, fold_folders: list[Path], folder: Path) -> None:
        pool_table("predictions.csv", fold_folders, folder)
        pool_table("calibration.csv", fold_folders, folder)
        parts = [read_npz(fold / "embeddings.npz") for fold in fold_folders]
        # Each fold has a space of its own, so `fold` says which rows may be compared.
        numbers = np.repeat([fold_number(fold) for fold in fold_folders], [len(part["subject"]) for part in parts])
        pooled = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        write_npz(folder / "embeddings.npz", **pooled, fold=numbers)
        for extra in self.extras:
            extra.pool(fold_folders, folder)

    def score(self, folder: Path) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        table = self.target.known(read_predictions(folder)[0])
        if len(table):
            resampled = self.target.scores(table, patient_weights(table["patient"].tolist()))
            metrics = self._scores(table) | {"intervals": {name: interval(v) for name, v in resampled.items()}}
        if len(table) and "fold" in table:
            metrics["folds"] = {str(fold): self._scores(rows) for fold, rows in table.groupby("fold")}
        metrics |= self.target.describe()
        for extra in self.extras:
            metrics |= extra.score(folder)
        if (folder / "calibration.csv").exists():
            metrics["calibration"] = read_csv(folder / "calibration.csv").to_dict("records")
            predictions = read_csv(folder / "predictions.csv").drop_duplicates(["subject", "warning"])
            blank = predictions["prediction"].isna()
            metrics["unfamiliar"] = predictions.loc[predictions["warning"].notna() & ~blank, "subject"].tolist()
            metrics["undiagnosed"] = predictions[blank].set_index("subject")["warning"].to_dict()
        return metrics

    def _scores(self, table: pd.DataFrame) -> dict[str, Any]:
        return {name: float(value) for name, (value,) in self.target.scores(table, np.ones((1, len(table)))).items()}


def _refusal(subject: Subject, sample: dict[str, Any]) -> str | None:
    """Why the subject gets no diagnosis, if it gets none."""
    outputs = sample["pred"]
    if "doubt" in sample:  # a real heart may look unlike the training data, so cines are judged by their beat
        return sample["doubt"] if outputs.get("cines_only", True) else None
    # A label vouches for a scan's kind, and to leave out the odd ones would flatter the scores.
    if outputs.get("foreign") and not subject.get("label"):
        return f"the scan is {UNFAMILIAR}: another kind of picture, or turned or inverted"
    return None
