"""Reads and writes result files. Each is written whole or not at all, and never replaces a file of the user's."""

import hashlib
import json
import math
import os
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from custom.errors import InputError

_PARTIAL = ".partial-"
_TEXT_COLUMNS = dict.fromkeys(("subject", "patient", "label", "prediction", "candidates", "class"), str)
_TEXT_COLUMNS |= dict.fromkeys(("reader", "conclusion", "corrected_frames"), str)
# What a spreadsheet would run gets an apostrophe in front, and so does text that already looks protected.
_FORMULA = re.compile(r"'*[=@+\-\t\r](?!\d+(\.\d+)?$)")


class Ledger:
    """The list of what runs have written in a folder, kept there as `.written`.

    A file is ours if its name and content are listed, and any other file is the user's. File times play no part, so
    a folder can be copied. While a ledger is open, `atomic` replaces and `discard` deletes only our files.
    """

    _open: ClassVar[list["Ledger"]] = []
    _reading = threading.Lock()

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.file = self.folder / ".written"
        self._known: dict[str, list[list[Any]]] = {}
        self._read = 0  # bytes

    def __enter__(self) -> Self:
        self._open.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        self._open.remove(self)

    @classmethod
    def over(cls, path: Path) -> "Ledger | None":
        """The open ledger of the folder that `path` lies in."""
        return next((one for one in reversed(cls._open) if path.parent.resolve().is_relative_to(one.folder)), None)

    def wrote(self, path: Path) -> bool:
        return path.is_file() and signature(path) in self._lines.get(self._name(path), ())

    def check(self, path: Path) -> None:
        if path.exists() and not self.wrote(path):
            raise InputError(
                f"{path} is in the way, and is not as a run left it. Move it, or choose another output_dir."
            )

    def add(self, path: Path, content: Path) -> None:
        """List `path` as ours when it holds what the file `content` holds."""
        if (facts := signature(content)) not in self._lines.get(self._name(path), ()):
            self._append(path, facts)

    def note(self, path: Path, note: Any) -> None:
        """Remember something about `path`, also after the file is changed or deleted."""
        if self.notes(path)[-1:] != [note]:
            self._append(path, [note])

    def notes(self, path: Path) -> list[Any]:
        """The notes on `path`, from the oldest to the latest."""
        return [facts[0] for facts in self._lines.get(self._name(path), ()) if len(facts) == 1]

    def noted(self, **wanted: Any) -> list[Path]:
        """The files that have a note with these values."""
        return [
            self.folder / name
            for name, lines in list(self._lines.items())
            if any(len(facts) == 1 and wanted.items() <= facts[0].items() for facts in lines)
        ]

    @property
    def _lines(self) -> dict[str, list[list[Any]]]:
        """The ledger's lines by file name. Those that any process has added since the last call are read first."""
        with self._reading, suppress(FileNotFoundError), self.file.open("rb") as file:
            file.seek(self._read)
            for line in file.read().splitlines():
                with suppress(ValueError):  # a full disk has cut it short
                    name, *facts = json.loads(line.decode())
                    self._known.setdefault(name, []).append(facts)
            self._read = file.tell()
        return self._known

    def _append(self, path: Path, facts: list[Any]) -> None:
        with self.file.open("a", encoding="ascii") as file:
            file.write(f"\n{json.dumps([self._name(path), *facts])}")

    def _name(self, path: Path) -> str:
        return (path.parent.resolve() / path.name).relative_to(self.folder).as_posix()


def signature(path: Path) -> list[Any]:
    """A file's size and a digest of its first 4 MB, since a checkpoint may have gigabytes."""
    with path.open("rb") as file:
        return [path.stat().st_size, hashlib.sha256(file.read(2**22)).hexdigest()[:16]]


def is_ours(path: Path) -> bool:
    return (ledger := Ledger.over(path)) is not None and ledger.wrote(path)


def discard(*paths: Path) -> None:
    """Delete our files among `paths` and inside them, and the folders that this leaves empty."""
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            discard(*path.iterdir())
            with suppress(OSError):
                path.rmdir()
        elif is_ours(path) or path.name.startswith(_PARTIAL):
            path.unlink()


@contextmanager
def atomic(path: str | Path, listed: bool = True) -> Iterator[Path]:
    """A temporary path with the same ending, which replaces `path` if the block succeeds.

    A file that is not `listed` in the ledger is written for the user, and is theirs.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{_PARTIAL}{os.getpid()}-{path.name}")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        if listed and (ledger := Ledger.over(path)):
            ledger.check(path)
            ledger.add(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def copy_file(source: Path, target: Path) -> None:
    with atomic(target) as partial:
        shutil.copyfile(source, partial)


def write_text(path: str | Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: str | Path, content: Any) -> None:
    """Strict JSON: an undefined number becomes null."""
    write_text(path, json.dumps(plain(content), indent=2) + "\n")


def read_json(path: str | Path) -> Any:
    return json.loads(Path(path).read_text(encoding="utf-8"))


def write_csv(path: str | Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would take for a formula is protected; `read_csv` restores it."""
    with atomic(path) as partial:
        _map_text(table, lambda text: f"'{text}" if _FORMULA.match(text) else text).to_csv(partial, index=False)


def read_csv(path: str | Path) -> pd.DataFrame:
    """A table from `write_csv`. Subjects, patients and classes stay text, also `007` and `NA`."""
    table = pd.read_csv(path, dtype=_TEXT_COLUMNS, keep_default_na=False, na_values=[""])
    if {"prediction", "low", "high"} <= set(table):  # a number was predicted
        table["prediction"] = table["prediction"].astype(float)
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


def plain(value: Any) -> Any:
    """`value` as JSON can hold it."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, Path):
        return str(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
