"""A masked autoencoder's results: reconstructions, features, and errors beside those of interpolation."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from custom.data.names import safe_name
from custom.data.subject import Subject
from custom.files import read_csv, write_csv, write_npz
from custom.metrics.scores import interval, patient_weights
from custom.results.base import Record, Results, pool_embeddings, pool_table

ERRORS = "reconstruction.csv"


def hidden_error(sample: Mapping[str, Any], output: str) -> float:
    """The mean squared error of an output over a subject's hidden pixels."""
    outputs = sample["pred"]
    difference = outputs[output].cpu() - sample["image"].cpu()
    return float(difference[outputs["hidden"].cpu()].square().mean())


def clips_file(folder: Path, subject: str) -> Path:
    return folder / safe_name(subject) / "reconstruction.npz"


class ReconstructionResults(Results):
    """Writes `reconstruction.csv` and `embeddings.npz`, a row a subject, and `SUBJECT/reconstruction.npz`."""

    def add(self, subject: Subject, samples: list[dict[str, Any]], folder: Path) -> Record:
        (sample,) = samples
        arrays = {name: value.cpu().numpy() for name, value in sample["pred"].items()}
        placement = sample["placement"].numpy()
        write_npz(
            clips_file(folder, subject["subject"]),
            original=sample["image"].cpu().numpy(),
            scan=np.array([subject["scans"][int(index)]["stem"] for index in placement[:, 0]]),
            slice=placement[:, 1].astype(int),
            first_voxel=placement[:, 2:4],
            voxels_per_pixel=placement[:, 4:6],
            **arrays,
        )
        row = {"subject": subject["subject"], "clips": len(placement), "loss": hidden_error(sample, "reconstruction")}
        row["interpolation_loss"] = hidden_error(sample, "interpolation")
        return {"row": row, "features": arrays["features"].mean(axis=0)}

    def save(self, records: list[Record], folder: Path) -> None:
        table = pd.DataFrame([record["row"] for record in records])
        write_csv(folder / ERRORS, table)
        features = np.stack([record["features"] for record in records])
        write_npz(folder / "embeddings.npz", subject=np.array(table["subject"], str), features=features)

    def pool(self, fold_folders: list[Path], folder: Path) -> None:
        pool_table(ERRORS, fold_folders, folder)
        pool_embeddings(fold_folders, folder)

    def score(self, folder: Path) -> dict[str, Any]:
        table = read_csv(folder / ERRORS).merge(read_csv(folder / "cohort.csv")[["subject", "patient"]], on="subject")
        losses = table[["loss", "interpolation_loss"]]
        weights = patient_weights(table["patient"].fillna(table["subject"]).tolist())
        learned, plain = (weights @ losses.to_numpy() / weights.sum(axis=1, keepdims=True)).T
        with np.errstate(invalid="ignore", divide="ignore"):  # a still cine may be interpolated without error
            ratio, resampled = np.divide(*losses.mean()), learned / plain
        return {name: float(mean) for name, mean in losses.mean().items()} | {
            "intervals": {"loss": interval(learned), "interpolation_loss": interval(plain)},
            "against_interpolation": {
                "ratio": ratio,
                "interval": interval(resampled),
                "better": int((table["loss"] < table["interpolation_loss"]).sum()),
                "scored": len(table),
            },
        }
