"""Cross-validations on the same folds, compared by resampling the same patients in all of them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from custom.data.names import safe_name
from custom.files import read_csv, read_json, write_csv
from custom.metrics.scores import interval, patient_weights
from custom.targets import target_of
from custom.targets.scored import read_predictions

# The first that a bundle gives is its main score.
SCORES = (
    *("auroc", "auprc", "accuracy", "f1", "sensitivity", "specificity", "mae", "r2", "correlation"),
    *("dice", "hd95", "loss", "declined"),
)


def compare_runs(root: Path, names: Sequence[str]) -> dict[str, Any]:
    """Each row's scores, and their differences from the first row's. They also go into `ablation.csv`."""
    patients = pd.Index(read_csv(root / "cohort.csv")["patient"].unique())
    draws = patient_weights(patients.tolist())
    rows: list[dict[str, Any]] = []
    reference: dict[str, np.ndarray] = {}
    for name in names:
        folder = root / safe_name(name)
        pooled = read_json(folder / "metrics.json")
        numbers = read_csv(folder / "splits.csv")["fold"].unique()
        folds = pd.DataFrame([read_json(folder / f"fold{number}" / "metrics.json") for number in numbers])
        resampled = _resample(folder, pooled, lambda scored: draws[:, patients.get_indexer(scored)])
        scores = {}
        for key in (key for key in SCORES if key in pooled):
            values = folds[key].astype(float)
            score = {"mean": values.mean(), "sd": values.std(), "pooled": _number(pooled[key])}
            if key in resampled:
                score["low"], score["high"] = interval(resampled[key])
            if key in reference:
                score["difference"] = score["pooled"] - rows[0]["scores"][key]["pooled"]
                score |= _paired(resampled[key] - reference[key])
            scores[key] = score
        reference = reference or resampled
        rows.append({"name": name, "folder": folder.name, "scores": scores})
    flat = [{f"{k}_{part}": v for k, score in row["scores"].items() for part, v in score.items()} for row in rows]
    table = pd.DataFrame(flat, columns=list(flat[-1]))
    table.insert(0, "name", list(names))
    write_csv(root / "ablation.csv", table)
    return {"rows": rows}


def _number(value: float | None) -> float:
    return np.nan if value is None else value


def _resample(
    folder: Path, metrics: dict[str, Any], weights_of: Callable[[pd.Series], np.ndarray]
) -> dict[str, np.ndarray]:
    """Each score for each resample. `weights_of(patients)` is (resamples, patients)."""
    if (folder / "predictions.csv").exists():
        target = target_of(metrics)
        table = target.known(read_predictions(folder)[0])
        return target.scores(table, weights_of(table["patient"]))
    if not (folder / "scores.csv").exists():
        return {}
    table = read_csv(folder / "scores.csv")
    table = table.merge(read_csv(folder / "cohort.csv")[["subject", "patient"]], on="subject", suffixes=("_", ""))
    weights = weights_of(table["patient"])
    with np.errstate(invalid="ignore"):
        return {
            key: weights @ table[key].fillna(0).to_numpy(float) / (weights @ table[key].notna().to_numpy(float))
            for key in SCORES
            if key in table
        }


def _paired(differences: np.ndarray) -> dict[str, float]:
    low, high = interval(differences)
    defined = differences[~np.isnan(differences)]
    tail = (1 + min((defined <= 1e-12).sum(), (defined >= -1e-12).sum())) / (1 + len(defined))
    return {"difference_low": low, "difference_high": high, "p": min(2 * float(tail), 1.0)}
