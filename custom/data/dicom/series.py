"""From a study's loose images to series of slices, each slice a heartbeat in order of time."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from custom.data.dicom.headers import Frame, Header
from custom.data.dicom.heartbeats import Slice, grouped, last_heartbeat, why_no_heartbeat
from custom.data.dicom.kinds import FLOW

SAME_PLACE_MM = 1.0
Plane = TypeVar("Plane", Frame, "Series")


@dataclass(eq=False)
class Series:
    """The parallel slices of one DICOM series. A series with several orientations makes several of these."""

    key: str  # names it in the table of series
    slices: list[Slice]
    damaged: list[Header]
    flow: bool = False  # some of its images are, so its magnitudes are a flow measurement's too
    with_phase: bool = False  # it also has phase images, as a flow measurement that does not say so would
    incomplete: bool = False  # an image had to stand in for a missing one
    view: str = ""  # one of VIEWS, "uncertain" or "ignore", once decided
    notes: list[str] = field(default_factory=list)

    @property
    def first(self) -> Frame:
        return self.slices[0][0]

    @property
    def middle(self) -> Frame:
        return self.slices[len(self.slices) // 2][0]

    @property
    def normal(self) -> np.ndarray:
        return self.first.normal

    @property
    def number(self) -> int:
        return self.first.header.series_number

    @property
    def phases(self) -> int:
        """Frames in a heartbeat, or 0. Scanners write 1 for what is no cine."""
        return self.first.header.phases if self.first.header.phases > 1 else 0

    @property
    def method(self) -> tuple[str, bool, bool]:
        """The pulse sequence, as far as it can be told. Series that differ in it do not belong in one stack."""
        return *self.first.sequence, self.with_phase

    def decide(self, view: str, note: str = "") -> None:
        self.view = view
        self.notes += [note] if note else []


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]


def parallel(one: np.ndarray, other: np.ndarray, degrees: float = 2) -> bool:
    return bool(abs(one @ other) > np.cos(np.radians(degrees)))


def gather_series(frames: Iterable[Frame]) -> list[Series]:
    """A study's series in the order they were acquired. Copies of an image count once, and a whole copy wins."""
    unique = {
        (f.header.instance, f.order, f.origin, f.trigger, f.kind): f
        for f in sorted(frames, key=lambda f: not f.header.damage)
    }
    found = []
    for members in _by_series(list(unique.values())):
        uid = min(frame.header.series for frame in members)
        for number, group in enumerate(parallel_groups(sorted(members, key=lambda frame: frame.order))):
            found.append(_series(f"s{short_hash(f'{uid}/{number}')}", group))
    starts = {series: min(frames[0].timing.start for frames in series.slices) for series in found}
    timed = all(starts[s] for s in found if len(s.slices[0]) > 1) or all(starts.values())  # anonymisers blank the times
    return sorted(found, key=lambda s: (starts[s] if timed else "", s.number, starts[s], s.key))


def parallel_groups(planes: Iterable[Plane]) -> list[list[Plane]]:
    """The images, or the series, that are parallel to each other, in their given order."""
    groups: list[list[Plane]] = []
    for plane in planes:
        if group := next((group for group in groups if parallel(group[0].normal, plane.normal)), None):
            group.append(plane)
        else:
            groups.append([plane])
    return groups


def why_not_cine(series: Series) -> str:
    """The reason to leave a series out, or ""."""
    first = series.first
    if series.flow or first.kind.unusable:
        return FLOW if series.flow else first.kind.unusable
    if first.kind.component:
        return "no magnitude images"
    if first.header.modality not in ("MR", ""):
        return "not MRI"
    if series.damaged and (first.trigger is not None or series.phases):
        return ""  # so that the damage is reported
    return why_no_heartbeat(max(series.slices, key=len))


def _by_series(frames: list[Frame]) -> Iterable[list[Frame]]:
    """Group images by series UID. Where an anonymiser gave each its own, group them by number and description."""
    counts = Counter(frame.header.series for frame in frames)

    def key(frame: Frame) -> Any:
        header = frame.header
        if counts[header.series] > 1:
            return header.series
        named = header.modality, header.series_number, header.description
        return named if header.series_number else (*named, frame.kind, frame.sequence, frame.shape, header.phases)

    return grouped(frames, key).values()


def _series(key: str, frames: list[Frame]) -> Series:
    """Of a series that mixes kinds of image, the best kind: original magnitudes, if it has any."""
    best = min(frame.kind for frame in frames)
    chosen = [frame for frame in frames if frame.kind == best]
    beats = [last_heartbeat(place) for place in _by_place(chosen, chosen[0].normal)]
    return Series(
        key,
        slices=[beat for beat, _ in beats],
        damaged=[frame.header for frame in chosen if frame.header.damage],
        with_phase=any(frame.kind.component for frame in frames),
        flow=any(frame.kind.unusable == FLOW for frame in frames),
        notes=list(dict.fromkeys(note for _, notes in beats for note in notes)),
    )


def _by_place(frames: list[Frame], normal: np.ndarray) -> list[list[Frame]]:
    places: list[list[Frame]] = []
    last = -np.inf
    for origin, group in sorted(grouped(frames, lambda frame: frame.origin).items(), key=lambda g: normal @ g[0]):
        if normal @ origin - last > SAME_PLACE_MM / 2:
            places.append([])
            last = normal @ origin
        places[-1] += group
    return places
