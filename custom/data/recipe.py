"""A digest of all that decides what a transform makes: its settings, the files that they name, and its code."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import torch
from joblib.hashing import NumpyHasher

from custom.data.digests import digest, file_digest, file_stamp

# Any transform may call these.
_READERS = ("custom", "monai", "torch", "numpy", "scipy", "nibabel", "pydicom", "SimpleITK", "nilearn", "PIL")
_code_at_start: dict[str, str] = {}


def recipe_digest(transform: Any) -> str:
    """Covers the transforms inside `transform` at any depth, and the whole packages that they come from.

    Raises:
        TypeError: for a lambda or a notebook's class, whose results are therefore not cached.
    """
    hasher = _Hasher()
    settings = hasher.hash(transform)
    code = {name: _code(name) for name in sorted({*_READERS, *hasher.packages} - sys.stdlib_module_names)}
    # A file that was edited since this process began may not be the code that runs, so both versions count.
    return digest([settings, code, [_code_at_start.setdefault(name, code[name]) for name in code]])


def is_file(value: Any) -> bool:
    return isinstance(value, str | Path) and os.path.isfile(value)  # noqa: PTH113 - never raises on odd text


class _Hasher(NumpyHasher):
    """Also notes the package of each class and function that it meets."""

    def __init__(self) -> None:
        super().__init__()
        self.packages: set[str] = set()

    def save(self, value: Any) -> None:
        if isinstance(value, type | FunctionType):
            if "<" in value.__qualname__ or value.__module__ in (None, "__main__"):
                raise TypeError(f"{value.__qualname__} is in no module's file, so a change to it would go unnoticed.")
            self.packages |= {owner.__module__.partition(".")[0] for owner in getattr(value, "__mro__", [value])}
        elif isinstance(value, np.random.RandomState):  # every Compose has one, seeded anew
            value = None
        elif isinstance(value, torch.Tensor):  # pickled, it would hold its address
            value = value.numpy(force=True)
        elif is_file(value):
            value = repr(file_stamp(value))
        super().save(value)


def _code(package: str) -> str:
    """A digest of a package's Python files and those beside it; for an installed library, of when it was installed."""
    spec: Any = find_spec(package)
    place = Path(next(iter(spec.submodule_search_locations or [spec.origin])))
    if package != "custom" and {"site-packages", "dist-packages"} & set(place.parts):
        return digest(file_stamp(spec.origin or place)[1:3])
    return digest([file_digest(file) for file in sorted({*place.parent.glob("*.py"), *place.rglob("*.py")})])
