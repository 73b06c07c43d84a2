"""Each finished subject's record on disk, so that a prediction can go on in its folder."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from custom import __version__
from custom.data.digests import digest
from custom.data.identity import subject_digest
from custom.data.names import safe_name
from custom.data.subject import Subject
from custom.errors import InputError
from custom.files import discard, is_ours, read_npz, write_npz
from custom.results.base import Record
from custom.results.mask_files import ACCEPTED, FRAMES, readers_files
from custom.results.review import Review

ARCHIVE = ".subjects"


class Archive:
    """The subjects' files are in `folder`. Their records are kept there too, unless a `scratch` folder is given."""

    def __init__(self, folder: Path, scratch: Path | None = None) -> None:
        self.folder, self._place = folder, scratch or folder / ARCHIVE
        self.shared = scratch is None  # several processes can fill it

    def holds(self, name: str) -> bool:
        """Whether the subject has a record, and none of its files was deleted."""
        entry = self._read(name)
        return bool(entry) and set(entry["files"]) <= self._files(name).keys()

    def is_current(self, subject: Subject, turn: int | None) -> bool:
        """Whether predicting the subject again would change nothing.

        `turn` is its place among the few that `Results.choose` picks for a picture or an explanation, or None.
        """
        name = subject["subject"]
        return "error" not in subject and self.holds(name) and self._read(name)["inputs"] == self._inputs(subject, turn)

    def put(self, subject: Subject, turn: int | None, record: Record) -> None:
        arrays: dict[str, np.ndarray] = {}

        def set_aside(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            arrays[name := f"array{len(arrays)}"] = value
            return {"_array_": name}

        files = sorted(name for name, file in self._files(subject["subject"]).items() if is_ours(file))
        entry = {"inputs": self._inputs(subject, turn), "files": files, "record": record}
        text = json.dumps(entry, default=set_aside).encode()
        write_npz(self._file(subject["subject"]), entry=np.frombuffer(text, np.uint8), **arrays)

    def record(self, name: str) -> Record | None:
        return self._read(name).get("record")

    def withdraw(self, name: str) -> None:
        """Delete a subject's results. What a user has saved among them stays."""
        self._file(name).unlink(missing_ok=True)
        discard(self.folder / safe_name(name))

    def _inputs(self, subject: Subject, turn: int | None) -> str:
        roles = [[scan.get(key) for key in ("stem", "view", "phase")] for scan in subject["scans"]]
        folder = self.folder / safe_name(subject["subject"])
        corrections = readers_files(folder)
        with suppress(InputError):  # a damaged review fails when its subject is measured
            corrections += Review.read(folder).steps
        return digest([__version__, subject_digest(subject), subject.get("fold"), roles, turn, corrections])

    def _files(self, name: str) -> dict[str, Path]:
        folder = self.folder / safe_name(name)
        # Which frames and accepted masks there are changes with each review.
        files = (file for file in folder.rglob("[!.]*") if file.parent not in (folder / FRAMES, folder / ACCEPTED))
        return {file.relative_to(folder).as_posix(): file for file in files if file.is_file()}

    def _read(self, name: str) -> dict[str, Any]:
        if not self._file(name).is_file():
            return {}
        arrays = read_npz(self._file(name))
        return json.loads(arrays["entry"].tobytes(), object_hook=lambda item: arrays.get(item.get("_array_", ""), item))

    def _file(self, name: str) -> Path:
        return self._place / f"{digest(name)}.npz"
