"""A cohort as the images that a client sees: each scan, and each frame of a cine."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from custom.data.cohort import read_cohort
from custom.data.digests import digest, file_stamp
from custom.data.image import Image
from custom.data.layouts.folders import scan_files
from custom.data.layouts.loose import read_loose
from custom.data.names import safe_name, suffix_of
from custom.data.outlines import read_scan, with_named_views
from custom.data.subject import Scan, Subject, files_of, is_dicom
from custom.data.tables.text import TABLE_SUFFIXES
from custom.data.volumes import is_volume, write_like
from custom.errors import InputError
from custom.files import read_json, write_json
from custom.heart.structures import LONG_AXES

_VIEWABLE = (".nii", ".nii.gz", ".nrrd", ".mha")  # whole in one file


@dataclass(frozen=True)
class Study:
    """One scan of a subject. Its name has no `@` if it is the subject's main scan."""

    name: str
    subject: Subject = field(compare=False)
    scan: Scan = field(compare=False)
    stamp: str = ""  # changes with the scan's files
    frames: int = 0  # none if the scan is no volume, or cannot be read

    def frame_name(self, frame: int) -> str:
        """The name under which clients see a frame. A scan of one frame keeps the study's name."""
        return f"{self.name}@frame{frame + 1:02}" if self.frames > 1 else self.name

    def alone(self) -> Subject:
        """The subject with this scan only, and without masks that it came with."""
        scan = self.scan.copy()
        scan.pop("masks", None)
        return {**self.subject, "scans": [scan]}

    @lru_cache(maxsize=2)  # noqa: B019 (a client asks for the frames of one cine in turn)
    def image(self) -> Image:
        if "error" in self.subject:
            raise InputError(self.subject["error"])
        return read_scan(self.scan)


class Studies:
    """The studies in `source`, which is only read, and those that clients upload to `folder`."""

    def __init__(self, source: Path, folder: Path) -> None:
        self.source, self.folder, self.uploads = source, folder, folder / "uploads"
        self.refresh()

    def refresh(self) -> None:
        subjects = read_cohort(self.source, lenient=True) if self.source.is_file() or any(self.source.iterdir()) else []
        # Where MONAI Label's own apps keep masks.
        subjects = [s for s in subjects if not any(map(self._is_stock_label, files_of(s["scans"])[:1]))]
        subjects += read_loose(self.uploads, scan_files(sorted(self.uploads.glob("[!.]*"))))
        index = self.folder / "frame_counts.json"
        known = read_json(index) if index.is_file() else {}
        self.all = [study for subject in subjects for study in _studies_of(with_named_views(subject), known)]
        if (counts := {study.stamp: study.frames for study in self.all}) != known:
            write_json(index, counts)
        self.images: dict[str, tuple[Study, int | None]] = {}
        for study in self.all:
            self.images[study.name] = (study, None)
            stated = sorted(study.subject.get("phases", {}).items())
            for frame in dict.fromkeys([*(frame for _, frame in stated), *range(study.frames)]):
                if frame < study.frames:
                    self.images[study.frame_name(frame)] = (study, frame)

    def find(self, name: str) -> tuple[Study, int | None]:
        """The study and the frame that an image's name stands for; a whole cine has no frame."""
        if name not in self.images:
            raise InputError(f"There is no image {name!r}. GET /datastore/?output=all lists them.")
        return self.images[name]

    def file(self, name: str) -> Path:
        """A file that a viewer can open. Frames and other formats are written as NIfTI when first asked for."""
        study, frame = self.find(name)
        source = study.scan["source"]
        if isinstance(source, str) and suffix_of(source) in _VIEWABLE and (frame is None or study.frames == 1):
            return Path(source)
        path = self.folder / "frames" / study.stamp / f"{name}.nii.gz"
        if not path.exists():
            image = study.image()
            write_like(path, image.array if frame is None else image.array[..., frame], image)
        return path

    def _is_stock_label(self, file: str) -> bool:
        return any(Path(file).parent == self.source / "labels" / tag for tag in ("final", "original"))


def study_of_file(path: str) -> Study:
    """The study in a file or DICOM folder that came with a request."""
    file = Path(path)
    # A table is a matrix here. As a cohort, its paths would be looked up among the server's temporary files.
    subjects = read_loose(file.parent, [file]) if suffix_of(file) in TABLE_SUFFIXES else read_cohort(file, lenient=True)
    if len(subjects) != 1:
        raise InputError(f"{path} holds {len(subjects)} subjects. Send one.")
    return _studies_of(subjects[0], {})[0]


def _studies_of(subject: Subject, known: dict[str, int]) -> list[Study]:
    name = safe_name(subject["subject"])
    if "error" in subject:
        return [Study(name, subject, Scan(source="", stem=name))]
    # Frames that are also stored by themselves, as ACDC's are, are offered once.
    cines = {scan.get("view") for scan in subject["scans"] if "phase" not in scan}
    scans = [scan for scan in subject["scans"] if "phase" not in scan or scan.get("view") not in cines]
    scans.sort(key=lambda scan: (scan.get("view") != "sax", scan.get("view") in LONG_AXES, scan.get("phase", "")))
    tags = ["_".join(filter(None, (scan.get("view"), scan.get("phase")))) for scan in scans]
    studies = []
    for number, (scan, tag) in enumerate(zip(scans, tags, strict=True)):
        title = name if number == 0 else f"{name}@{tag if tag and tags.count(tag) == 1 else scan['stem']}"
        stamp = digest([scan.get("view"), scan["source"], [file_stamp(file) for file in files_of(scan["source"])]])
        studies.append(Study(title, subject, scan, stamp, known[stamp] if stamp in known else _count_frames(scan)))
    return studies


def _count_frames(scan: Scan) -> int:
    source: Any = scan["source"]
    if is_dicom(source):
        return len(source["images"][0])
    try:
        return read_scan(scan).array.shape[3] if is_volume(source) else 0
    except InputError:
        return 0  # the client that asks for this study gets the reason
