"""Result files. Each appears whole or not at all."""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

_TEXT_COLUMNS = dict.fromkeys(("subject", "patient", "label", "prediction"), str)
# What a spreadsheet would run gets an apostrophe in front, and so does text that already looks protected.
_FORMULA = re.compile(r"'*[=@+\-\t\r](?!\d+(\.\d+)?$)")


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """A temporary path with the same ending, which replaces `path` if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: str | Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: str | Path, content: Any) -> None:
    """Strict JSON: an undefined number becomes null."""
    write_text(path, json.dumps(_plain(content), indent=2) + "\n")


def read_json(path: str | Path) -> Any:
    return json.loads(Path(path).read_text(encoding="utf-8"))


def write_csv(path: str | Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would take for a formula is protected; `read_csv` restores it."""
    with atomic(path) as partial:
        _map_text(table, lambda text: f"'{text}" if _FORMULA.match(text) else text).to_csv(partial, index=False)


def read_csv(path: str | Path) -> pd.DataFrame:
    """A table from `write_csv`. Subjects, patients and classes stay text, also `007` and `NA`."""
    table = pd.read_csv(path, dtype=_TEXT_COLUMNS, keep_default_na=False, na_values=[""])
    return _map_text(table, lambda text: text.removeprefix("'") if _FORMULA.match(text) else text)


def write_npz(path: str | Path, **arrays: Any) -> None:
    with atomic(path) as partial:
        np.savez_compressed(partial, allow_pickle=False, **arrays)


def read_npz(path: str | Path) -> dict[str, np.ndarray]:
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def _map_text(table: pd.DataFrame, change: Any) -> pd.DataFrame:
    def cell(value: Any) -> Any:
        return change(value) if isinstance(value, str) else value

    table = table.rename(columns=cell)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(cell)
    return table


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, Path):
        return str(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
