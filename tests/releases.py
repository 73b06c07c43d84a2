"""What earlier releases stored. `make.py` in `tests/format1` and `tests/format2` made the archives."""

import shutil
from pathlib import Path


def unpack(version, folder, *names):
    """The archives of these `names`, or all of that format."""
    for archive in (Path(__file__).parent / f"format{version}").glob("*.tar.xz"):
        if not names or archive.name.partition(".")[0] in names:
            shutil.unpack_archive(archive, folder, filter="data")
    return folder
