"""Prepared samples on disk, keyed by the files, the preprocessing's settings and its code."""

import inspect
import os
import tempfile
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import joblib
import monai
import torch
from monai.transforms import Compose

from custom import __version__
from custom.data.subject import files_of

# A run keeps this much of what it has loaded, so a small cohort is read once and a large one cannot fill the memory.
_KEPT_BYTES = 256 * 2**20


class SampleCache:
    """Runs `preprocessing` once for each subject. Runs with the same settings share the entries."""

    def __init__(self, folder: str | Path, preprocessing: Callable) -> None:
        steps = preprocessing.flatten().transforms if isinstance(preprocessing, Compose) else [preprocessing]
        recipe = [__version__, monai.__version__, [_describe(step) for step in steps]]
        self.folder = Path(folder) / joblib.hash(recipe)
        self._kept: dict[str, dict[str, Any]] = {}
        self._room = _KEPT_BYTES

    def fetch(self, inputs: Mapping[str, Any], make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The entry for a subject's `inputs`, from `make` if there is none yet."""
        key = repr(inputs)
        if key in self._kept:
            return self._kept[key]
        files = files_of(inputs) or [value for value in inputs.values() if _is_file(value)]
        path = self.folder / f"{joblib.hash([key, repr([file_stamp(file) for file in files])])}.pt"
        if not path.exists():
            sample = make()
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                torch.save(sample, Path(scratch) / path.name)
                (Path(scratch) / path.name).replace(path)
        size = path.stat().st_size
        sample = torch.load(path, weights_only=True, mmap=size > self._room)
        if size <= self._room:
            self._kept[key], self._room = sample, self._room - size
        return sample


def file_stamp(path: str | Path) -> tuple[str, int, int, int]:
    """What changes whenever a file does. The change time catches a copy that keeps the modification time."""
    status = Path(path).stat()
    return str(Path(path).absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _describe(step: Any) -> list[Any]:
    named_files = [file_stamp(value) for value in getattr(step, "__dict__", {}).values() if _is_file(value)]
    return [joblib.hash(step), _code(inspect.getmodule(step)), named_files]


@cache
def _code(module: Any) -> str:
    file = getattr(module, "__file__", None)
    return joblib.hash(Path(file).read_bytes()) if file else ""


def _is_file(value: Any) -> bool:
    return isinstance(value, str | Path) and os.path.isfile(value)  # noqa: PTH113 - never raises on odd text
