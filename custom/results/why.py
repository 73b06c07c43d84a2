"""Why a heart gets its diagnosis, or none, in words: for `predictions.csv`, `reasons.csv` and the patient's page."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from custom.data.names import safe_name
from custom.data.subject import Subject
from custom.files import read_json, write_csv, write_json
from custom.heart.diagnosis import Comparison
from custom.results.base import Record, Results, pool_table
from custom.results.mask_files import RECORD
from custom.results.signs import evidence_for
from custom.targets import Target

DIAGNOSIS, REASONS = "diagnosis.json", "reasons.csv"
_FAR, _MOST_FAR = 4, 0.25  # standard deviations, and the share of a heart's measurements that may lie so far out


def unfamiliar_heart(
    target: Target, names: Sequence[str], sample: Mapping[str, Any], answer: Mapping[str, Any]
) -> str | None:
    """The check that declines a heart with no measurement, or one that is unlike the class it would be given."""
    outputs = _arrays(sample)
    if not np.any(outputs.get("anatomy_shares")):  # the images alone decide, or the bundle is of an earlier format
        return None
    if not outputs["anatomy_used"].any():
        return _unmeasured(sample)
    return _comparison(target, names, outputs).objection(target.names.index(answer["prediction"]))


def unlike_training_hearts(sample: Mapping[str, Any], answer: Mapping[str, Any]) -> str | None:
    """The same check for a number. It declines a heart that has many measurements far outside the training hearts'."""
    outputs = _arrays(sample)
    if not np.any(outputs.get("anatomy_ranges")):  # the images alone decide
        return None
    if not (used := outputs["anatomy_used"].astype(bool)).any():
        return _unmeasured(sample)
    if (far := (np.abs(outputs["anatomy_scores"][used]) >= _FAR - 1e-3).sum()) > _MOST_FAR * used.sum():
        return f"the heart is unlike the training data: {far} of its measurements lie far outside that range"
    return None


def _unmeasured(sample: Mapping[str, Any]) -> str:
    return f"nothing that the model needs could be measured. {sample['unmeasured']}".rstrip(". ")


class DiagnosisResults(Results):
    """An extra of `ClassifierResults`, after `HeartResults`. `names` are those of the model's signs.

    It writes `reasons.csv`, and for each patient's page `SUBJECT/diagnosis.json`, which holds only while the study's
    `content` stays the same.
    """

    for_declined = True

    def __init__(self, target: Target, names: Sequence[str]) -> None:
        self.target, self.names = target, names

    def add(self, subject: Subject, samples: list[dict[str, Any]], folder: Path) -> Record:
        outputs, answer, classes = _arrays(samples[0]), samples[0]["answer"], self.target.names
        if "anatomy_shares" not in outputs:
            return {}
        reasons: dict[str, list[str]] = {}
        diagnosis = {"declined": answer["warning"]}
        if (called := answer["prediction"]) is not None:
            likeliest = sorted(classes, key=lambda name: (name != called, -answer[f"p_{name}"]))
            order = [classes.index(name) for name in likeliest]
            reasons = _comparison(self.target, self.names, outputs).reasons(order, evidence_for(order[0], outputs))
            candidates = [name for name in likeliest if f"; {name}; " in f"; {answer['candidates']}; "]
            diagnosis = reasons | {
                "candidates": [(name, answer[f"p_{name}"]) for name in candidates],
                "next": (likeliest[1], answer[f"p_{likeliest[1]}"]),
                "healthy": called == self.target.control,
                "classes": classes,
                "in_part": bool(outputs["anatomy_sureness"] < 1),
            }
        if (record := folder / safe_name(subject["subject"]) / RECORD).is_file():
            write_json(record.with_name(DIAGNOSIS), diagnosis | {"content": read_json(record)["content"]})
        row = {"subject": subject["subject"], "prediction": called}
        return {"rows": [row | {"side": side, "reason": text} for side, texts in reasons.items() for text in texts]}

    def save(self, records: list[Record], folder: Path) -> None:
        rows = [row for record in records for row in record["rows"]]
        write_csv(folder / REASONS, pd.DataFrame(rows, columns=["subject", "prediction", "side", "reason"]))

    def pool(self, fold_folders: list[Path], folder: Path) -> None:
        pool_table(REASONS, fold_folders, folder)


def _arrays(sample: Mapping[str, Any]) -> dict[str, Any]:
    outputs = sample["pred"].items()
    return {
        key: torch.as_tensor(value).cpu().numpy() for key, value in outputs if key.startswith(("anatomy_", "signs"))
    }


def _comparison(target: Target, names: Sequence[str], outputs: Mapping[str, np.ndarray]) -> Comparison:
    control = target.names.index(target.control) if target.control else None
    ranges, shares = outputs["anatomy_ranges"], outputs["anatomy_shares"]
    return Comparison(names, outputs["signs"], target.names, ranges, shares, control)
