"""A classifier's results: predictions, embeddings and scores."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from custom.data.subject import Subject
from custom.files import read_csv, write_csv, write_npz
from custom.metrics.scores import interval, patient_weights
from custom.networks.calibration import RECORD
from custom.results.base import Record, Results, pool_embeddings, pool_table
from custom.results.declining import Check, another_kind_of_scan, doubted_on_reading
from custom.targets import Target
from custom.targets.scored import read_predictions

logger = logging.getLogger(__name__)


class ClassifierResults(Results):
    """Writes `predictions.csv` from the output `logits`, and `embeddings.npz` from the outputs named in `arrays`.

    It uses what a `Calibration` adds to the outputs.

    Args:
        target: what the network predicts.
        arrays: outputs to save, a row a subject. `disease` and `view` are NaN where `present` is false.
        extras: further results, such as explanations, which see the same samples, and the row as their `answer`.
        checks: the first that gives a reason declines the subject.
    """

    def __init__(
        self,
        target: Target,
        arrays: Sequence[str] = ("disease",),
        extras: Sequence[Results] = (),
        checks: Sequence[Check] = (doubted_on_reading, another_kind_of_scan),
    ) -> None:
        self.target, self.arrays, self.extras, self.checks = target, arrays, extras, checks

    def choose(self, subjects: Sequence[Subject]) -> list[str]:
        return [name for extra in self.extras for name in extra.choose(subjects)]

    def add(self, subject: Subject, samples: list[dict[str, Any]], folder: Path) -> Record:
        (sample,) = samples
        outputs = sample["pred"]
        answer = self.target.answer(outputs)
        refusal = next(filter(None, (check(sample, answer) for check in self.checks)), None)
        row: dict[str, Any] = {"subject": subject["subject"]} | (dict.fromkeys(answer) if refusal else answer)
        row |= self.target.beside(subject, row, outputs)
        row |= {key: subject.get(key) for key in ("label", "fold") if key in subject}
        calibration = {}
        if "calibration" in outputs:
            record = (float(f"{value:.7g}") for value in outputs["calibration"].tolist())
            calibration = dict(zip(RECORD, record, strict=True))
            row["unfamiliarity"] = float(outputs.get("unfamiliar_preparation", outputs["unfamiliarity"]))
        row["warning"] = refusal
        if refusal:
            logger.warning("%s gets no answer: %s.", subject["subject"], refusal)
        arrays = {}
        for name in self.arrays:
            value = torch.as_tensor(outputs[name]).cpu().clone()
            if "present" in outputs and name in ("disease", "view"):
                value[~outputs["present"].cpu().bool()] = torch.nan
            arrays[name] = (value.fill_(torch.nan) if refusal else value).numpy()
        samples = [sample | {"answer": row}]
        extras = [
            extra.add(subject, samples, folder) if extra.for_declined or not refusal else {} for extra in self.extras
        ]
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
        pool_embeddings(fold_folders, folder)
        for extra in self.extras:
            extra.pool(fold_folders, folder)

    def score(self, folder: Path) -> dict[str, Any]:
        """The scores are those of the subjects who got an answer. `declined_as_errors` has them for everyone."""
        metrics: dict[str, Any] = {}
        predictions = read_predictions(folder)[0]
        if len(table := self.target.known(predictions)):
            metrics = _with_intervals(self.target.scores, table)
            metrics["declined_as_errors"] = _with_intervals(self.target.scores_of_all, table)
        if len(table) and "fold" in table:
            metrics["folds"] = {str(fold): _values(self.target.scores, rows) for fold, rows in table.groupby("fold")}
        metrics |= self.target.describe(table)
        for extra in self.extras:
            metrics |= extra.score(folder)
        if (folder / "calibration.csv").exists():
            metrics["calibration"] = read_csv(folder / "calibration.csv").to_dict("records")
        declined = predictions[predictions["prediction"].isna()]
        return metrics | {"undiagnosed": dict(zip(declined["subject"], declined.get("warning", ()), strict=True))}


def _values(scores: Callable, table: pd.DataFrame) -> dict[str, Any]:
    return {name: float(value) for name, (value,) in scores(table, np.ones((1, len(table)))).items()}


def _with_intervals(scores: Callable, table: pd.DataFrame) -> dict[str, Any]:
    resampled = scores(table, patient_weights(table["patient"].tolist()))
    return _values(scores, table) | {"intervals": {name: interval(values) for name, values in resampled.items()}}
