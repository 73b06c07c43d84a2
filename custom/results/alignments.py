"""How each T1 scan was registered, kept for the report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from custom.data.datasets import SubjectDataset
from custom.data.subject import Subject
from custom.files import read_csv, read_npz, write_csv, write_npz
from custom.results.base import Record, Results
from custom.transforms.images import central_slices
from custom.transforms.registration import template

_SHOWN = 12


def _record(sample: Mapping[str, Any]) -> Record:
    slices = sample["alignment"].cpu().numpy().copy()
    return {"subject": sample["subject"], "agreement": float(sample["agreement"]), "slices": slices}


class Alignments(Results):
    """Writes every scan's agreement with the template to `alignment.csv`, and the worst ones' slices beside it."""

    def __init__(self) -> None:
        self.agreements: dict[str, float] = {}
        self.slices: dict[str, np.ndarray] = {}

    def include(self, *datasets: SubjectDataset) -> None:
        for dataset in datasets:
            for index in range(len(dataset)):
                if "alignment" not in (sample := dataset.prepared(index)):
                    return
                self._note(_record(sample))

    def add(self, subject: Subject, samples: list[dict[str, Any]], folder: Path) -> Record:
        return _record(samples[0]) if "alignment" in samples[0] else {}

    def _note(self, record: Record) -> None:
        self.agreements[record["subject"]], self.slices[record["subject"]] = record["agreement"], record["slices"]

    def save(self, records: list[Record], folder: Path) -> None:
        for record in records:
            self._note(record)
        if not self.agreements:
            return
        table = pd.DataFrame(self.agreements.items(), columns=["subject", "agreement"]).sort_values("agreement")
        write_csv(folder / "alignment.csv", table)
        worst = sorted(self.slices, key=self.agreements.__getitem__)[:_SHOWN]
        slices, outline = [self.slices[name] for name in worst], central_slices(template().brain)
        write_npz(folder / "alignment.npz", subject=worst, slices=slices, outline=outline)

    def pool(self, fold_folders: list[Path], folder: Path) -> None:
        for fold in (fold for fold in fold_folders if (fold / "alignment.csv").exists()):
            table, arrays = read_csv(fold / "alignment.csv"), read_npz(fold / "alignment.npz")
            self.agreements.update(zip(table["subject"], table["agreement"], strict=True))
            self.slices.update(zip(arrays["subject"].tolist(), arrays["slices"], strict=True))
        self.save([], folder)

    def score(self, folder: Path) -> dict[str, Any]:
        if not (folder / "alignment.csv").exists():
            return {}
        values = read_csv(folder / "alignment.csv")["agreement"]
        return {"alignment": {"scans": len(values), "least": values.min(), "median": values.median()}}
