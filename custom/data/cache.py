"""Prepared samples on disk. The cache is private and bounded in size, and a fault in it only costs time."""

import hashlib
import io
import os
import re
import shutil
import time
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from custom.data.digests import file_stamp
from custom.data.home import home
from custom.data.recipe import is_file, recipe_digest
from custom.data.subject import files_of
from custom.errors import InputError
from custom.files import atomic

Sample = dict[str, Any]

# A run keeps this much of what it has loaded, so a small cohort is read once and a large one cannot fill the memory.
_KEPT_BYTES = 256 * 2**20
_LIMIT_GB = 20
_SPARE_BYTES = 2 * 2**30  # of the disk, or a tenth of a small one, are left for the run's results
# Only files so named are ever changed or deleted.
_RECIPE, _ENTRY = re.compile(r"[0-9a-f]{32}"), re.compile(r"(\.partial-\d+-)?[0-9a-f]{32}\.pt")


class SampleCache:
    """Runs `preprocessing` once for each subject. A user's runs with the same settings and code share the entries."""

    def __init__(self, folder: str | Path, preprocessing: Callable) -> None:
        self.root, self.limit = Path(folder).expanduser(), _limit()
        self.folder: Path | None = None
        with suppress(Exception):  # a transform that cannot be described is run each time
            self.folder = self.root / _name([recipe_digest(preprocessing), str(Path.home())])
        self._kept: dict[str, Sample] = {}
        self._checked: dict[Path, tuple[int, int]] = {}
        self._room, self._allowance, self._full, self._began = _KEPT_BYTES, 0, False, time.time_ns()
        with suppress(OSError):
            self._make_private()
            self._make_room(0)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the samples in memory, since each tensor would be sent to a worker through a file descriptor."""
        return self.__dict__ | {"_kept": {}, "_room": 0}

    def fetch(self, inputs: Mapping[str, Any], make: Callable[[], Sample]) -> Sample:
        """The entry for a subject's `inputs`, from `make` if there is no sound one."""
        key = repr(inputs)
        if key in self._kept:
            return self._kept[key]
        if "measures" in inputs:  # they are in memory already
            return make()
        files = files_of(inputs) or [value for value in inputs.values() if is_file(value)]
        if self.folder is None or not all(map(is_file, files)):
            return make()
        path = self.folder / f"{_name([self.folder.name, key, [file_stamp(file) for file in files]])}.pt"
        sample, size = self._load(path) or self._store(path, make())
        if size <= self._room:
            self._kept[key], self._room = sample, self._room - size
        return sample

    def _load(self, path: Path) -> tuple[Sample, int] | None:
        with suppress(Exception):  # damage raises many kinds
            status = path.stat()
            if self._checked.get(path) != (status.st_size, status.st_mtime_ns):
                with zipfile.ZipFile(path) as archive:
                    if archive.testzip():  # torch itself ignores the checksums
                        return None
                self._checked[path] = (status.st_size, status.st_mtime_ns)
                with suppress(OSError):
                    os.utime(path, ns=(time.time_ns(), status.st_mtime_ns))
            name, sample = torch.load(path, weights_only=True, mmap=status.st_size > self._room)
            if name == path.name:
                return sample, status.st_size
        return None

    def _store(self, path: Path, sample: Sample) -> tuple[Sample, int]:
        content = io.BytesIO()
        torch.save((path.name, sample), content)
        size = content.tell()
        with suppress(OSError):
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            path.parent.mkdir(0o700, exist_ok=True)
            if size > self._allowance and size <= self.limit and not self._full:
                # Room is counted in small steps, as other processes write too.
                self._allowance = self._make_room(max(size, self.limit // 100))
                self._full = size > self._allowance
            if size <= self._allowance:
                self._allowance -= size
                with atomic(path, listed=False) as partial:
                    partial.touch(0o600)
                    partial.write_bytes(content.getbuffer())
                    os.utime(partial, ns=(now := time.time_ns(), now))
        return sample, size

    def _recipes(self) -> list[Path]:
        return [path for path in self.root.iterdir() if _RECIPE.fullmatch(path.name) and not path.is_symlink()]

    def _entries(self) -> dict[str, os.stat_result]:
        """By path. Every dataset lists them, and `scandir` does that several times faster than `Path`."""
        entries = {}
        for folder in self._recipes():
            with suppress(OSError), os.scandir(folder) as files:  # it may be another user's
                for file in files:
                    with suppress(OSError):  # another process deleted it
                        if _ENTRY.fullmatch(file.name) and file.is_file(follow_symlinks=False):
                            entries[file.path] = file.stat()
        return entries

    def _make_private(self) -> None:
        """Close our folders to other users. A `root` that also holds other things is the user's to share."""
        folders = self._recipes()
        ours = self.root == home() / "samples" or len(folders) == len(list(self.root.iterdir()))
        for path in [*folders, self.root] if ours else folders:
            with suppress(OSError):  # another user's
                path.chmod(path.stat().st_mode & 0o700)

    def _make_room(self, wanted: int) -> int:
        """Delete the entries that were used longest ago, and say how much of `wanted` bytes may now be written.

        What this run has used stays: a cohort over the limit would otherwise push out each entry before its next use.
        """
        entries, disk = self._entries(), shutil.disk_usage(self.root)
        room = self.limit - sum(status.st_size for status in entries.values())
        room = min(room, max(disk.free - min(_SPARE_BYTES, disk.total // 10), 0))
        for name, status in sorted(entries.items(), key=lambda entry: entry[1].st_atime_ns):
            if room >= wanted or status.st_atime_ns >= self._began:
                break
            with suppress(OSError):
                (path := Path(name)).unlink()
                room += status.st_size
                if path.parent != self.folder:
                    path.parent.rmdir()  # once it is empty
        return min(room, wanted)


def _name(content: Any) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:32]


def _limit() -> int:
    text = os.environ.get("CLINICAL_BUNDLES_CACHE_GB") or str(_LIMIT_GB)
    try:
        return max(int(float(text) * 1e9), 0)
    except (ValueError, OverflowError):
        raise InputError(f"CLINICAL_BUNDLES_CACHE_GB is {text!r}. Give a number of gigabytes, such as 50.") from None
