"""The list of an ablation's rows."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from custom.errors import InputError, unknown_setting

Row = dict[str, Any]

_SHARED = {"overlays": list, "settings": dict, "pretrain": dict, "_desc_": object}
_KINDS: dict[type, str] = {str: "text", list: "a list of file names", dict: "an object"}
_STUDY_OWNS = ("output_dir", "bundle_root", "fold")
_FORM = '{"rows": [{"name": "first"}, {"name": "second", "overlays": ["paper.json"], "settings": {"epochs": 5}}]}'


def read_rows(path: Path) -> list[Row]:
    """The rows in a JSON file. All faults of form are raised at once."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the rows {path} ({error.strerror}). Name a JSON file with --rows.") from None
    except ValueError as error:
        raise InputError(f"The rows {path} are not valid JSON ({error}). Correct the file.") from None
    rows = content.get("rows") if isinstance(content, dict) else None
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
        raise InputError(f"{path} lists no rows. Write it as {_FORM}")
    problems = [f"Row {n} of {path}: {fault}" for n, row in enumerate(rows, 1) for fault in _faults(row, "name")]
    names = Counter(str(row["name"]).casefold() for row in rows if "name" in row)
    problems += [f"{path} has {n} rows called {name!r}. Rename them." for name, n in names.items() if n > 1]
    if problems:
        raise InputError(*problems)
    return rows


def _faults(entry: Row, title: str) -> list[str]:
    """What is wrong with a row, or with a `pretrain` entry. `title` is the key that it must have."""
    kinds: dict[str, type] = {title: str, **_SHARED}
    faults = [unknown_setting(key, list(kinds)) for key in entry if key not in kinds]
    faults += [
        f"{key} must be {_KINDS[kind]}."
        for key, kind in kinds.items()
        if key in entry and not isinstance(entry[key], kind)
    ]
    if faults or not entry.get(title, "").strip():
        return faults or [f"It has no {title}. Add one."]
    if not all(isinstance(name, str) for name in entry.get("overlays", ())):
        faults.append(f"overlays must be {_KINDS[list]}.")
    faults += [f"The study sets {key} itself. Remove it." for key in entry.get("settings", ()) if key in _STUDY_OWNS]
    if "pretrain" in entry:
        faults += [f"pretrain: {fault}" for fault in _faults(entry["pretrain"], "bundle")]
    return faults
