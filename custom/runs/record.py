"""`run.json` records a run's settings and data, so that a later run can tell whether it may go on from there."""

from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any

from custom.data.identity import subject_digest
from custom.data.subject import Subject
from custom.errors import InputError
from custom.files import read_json
from custom.results.archive import ARCHIVE
from custom.runs.config import LOCAL, Config, leaves
from custom.weights.storage import CHECKPOINT, FORMAT_VERSION

Record = dict[str, Any]
RECORD = "run.json"
NEW = "new"  # the part that inference runs on
_OLDER = "an earlier release"
# These may differ between a run and its continuation.
INCIDENTAL = {"_desc_", "_meta_", "repeats", *LOCAL} - {"pretrained", "fold", "group"}


class Start(Enum):
    """What a run finds in its folder."""

    FRESH = auto()  # nothing worth keeping
    RESUMED = auto()  # the checkpoint of a training that was stopped
    GROWN = auto()  # an earlier prediction's subjects
    FINISHED = auto()


def make_record(config: Config, part: str, data: dict[str, str], weights: Sequence[str] = ()) -> Record:
    """`data` has a digest for each subject, and `weights` one for each file that predicts."""
    skipped = INCIDENTAL | {"subjects"} if part == NEW else INCIDENTAL  # new subjects may be given in any way
    settings = dict(leaves({key: value for key, value in config.items() if key not in skipped}))
    return {"format": FORMAT_VERSION, "part": part, "settings": settings, "weights": list(weights), "data": data}


def digests_of(subjects: Sequence[Subject]) -> dict[str, str]:
    return {subject["subject"]: subject_digest(subject) for subject in subjects if "error" not in subject}


def find_start(folder: Path, before: Record, now: Record, reuse: bool) -> Start:
    """Decide how the run `now` starts. It is refused if it would overwrite, or go on from, a different run."""
    predicted = before.get("part") == NEW and any((folder / ARCHIVE).glob("*.npz"))
    if predicted and now["part"] == NEW:
        start = Start.GROWN
    elif before and (folder / "metrics.json").exists():
        start = Start.FINISHED
    elif predicted or (before and (folder / CHECKPOINT).exists()):
        start = Start.RESUMED
    else:
        return Start.FRESH
    if start is Start.FINISHED and not reuse:
        raise InputError(f"{folder} holds a finished run. Choose another output_dir, or delete that one.")
    if what := _difference(before, now, start):
        other = f" --pretrained {folder} starts from its weights." if (folder / CHECKPOINT).exists() else ""
        mend = "Choose" if what == _OLDER else "Change that back, or choose"
        raise InputError(f"The run in {folder} began with {what}. {mend} another output_dir.{other}")
    return start


def read_record(folder: Path) -> Record:
    """Empty if there is none. A user's file may have the same name."""
    try:
        record = read_json(folder / RECORD)
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) and {"settings", "data"} <= record.keys() else {}


def changed_settings(before: Record, now: Record) -> list[str]:
    old, new = before.get("settings", {}), now["settings"]
    # The command line makes a tuple of a,b, which was saved as a list.
    new = {key: list(value) if isinstance(value, tuple) else value for key, value in new.items()}
    keys = list({**new, **old})
    if before.get("format") != now["format"]:  # the wiring has changed with the release, so only plain values count
        keys = [key for key in keys if key in old and key in new and not set("#$@") & set(f"{key}{old[key]}{new[key]}")]
    return [f"{key} was {old.get(key)!r}, is {new.get(key)!r}" for key in keys if old.get(key) != new.get(key)]


def _difference(before: Record, now: Record, start: Start) -> str | None:
    old, new = before["data"], now["data"]
    if before.get("format") != now["format"] and start is not Start.GROWN:
        return _OLDER
    if settings := changed_settings(before, now):
        return "other settings: " + "; ".join(settings[:5])
    if before.get("weights", []) != now["weights"]:
        return "another model"
    if start is not Start.GROWN and (names := [name for name in {**new, **old} if old.get(name) != new.get(name)]):
        return f"other data: {len(names)} subjects differ ({', '.join(names[:5])})"
    return None
