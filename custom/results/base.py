"""What a bundle does with its network's outputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from custom.data.subject import Subject
from custom.files import read_csv, write_csv


class Results(ABC):
    """Collects outputs into files, and scores those files."""

    @abstractmethod
    def add(self, subject: Subject, sample: dict[str, Any], folder: Path) -> None:
        """Take one sample: the loader's keys, and the post-processed output as `pred`."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write what was collected."""

    @abstractmethod
    def pool(self, fold_folders: list[Path], folder: Path) -> None:
        """Join the files of a cross-validation's folds."""

    @abstractmethod
    def score(self, folder: Path) -> dict[str, Any]:
        """The content of `metrics.json`, from the saved files alone."""


def fold_number(fold_folder: Path) -> int:
    return int(fold_folder.name.removeprefix("fold"))


def pool_table(name: str, fold_folders: list[Path], folder: Path) -> None:
    """Join the folds' tables called `name`, with a `fold` column."""
    tables: Mapping[int, pd.DataFrame] = {
        fold_number(fold): read_csv(fold / name) for fold in fold_folders if (fold / name).exists()
    }
    if tables:
        write_csv(folder / name, pd.concat([table.assign(fold=number) for number, table in tables.items()]))
