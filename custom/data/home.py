"""Where the library keeps what it can make again."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from custom.files import copy_file, write_json

_CHECKSUMS = ".checksums.json"
_spares: dict[Path, tempfile.TemporaryDirectory] = {}  # removed when the process ends


def home() -> Path:
    """The folder of the sample cache and the generated cohorts."""
    return Path(os.environ.get("CLINICAL_BUNDLES_HOME") or Path.home() / ".cache" / "clinical-bundles")


def generated(name: str, write: Callable[[Path], object]) -> Path:
    """The folder that `write` fills. It is kept in `home()` and mended there, or is temporary if that cannot be."""
    folder = home() / name
    if _is_whole(folder):
        return folder
    if folder not in _spares:
        spare = tempfile.TemporaryDirectory(prefix=f"{name}-")
        write(Path(spare.name))
        _spares[folder] = spare
    made = Path(_spares[folder].name)
    checksums = {file.relative_to(made).as_posix(): _checksum(file) for file in made.rglob("*") if file.is_file()}
    try:
        home().mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(home() / f".{name}.lock"):
            for file, checksum in checksums.items():
                if _checksum(folder / file) != checksum:
                    copy_file(made / file, folder / file)
            write_json(folder / _CHECKSUMS, checksums)
    except OSError:
        return made
    return folder


def _is_whole(folder: Path) -> bool:
    try:
        checksums = dict(json.loads((folder / _CHECKSUMS).read_bytes()))
    except (OSError, ValueError, TypeError):
        return False
    return bool(checksums) and all(_checksum(folder / file) == checksum for file, checksum in checksums.items())


def _checksum(file: Path) -> str | None:
    try:
        return hashlib.sha256(file.read_bytes()).hexdigest()
    except OSError:
        return None
