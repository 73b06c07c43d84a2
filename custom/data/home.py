"""Where the library keeps what it can make again."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from custom.data.digests import file_digest
from custom.files import copy_file, read_json, write_json

_CHECKSUMS = ".checksums.json"
_spares: dict[Path, tempfile.TemporaryDirectory] = {}  # removed when the process ends


def home() -> Path:
    """The folder of the sample cache and the generated cohorts."""
    return Path(os.environ.get("CLINICAL_BUNDLES_HOME") or Path.home() / ".cache" / "clinical-bundles")


def generated(name: str, write: Callable[[Path], object]) -> Path:
    """The folder that `write` fills. It is kept in `home()`, and is temporary if that cannot be written to."""
    folder = home() / name
    with suppress(OSError, ValueError, TypeError):  # a missing or damaged file
        listed = dict(read_json(folder / _CHECKSUMS))
        if listed and all(file_digest(folder / file) == checksum for file, checksum in listed.items()):
            return folder
    if folder not in _spares:
        spare = tempfile.TemporaryDirectory(prefix=f"{name}-")
        write(Path(spare.name))
        _spares[folder] = spare
    made = Path(_spares[folder].name)
    checksums = {file.relative_to(made).as_posix(): file_digest(file) for file in made.rglob("*") if file.is_file()}
    try:
        home().mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(home() / f".{name}.lock"):
            for file, checksum in checksums.items():
                if not (folder / file).is_file() or file_digest(folder / file) != checksum:
                    copy_file(made / file, folder / file)
            write_json(folder / _CHECKSUMS, checksums)
    except OSError:
        return made
    return folder
