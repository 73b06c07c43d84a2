"""A digest of all that decides what a transform makes: its settings, the files that they name, and its code."""

import ast
import hashlib
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import torch
from joblib.hashing import NumpyHasher

# By module: its spec, which a reload replaces, its digest, and what it imports.
_read: dict[str, tuple[Any, str, set[str]]] = {}


def recipe_digest(transform: Any) -> str:
    """Covers the transforms inside `transform` at any depth, and every module that their modules import.

    Raises:
        TypeError: for a lambda or a notebook's class, whose results are therefore not cached.
    """
    hasher = _Hasher()
    settings, code, waiting = hasher.hash(transform), {}, set(hasher.modules)
    while waiting:
        name = waiting.pop()
        code[name], imported = _module(name)
        waiting |= imported - code.keys()
    return hashlib.sha256(repr([settings, sorted(code.items())]).encode()).hexdigest()


def file_stamp(path: str | Path) -> tuple[str, int, int, int]:
    """What changes whenever a file does. The change time catches a copy that keeps the modification time."""
    status = Path(path).stat()
    return str(Path(path).absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_file(value: Any) -> bool:
    return isinstance(value, str | Path) and os.path.isfile(value)  # noqa: PTH113 - never raises on odd text


class _Hasher(NumpyHasher):
    """Also notes the module of each class and function that it meets."""

    def __init__(self) -> None:
        super().__init__()
        self.modules: set[str] = set()

    def save(self, value: Any) -> None:
        if isinstance(value, type | FunctionType):
            if "<" in value.__qualname__ or value.__module__ in (None, "__main__"):
                raise TypeError(f"{value.__qualname__} is in no module's file, so a change to it would go unnoticed.")
            self.modules |= {owner.__module__ for owner in getattr(value, "__mro__", [value])}
        elif isinstance(value, np.random.RandomState):  # every Compose has one, seeded anew
            value = None
        elif isinstance(value, torch.Tensor):  # pickled, it would hold its address
            value = value.numpy(force=True)
        elif is_file(value):
            value = repr(file_stamp(value))
        super().save(value)


def _module(name: str) -> tuple[str, set[str]]:
    """A module is read once while it is loaded, since a file that is edited meanwhile is not the code that runs."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None or name not in _read or _read[name][0] is not spec:
        _read[name] = (spec, *_read_module(name))
    return _read[name][1:]


def _read_module(name: str) -> tuple[str, set[str]]:
    top = name.partition(".")[0]
    file = None if top in sys.stdlib_module_names else _file_of(name)
    if file is None:
        return "", set()
    if file.suffix != ".py" or (top != "custom" and {"site-packages", "dist-packages"} & set(file.parts)):
        return repr(file_stamp(file)[1:3]), set()  # an upgrade of a library writes all its files anew
    source, imported = file.read_bytes(), set()
    package = name if file.stem == "__init__" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            imported |= {parent, *(f"{parent}.{alias.name}" for alias in node.names)}
    return hashlib.sha256(source).hexdigest(), imported


def _file_of(name: str) -> Path | None:
    """Where a module lies, without importing it."""
    file = getattr(sys.modules.get(name), "__file__", None)
    if file is None and not name.startswith("__main__"):
        top, *parts = name.split(".")
        spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
        for part in parts:
            spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
        file = spec and spec.origin
    return Path(str(file)) if is_file(file) else None
