"""A DICOM archive: each study is a subject, however its files lie."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from custom.data.dicom.cohort import read_dicom_cohort
from custom.data.dicom.headers import DamagedFile, read_frames, redact
from custom.data.layouts.folders import Folder
from custom.data.subject import Subject


def read_studies(folder: Folder) -> list[Subject]:
    """The studies in a folder's DICOM files. If it has as many volumes, those are used in their place."""
    if not folder.dicoms:
        return []
    hide_names(folder)
    return read_dicom_cohort(folder.dicoms, folder.views) if len(folder.dicoms) > len(folder.volumes) else []


def hide_names(folder: Folder) -> None:
    """Keep patients' names out of the paths in messages, since an archive's folders are often named after them."""

    @cache
    def words() -> set[str]:
        return {word for file in {file.parent: file for file in folder.dicoms}.values() for word in _private(file)}

    def hide(path: str) -> str:
        return redact(path, [word for word in words() if word.isdigit() or word.casefold() in path.casefold()])

    folder.hide = hide


def _private(file: Path) -> tuple[str, ...]:
    with suppress(DamagedFile):
        if content := read_frames(file):
            return tuple(content[0].private)
    return ()
