"""An archive's files sorted into studies, with the strays and the unreadable files that lie among them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tqdm import tqdm

from custom.data.dicom.anonymised import regroup
from custom.data.dicom.covariates import RADIOGRAPHS
from custom.data.dicom.headers import NOT_DICOM, DamagedFile, Frame, Header, read_frames, redact
from custom.data.dicom.heartbeats import MIN_FRAMES, grouped
from custom.data.dicom.series import Series, gather_series, why_not_cine
from custom.data.subject import Scan
from custom.errors import InputError


@dataclass(eq=False)
class Study:
    """The texts in `notes`, `problems` and `unreadable` may still hold this study's `private` words."""

    frames: list[Frame]
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)  # what is wrong with each file that may have been its own
    used: list[Header] = field(default_factory=list)  # one of each series that gives images, once they are chosen
    uncertain: list[Scan] = field(default_factory=list)  # an image of each cine whose view is uncertain

    @property
    def patient(self) -> str:
        return self.frames[0].header.patient

    @cached_property
    def uid(self) -> str:
        return min(frame.header.study or frame.header.instance for frame in self.frames)

    @cached_property
    def accession(self) -> str:
        return next(iter(Counter(filter(None, (f.header.accession for f in self.frames))).most_common(1)), [""])[0]

    @cached_property
    def private(self) -> set[str]:
        return {word for frame in self.frames for word in frame.header.private}

    @cached_property
    def folders(self) -> set[Path]:
        return {Path(path).parent for path in {frame.header.path for frame in self.frames}}

    @cached_property
    def series(self) -> list[Series]:
        return gather_series(self.frames)

    @cached_property
    def films(self) -> list[Frame]:
        """Its radiographs, unless it also has a cine."""
        films = [frame for frame in self.frames if frame.header.modality in RADIOGRAPHS]
        return films if films and all(map(why_not_cine, self.series)) else []


def index_studies(files: Sequence[Path]) -> tuple[list[Study], dict[Path, list[str]]]:
    """The studies; and what is wrong with the files of each folder that lies beside them, and has no readable one."""
    frames: list[Frame] = []
    unreadable: dict[Path, str] = {}
    for file in tqdm(files, "Reading DICOM headers", unit="file", leave=False, disable=None, delay=2):
        try:
            frames += (read_frames(file) or (None, ()))[1]
        except DamagedFile as error:
            unreadable[file] = str(error)
    if unreadable and not frames:
        raise InputError(*(f"{file} {why}. Copy it again, or remove it." for file, why in unreadable.items()))
    scraps = {study: _is_scrap(study) for study in _studies(frames)}
    whole = [study for study in scraps if not scraps[study]]
    neighbours = _Neighbours(whole or list(scraps))
    studies = [study for study in scraps if not (whole and scraps[study] and _adopt(study, neighbours))]

    lost = defaultdict(list)
    for file, why in unreadable.items():
        near = neighbours.of(file.parent)
        problem = redact(f"{file} {why}", {word for study in near for word in study.private})
        if why == NOT_DICOM:
            near[0].notes.append(f"{problem}, and is left out")
        elif len(near) > 1 and not neighbours.within(file.parent):
            lost[file.parent].append(problem)
        else:
            for study in near:
                study.unreadable.append(problem)
    return studies, lost


def _examination(frame: Frame) -> tuple[str, ...]:
    """A chest's films stay together under study UIDs of their own, if all else says that they were taken together."""
    header = frame.header
    order = header.patient, header.accession, header.visit
    return order if header.modality in RADIOGRAPHS and all(order) else (header.patient, header.study)


def _studies(frames: list[Frame]) -> list[Study]:
    studies, lonely = [], []
    for members in grouped(frames, _examination).values():
        header = members[0].header
        alone = len({frame.header.instance for frame in members}) == 1
        # A whole stack in one file is a study by itself, unless it says which it belongs to.
        part = header.accession or header.visit or len({frame.origin for frame in members}) == 1
        if header.modality == "MR" and ((alone and part) or not header.study):
            lonely += members
        else:
            studies.append(Study(members))
    for members, mixed in regroup(lonely):
        studies.append(study := Study(members))
        if mixed:
            study.problems.append("its files share no study UID, and seem to be several people's. Give each a folder.")
        elif len({frame.header.study for frame in members}) > 1:
            study.notes.append("its files have a study UID each, and were joined by their folders and headers")
    return studies


def _is_scrap(study: Study) -> bool:
    """Whether a study is only an image or two, or a workstation's captures."""
    if study.films or any(frame.header.damage for frame in study.frames[:MIN_FRAMES]):
        return False
    captures = all(frame.kind.derivation == 2 for frame in study.frames) and all(map(why_not_cine, study.series))
    return len(study.frames) < MIN_FRAMES or captures


def _adopt(scrap: Study, neighbours: "_Neighbours") -> bool:
    """Leave a scrap out, with a note on the nearest study. Returns False for another patient's, in its own folder."""
    folder = min(scrap.folders)
    near = neighbours.of(folder)
    same_patient = [study for study in near if study.patient == scrap.patient]
    if not (same_patient or neighbours.within(folder) or not scrap.patient):
        return False
    path, more = scrap.frames[0].header.path, len(scrap.frames) - 1
    what = f"{path} and {more} more images belong" if more else f"{path} belongs"
    (same_patient or near)[0].notes.append(
        redact(f"left out: {what} to another study, with nothing to use", scrap.private)
    )
    return True


class _Neighbours:
    """The studies that lie nearest to a folder."""

    def __init__(self, studies: Sequence[Study]) -> None:
        self._in: dict[Path, list[Study]] = defaultdict(list)
        self._under: dict[Path, list[Study]] = defaultdict(list)
        for study in studies:
            for folder in study.folders:
                self._in[folder].append(study)
            for above in {above for folder in study.folders for above in (folder, *folder.parents)}:
                self._under[above].append(study)

    def within(self, folder: Path) -> list[Study]:
        return self._in.get(folder) or self._under.get(folder, [])

    def of(self, folder: Path) -> list[Study]:
        return next(filter(None, map(self.within, (folder, *folder.parents))), [])
