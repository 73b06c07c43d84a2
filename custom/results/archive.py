"""Each finished subject's record on disk, so that inference can go on in its folder."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from custom.data.identity import digest, subject_digest
from custom.data.names import safe_name
from custom.data.subject import Subject
from custom.files import Ledger, read_npz, write_npz
from custom.results.base import Record

ARCHIVE = ".subjects"


class Archive:
    """The records are kept in `place`; the subjects' own files are in `folder`."""

    def __init__(self, folder: Path, place: Path) -> None:
        self.folder, self.place = folder, place
        self.shared = place.is_relative_to(folder)  # so that several processes can fill it

    def has(self, subject: Subject) -> bool:
        """Whether the subject is done, with the inputs that it has now, and none of its files was deleted."""
        if "error" in subject or not (entry := self._read(subject["subject"])):
            return False
        return entry["inputs"] == _inputs(subject) and set(entry["files"]) <= self.files(subject).keys()

    def files(self, subject: Subject) -> dict[str, int]:
        """When each of the subject's files was written."""
        own = self.folder / safe_name(subject["subject"])
        return {str(file.relative_to(own)): file.stat().st_mtime_ns for file in own.rglob("[!.]*") if file.is_file()}

    def put(self, subject: Subject, record: Record, before: dict[str, int]) -> None:
        """Keep a record. `before` is what `files` gave: those of an earlier result that were not written again go."""
        own, now = self.folder / safe_name(subject["subject"]), self.files(subject)
        stale = {name for name, stamp in now.items() if before.get(name) == stamp}
        for file in (own / name for name in stale):
            if (ledger := Ledger.over(file)) and ledger.wrote(file):
                file.unlink()
        arrays: dict[str, np.ndarray] = {}

        def set_aside(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            arrays[name := f"array{len(arrays)}"] = value
            return {"_array_": name}

        entry = {"inputs": _inputs(subject), "files": sorted(now.keys() - stale), "record": record}
        text = json.dumps(entry, default=set_aside).encode()
        write_npz(self._file(subject["subject"]), entry=np.frombuffer(text, np.uint8), **arrays)

    def record(self, name: str) -> Record | None:
        return self._read(name).get("record")

    def _read(self, name: str) -> dict[str, Any]:
        if not self._file(name).is_file():
            return {}
        arrays = read_npz(self._file(name))
        return json.loads(arrays["entry"].tobytes(), object_hook=lambda item: arrays.get(item.get("_array_", ""), item))

    def _file(self, name: str) -> Path:
        return self.place / f"{digest(name)}.npz"


def _inputs(subject: Subject) -> str:
    roles = [[scan.get(key) for key in ("stem", "view", "phase")] for scan in subject["scans"]]
    return digest([subject_digest(subject), roles])
