"""Zipped studies. Each archive is unpacked once, into the user's private cache, and then counts as a folder."""

import os
import re
import shutil
import tarfile
import tempfile
import time
import zipfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

from custom.data.digests import digest, file_stamp
from custom.data.home import home
from custom.data.layouts.folders import ARCHIVE, MAX_FILES, SCAN_SUFFIXES, Folder, files_under
from custom.data.names import suffix_of
from custom.errors import InputError

MAX_UNPACKED_BYTES = 50 * 2**30
_KEPT_SECONDS = 7 * 86400  # since its last use


def add_archives(folder: Folder) -> None:
    """Add the contents of a folder's archives to its files, except where an archive is already unpacked beside them."""
    for archive in [file for file in folder.files if ARCHIVE.search(file.name)]:
        name = ARCHIVE.sub("", archive.name)
        scans = (member for member in _first_names(archive) if suffix_of(member) in SCAN_SUFFIXES)
        if (archive.parent / name).is_dir() or any(os.path.lexists(archive.parent / member) for member in scans):
            folder.pass_over("it is taken to lie unpacked beside itself", [archive])
            continue
        try:
            place = unpack(archive)
        except InputError as error:
            folder.pass_over(str(error).replace(str(archive), "it").removesuffix("."), [archive])
            continue
        above = folder.parts(archive)[:-1]
        folder.archives[place] = above if (place / name).is_dir() else (*above, name)
        folder.files.remove(archive)
        folder.files += files_under(place, folder.passed)


def _first_names(archive: Path) -> list[str]:
    with suppress(Exception):  # named when it is unpacked
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                return zipped.namelist()[:10]
        with tarfile.open(archive) as tar:
            return [member.name for member in islice(tar, 10)]
    return []


def unpack(archive: Path) -> Path:
    store, key = home() / "unpacked", digest(file_stamp(archive.resolve()))
    try:
        store.mkdir(0o700, parents=True, exist_ok=True)
        # A folder's name ends in the number of its files, which shows whether something has cleared a part of it.
        for kept in store.glob(f"{key}-*"):
            if kept.name == f"{key}-{_count(kept)}":
                os.utime(kept)
                return kept
            shutil.rmtree(kept)
        for old in store.iterdir():
            with suppress(OSError):
                if time.time() - old.stat().st_mtime > _KEPT_SECONDS:
                    shutil.rmtree(old)
        with tempfile.TemporaryDirectory(dir=store) as scratch:
            (made := Path(scratch, "files")).mkdir()
            _extract(archive, made, min(MAX_UNPACKED_BYTES, shutil.disk_usage(store).free // 2))
            place = store / f"{key}-{_count(made)}"
            with suppress(OSError):  # another process was first
                made.rename(place)
        return place
    except OSError as error:
        raise InputError(f"{archive} cannot be unpacked into {store} ({error.strerror}). Unpack it.") from error


def _count(folder: Path) -> int:
    return sum(len(names) for _, _, names in os.walk(folder))


def _extract(archive: Path, folder: Path, room: int) -> None:
    def fit(size: int, count: int) -> None:
        if size > room or count > MAX_FILES:
            raise InputError(f"{archive} unpacks to more than the {room / 2**30:.0f} GB there is room for. Unpack it.")

    try:
        if re.search(r"\.zip$", archive.name, re.I):
            with zipfile.ZipFile(archive) as zipped:
                fit(sum(member.file_size for member in zipped.infolist()), len(zipped.infolist()))
                zipped.extractall(folder)  # which keeps every name inside the folder
        else:
            with tarfile.open(archive) as tar:
                size = 0
                for count, member in enumerate(member for member in tar if member.isfile()):
                    fit(size := size + member.size, count)
                    tar.extract(member, folder, filter="data")
    except (InputError, PermissionError):
        raise
    except (RuntimeError, tarfile.FilterError) as error:
        raise InputError(f"{archive} has a password, an unusual method or an unsafe name. Unpack it.") from error
    except Exception as error:  # each method of compression has its own kinds
        if getattr(error, "errno", None):
            raise
        raise InputError(f"{archive} is damaged, cut short or no archive. Copy it again.") from error
