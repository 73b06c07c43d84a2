"""What a bundle does with its network's outputs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from custom.data.subject import Subject
from custom.files import read_csv, read_npz, write_csv, write_npz

Record = dict[str, Any]  # JSON data and numpy arrays


class Results(ABC):
    """Turns outputs into files, and scores those files."""

    # Whether `add` may run in another thread, while the network goes on to the next subject.
    beside_network = False
    # Whether, as an extra of `ClassifierResults`, it is also written for a subject who gets no answer.
    for_declined = False

    def choose(self, subjects: Sequence[Subject]) -> list[str]:
        """Before any `add`, pick the few subjects that get a picture or an explanation. Returns their names."""
        return []

    @abstractmethod
    def add(self, subject: Subject, samples: list[dict[str, Any]], folder: Path) -> Record:
        """Write a subject's files, and return the record that `save` needs, in this run or a later one.

        A sample has the loader's keys, and the post-processed output as `pred`.
        """

    @abstractmethod
    def save(self, records: list[Record], folder: Path) -> None:
        """Write the cohort's files."""

    @abstractmethod
    def pool(self, fold_folders: list[Path], folder: Path) -> None:
        """Join the files of a cross-validation's folds."""

    def score(self, folder: Path) -> dict[str, Any]:
        """The content of `metrics.json`, from the saved files alone."""
        return {}


def pool_table(name: str, fold_folders: list[Path], folder: Path) -> None:
    """Join the folds' tables called `name`, with a `fold` column."""
    if tables := [read_csv(fold / name).assign(fold=_number(fold)) for fold in fold_folders if (fold / name).exists()]:
        write_csv(folder / name, pd.concat(tables))


def pool_embeddings(fold_folders: list[Path], folder: Path) -> None:
    """Join the folds' `embeddings.npz`. Each fold's model has its own space, so `fold` says which rows compare."""
    parts = [read_npz(fold / "embeddings.npz") for fold in fold_folders]
    pooled = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    folds = np.repeat([_number(fold) for fold in fold_folders], [len(part["subject"]) for part in parts])
    write_npz(folder / "embeddings.npz", **pooled, fold=folds)


def _number(fold_folder: Path) -> int:
    return int(fold_folder.name.removeprefix("fold"))
