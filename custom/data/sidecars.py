"""The JSON files that converters and pipelines leave beside a scan."""

import json
import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from custom.data.names import stem_of
from custom.errors import InputError

# What tells one acquisition from another. Other entities tell only how it was processed.
ACQUISITION = ("sub", "ses", "task", "acq", "ce", "rec", "dir", "run")
_FUNCTIONAL = {"bold", "timeseries", "relmat"}
# The spaces that BIDS, fMRIPrep and their kin name for one person's anatomy or scan.
_INDIVIDUAL = re.compile(r"t[12]w|anat|individual|(fs)?native|scanner|orig|func|run|session|subject|(bold|sb)ref|acpc")


def entities(file: Path) -> tuple[dict[str, str], tuple[str, ...]]:
    """The key-value pairs in a BIDS name, and its other words: `sub-01_task-rest_bold.nii` has the word bold."""
    words = [word.partition("-") for word in stem_of(file).split("_")]
    return {key: value for key, dash, value in words if dash}, tuple(key for key, dash, _ in words if not dash)


def is_individual(space: str | None) -> bool:
    """Whether the value of the entity `space` is no template that people share."""
    return bool(space and _INDIVIDUAL.fullmatch(space.lower()))


class Sidecars:
    """Looks up what a scan's own JSON file says, and what it inherits in BIDS. Each folder is listed once."""

    def __init__(self) -> None:
        self._listed: dict[Path, dict[str | None, list[Path]]] = {}

    def of(self, scan: Path) -> dict[str, Any]:
        facts: dict[str, Any] = {}
        for file in [*self._inherited(scan), scan.with_name(f"{stem_of(scan)}.json")]:
            if os.path.isfile(file):  # noqa: PTH113 (never raises)
                try:
                    content = json.loads(file.read_bytes())
                except (OSError, ValueError) as error:
                    raise InputError(f"{file} cannot be read as JSON ({error}). Mend it, or remove it.") from error
                facts |= content if isinstance(content, dict) else {}
        return facts

    def _inherited(self, scan: Path) -> list[Path]:
        """The most general first."""
        if not scan.name.startswith("sub-"):
            return []
        named, words = entities(scan)
        kinds = _FUNCTIONAL if _FUNCTIONAL & set(words) else set(words)
        found = []
        for level, folder in enumerate(scan.parents):
            for file in [*self._in(folder).get(None, []), *self._in(folder).get(named["sub"], [])]:
                keys, others = entities(file)
                if kinds & set(others) and all(named.get(key) == keys[key] for key in ACQUISITION if key in keys):
                    found.append((-level, len(keys), file))
            if not folder.name.startswith(("sub-", "ses-", "anat", "func")):
                break
        return [file for *_, file in sorted(found)]

    def _in(self, folder: Path) -> dict[str | None, list[Path]]:
        if folder not in self._listed:
            self._listed[folder] = defaultdict(list)
            with suppress(OSError):
                for file in folder.glob("*.json"):
                    self._listed[folder][entities(file)[0].get("sub")].append(file)
        return self._listed[folder]
