"""`run.json`: the settings and the data that a run began with, which its continuation must match."""

from pathlib import Path
from typing import Any

from custom.errors import InputError
from custom.files import read_json
from custom.runs.config import LOCAL, Config, leaves
from custom.weights.storage import CHECKPOINT, FORMAT_VERSION

Record = dict[str, Any]
RECORD = "run.json"
NEW = "new"  # the part that inference runs on
# These may differ between a run and its continuation.
INCIDENTAL = {"_desc_", "_meta_", "repeats", *LOCAL} - {"pretrained", "fold", "group"}


def make_record(config: Config, part: str, data: dict[str, str], weights: list[str]) -> Record:
    """`data` has a digest for each subject, and `weights` one for each file that predicts."""
    wiring = {key: value for key, value in config.items() if key not in INCIDENTAL}
    return {"format": FORMAT_VERSION, "part": part, "settings": dict(leaves(wiring)), "weights": weights, "data": data}


def read_record(folder: Path) -> Record:
    """Empty if there is none. A user's file may have the same name."""
    try:
        record = read_json(folder / RECORD)
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) and {"settings", "data"} <= record.keys() else {}


def changed_settings(before: Record, now: Record) -> list[str]:
    old, new = before.get("settings", {}), now["settings"]
    keys = {**new, **old}
    return [f"{key} was {old.get(key)!r}, is {new.get(key)!r}" for key in keys if old.get(key) != new.get(key)]


def refuse_changes(folder: Path, before: Record, now: Record) -> None:
    old, new = before.get("data", {}), now["data"]
    if before.get("format") != FORMAT_VERSION:
        what = "an earlier release"
    elif settings := changed_settings(before, now):
        what = "other settings: " + "; ".join(settings[:5])
    elif before.get("weights", []) != now["weights"]:
        what = "another model"
    elif now["part"] == NEW:  # an archive grows
        return
    elif names := [name for name in {**new, **old} if old.get(name) != new.get(name)]:
        what = f"other data: {len(names)} subjects differ ({', '.join(names[:5])})"
    else:
        return
    start = f" --pretrained {folder} starts from its weights." if (folder / CHECKPOINT).exists() else ""
    raise InputError(f"The run in {folder} began with {what}. Change that back, or choose another output_dir.{start}")
