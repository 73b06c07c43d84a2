"""Short digests of values and files, by which a change is noticed."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any


def digest(content: Any) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


def file_stamp(path: str | Path) -> tuple[str, int, int, int]:
    """What changes whenever a file does. The change time catches a copy that keeps the modification time."""
    status = Path(path).stat()
    return str(Path(path).absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_digest(path: str | Path) -> str:
    """Of a file's bytes. An unchanged file is read only once."""
    return _file_digest(file_stamp(path))


@lru_cache(maxsize=2**18)
def _file_digest(stamp: tuple[str, int, int, int]) -> str:
    with Path(stamp[0]).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
