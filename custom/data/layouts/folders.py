"""Lists the files under a folder for the layouts, and names those that no layout has used."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from custom.data.dicom.headers import looks_like_dicom
from custom.data.names import CIFTI_SUFFIXES, PAIRED_SUFFIXES, PICTURE_SUFFIXES, VOLUME_SUFFIXES, suffix_of
from custom.data.subject import Cohort, files_of
from custom.errors import InputError
from custom.files import read_json

MAX_FILES = 5_000_000
ARRAY_SUFFIXES = (".npy", ".1d", ".mat", ".netts", *CIFTI_SUFFIXES)
SCAN_SUFFIXES = frozenset((*VOLUME_SUFFIXES, *ARRAY_SUFFIXES, *PICTURE_SUFFIXES))
ARCHIVE = re.compile(r"\.(zip|tgz|tar(\.(gz|xz|bz2))?)$", re.I)
_UNREAD_SUFFIXES = (".npz", ".h5", ".gii", ".pkl", ".pt", ".avi", ".mp4", ".gif", ".webp", ".jp2", ".7z", ".rar")
_ATLAS = re.compile(r"atlas|template|parcellation|^tpl-", re.I)
_SYSTEM = ("__MACOSX", "lost+found", ".git", ".datalad", ".ipynb_checkpoints", "._", "~$", ".partial-")


@dataclass
class Folder:
    """What a layout is given."""

    root: Path
    files: list[Path]
    views: Mapping[str, str] = field(default_factory=dict)  # of DICOM series, as the user has corrected them
    modality: str | None = None  # the kind of scan that is wanted, where that is known
    passed: dict[Path, str] = field(default_factory=dict)  # why a file or folder is not used, where that is known
    archives: dict[Path, tuple[str, ...]] = field(default_factory=dict)  # where each was unpacked, and its own place
    hide: Callable[[str], str] = str  # takes patients' names out of a path

    @classmethod
    def at(cls, root: Path, views: Mapping[str, str] | None = None, modality: str | None = None) -> "Folder":
        passed: dict[Path, str] = {}
        files = files_under(root, passed)
        volumes = [file for file in files if suffix_of(file) in VOLUME_SUFFIXES]
        atlases = [file for file in volumes if _ATLAS.search(file.name)]
        if len(atlases) <= min(3, len(volumes) / 3):  # more are a data set of that name
            passed |= dict.fromkeys(atlases, "its name is that of an atlas or a template, not of a subject's scan")
            files = [file for file in files if file not in atlases] if atlases else files
        return cls(root, files, views or {}, modality, passed)

    @cached_property
    def volumes(self) -> list[Path]:
        return [file for file in self.files if suffix_of(file) in VOLUME_SUFFIXES]

    @cached_property
    def dicoms(self) -> list[Path]:
        return [file for file in self.files if suffix_of(file) not in SCAN_SUFFIXES and looks_like_dicom(file)]

    def parts(self, file: Path) -> tuple[str, ...]:
        """The way from the root to a file. An archive counts as a folder."""
        for parent in file.parents if self.archives else ():
            if parent in self.archives:
                return self.archives[parent] + file.parts[len(parent.parts) :]
        return file.parts[len(self.root.parts) :]

    def keep(self, pattern: str) -> None:
        """Only the scans whose path has `pattern` in it, which may hold wildcards."""
        scans = [file for file in self.files if suffix_of(file) in SCAN_SUFFIXES or _is_series(file, self.root)]
        others = {file for file in scans if not fnmatch.fnmatchcase("/".join(self.parts(file)), f"*{pattern}*")}
        if len(others) == len(scans):
            example = f" Their paths are like {self.hide('/'.join(self.parts(scans[0])))}." if scans else ""
            raise InputError(f"include is {pattern!r}, which is in the path of no scan in {self.root}.{example}")
        self.pass_over("it does not match include", sorted(others))
        self.files = [file for file in self.files if file not in others]

    def pass_over(self, reason: str, files: Iterable[Path]) -> None:
        self.passed |= dict.fromkeys(files, reason)

    def account(self, cohort: Cohort, otherwise: str, tables: Sequence[Path] = ()) -> None:
        """Name every scan that no subject has, with its own reason or else with `otherwise`. `tables` are used."""
        used = {os.path.normpath(file) for file in files_of(list(cohort))} | set(map(str, tables))
        # Of a DICOM study, the check's table of series gives the account.
        dicom = any("series" in subject for subject in cohort)
        studies = {os.path.dirname(file) for file in used - set(map(str, tables))}  # noqa: PTH120
        unused = [file for file in self.files if str(file) not in used]
        stems = {os.path.splitext(file.removesuffix(".gz"))[0] for file in used} if unused else ()  # noqa: PTH122
        reasons: dict[Path, str] = {}
        for file in unused:
            if (suffix := suffix_of(file)) in SCAN_SUFFIXES or suffix in PAIRED_SUFFIXES:
                half = suffix in (*PAIRED_SUFFIXES, ".hdr") and str(file)[: -len(suffix)] in stems
                reasons |= {} if half else {file: otherwise}
            elif suffix in _UNREAD_SUFFIXES:
                reasons[file] = "the format is not read"
            elif ARCHIVE.search(file.name):
                reasons[file] = otherwise
            elif not dicom and str(file.parent) not in studies and looks_like_dicom(file):
                reasons[file.parent] = otherwise
        by_reason: dict[str, list[str]] = {}
        for path, reason in (reasons | self.passed).items():
            if str(path) not in used and not (path.is_dir() and any(s.startswith(f"{path}{os.sep}") for s in studies)):
                by_reason.setdefault(reason, []).append(self.hide("/".join(self.parts(path)) or "."))
        for reason, names in by_reason.items():
            cohort.leave_out(reason, names)


def files_under(root: Path, passed: dict[Path, str] | None = None) -> list[Path]:
    """Every visible file at any depth, sorted. Links are followed. `passed` gets the reason for what is not given."""
    files: list[Path] = []
    seen: set[str] = set()
    passed = {} if passed is None else passed

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed ({error.strerror}). Change its permissions, or move it.")

    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        again = (real := os.path.realpath(folder)) in seen
        if again or (seen and "run.json" in names and is_run(Path(folder))):
            passed[Path(folder)] = "it is a link to a folder that is read" if again else "it holds the results of a run"
            folders.clear()
            continue
        seen.add(real)
        for name in [*folders, *names]:
            hidden = name.startswith(".") and not name.startswith(_SYSTEM)
            if hidden and (suffix_of(name) in SCAN_SUFFIXES or _holds_scans(Path(folder, name))):
                passed[Path(folder, name)] = "it is hidden"
        folders[:] = sorted(name for name in folders if not name.startswith((".", *_SYSTEM)))
        files += [Path(folder, name) for name in sorted(names) if not name.startswith((".", *_SYSTEM))]
        if len(files) > MAX_FILES:
            raise InputError(f"{root} holds more than {MAX_FILES:,} files, the limit. Give a folder within it.")
    return files


def is_run(folder: Path) -> bool:
    """Whether one of our commands has written its results here. Many other programs write a run.json too."""
    with suppress(OSError, ValueError, TypeError):
        return {"settings", "data", "mlflow_run"} <= set(read_json(folder / "run.json"))
    return False


def _is_series(file: Path, root: Path) -> bool:
    companion = "confounds" in file.name or file.name.endswith("_outliers.tsv")
    return suffix_of(file) in (".csv", ".tsv", ".txt") and file.parent != root and not companion


def _holds_scans(folder: Path) -> bool:
    with suppress(OSError):
        return any(suffix_of(file) in SCAN_SUFFIXES or looks_like_dicom(file) for file in folder.iterdir())
    return False


def scan_files(files: Sequence[Path]) -> list[Path]:
    """The volumes, arrays or pictures among `files`, whichever are the scans and not an atlas or screenshots."""
    volumes, arrays, pictures = (
        [file for file in files if suffix_of(file) in suffixes]
        for suffixes in (VOLUME_SUFFIXES, ARRAY_SUFFIXES, PICTURE_SUFFIXES)
    )
    if volumes and not (len(volumes) <= 2 and len(arrays) > 3 * len(volumes)):
        return volumes
    return arrays if 4 * len(arrays) > len(pictures) else pictures
