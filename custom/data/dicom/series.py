"""From a study's loose images to series of slices, each slice a heartbeat in order of time."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from custom.data.dicom.headers import Frame, Header
from custom.errors import InputError

Slice = list[Frame]

SAME_PLACE_MM = 1.0
_MIN_FRAMES = 3
_MIN_UNTIMED_FRAMES = 8
_MOST_MISSING = 0.1  # of a slice's frames, or one frame


@dataclass(eq=False)
class Series:
    """The parallel slices of one DICOM series. A series with several orientations makes several of these."""

    key: str  # names it in the table of series
    slices: list[Slice]
    damaged: list[Header]
    view: str = ""  # one of VIEWS, "uncertain" or "ignore", once decided
    notes: list[str] = field(default_factory=list)

    @property
    def first(self) -> Frame:
        return self.slices[0][0]

    @property
    def middle(self) -> Frame:
        return self.slices[len(self.slices) // 2][0]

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
        (f.header.instance, f.index, f.origin, f.trigger): f for f in sorted(frames, key=lambda f: not f.header.damage)
    }
    found = []
    for uid, members in _grouped(unique.values(), lambda frame: frame.header.series).items():
        planes: list[tuple[np.ndarray, list[Frame]]] = []
        for group in _grouped(sorted(members, key=lambda f: f.order), lambda f: (f.across, f.down)).values():
            normal = group[0].normal
            if plane := next((plane for plane in planes if parallel(plane[0], normal)), None):
                plane[1].extend(group)
            else:
                planes.append((normal, group))
        for number, (normal, group) in enumerate(planes):
            slices = [_last_heartbeat(place) for place in _by_place(group, normal)]
            damaged = [frame.header for frame in group if frame.header.damage]
            found.append(Series(f"s{short_hash(f'{uid}/{number}')}", slices, damaged))
    starts = {series: min(frames[0].acquisition[1] for frames in series.slices) for series in found}
    timed = all(starts.values())  # anonymisers blank the times
    return sorted(found, key=lambda s: (starts[s] if timed else "", s.first.header.series_number, starts[s], s.key))


def why_not_cine(series: Series) -> str:
    """The reason to leave a series out, or ""."""
    frames = max(series.slices, key=len)
    if reason := next((frame.header.unusable for part in series.slices for frame in part if frame.header.unusable), ""):
        return reason
    if frames[0].header.modality not in ("MR", ""):
        return "not MRI"
    if series.damaged and (frames[0].trigger is not None or frames[0].header.phases > 1):
        return ""  # so that the damage is reported
    if len(frames) < _MIN_FRAMES or len({frame.echo for frame in frames}) == len(frames):
        return "not a cine"
    if times := _times(frames):
        return "" if np.median(np.diff(times)) >= 5 and times[-1] - times[0] < 3000 else "its frames span no heartbeat"
    untriggered = not any(frame.trigger for frame in frames) and len(frames) >= _MIN_UNTIMED_FRAMES
    return "" if untriggered or frames[0].header.phases > 1 else "not a cine"


def _grouped(frames: Iterable[Frame], key: Callable[[Frame], Any]) -> dict[Any, list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return groups


def _by_place(frames: list[Frame], normal: np.ndarray) -> list[list[Frame]]:
    places: list[list[Frame]] = []
    last = -np.inf
    for origin, group in sorted(_grouped(frames, lambda frame: frame.origin).items(), key=lambda g: normal @ g[0]):
        if normal @ origin - last > SAME_PLACE_MM / 2:
            places.append([])
            last = normal @ origin
        places[-1] += group
    return places


def _times(frames: Slice) -> list[float]:
    """The trigger times, if they tell the frames apart."""
    times = [frame.trigger for frame in frames if frame.trigger is not None]
    return times if len(set(times)) == len(frames) > 1 else []


def _last_heartbeat(frames: list[Frame]) -> Slice:
    """One place's frames in order of time; of several acquisitions there, the last that is whole."""
    frames = sorted(frames, key=lambda frame: (frame.order[1:], frame.header.path))
    beats = [frames]
    # Some vendors number acquisitions and some number frames so, hence each way of splitting must prove itself.
    for split in (_split_by(frames, 0), _split_by(frames, 1), _split_at_restarts(frames)):
        if len(split) > 1 and all(_overlap(one, other) for one, other in pairwise(split)):
            beats = split
            break
    longest = max(map(len, beats))
    frames = [beat for beat in beats if len(beat) >= min(longest * 0.9, beat[0].header.phases or longest)][-1]
    by_time = {frame.trigger: frame for frame in frames}
    if None not in by_time and len(by_time) >= max(2, len(frames) / 4):  # an image exported twice has one time
        return [by_time[time] for time in sorted(by_time)]  # type: ignore[type-var]
    return sorted(frames, key=lambda frame: frame.order)


def _split_by(frames: list[Frame], field: int) -> list[Slice]:
    return [group for _, group in sorted(_grouped(frames, lambda frame: frame.acquisition[field]).items())]


def _split_at_restarts(frames: list[Frame]) -> list[Slice]:
    beats = [[frames[0]]]
    for before, frame in pairwise(frames):
        if (frame.trigger or 0) < (before.trigger or 0):
            beats.append([])
        beats[-1].append(frame)
    # Shuffled numbers restart too, but not into runs as long as a cine.
    shortest = 0.8 * frames[0].header.phases if frames[0].header.phases > 1 else _MIN_UNTIMED_FRAMES
    return beats if len(frames) > 1.2 * frames[0].header.phases and max(map(len, beats)) >= shortest else []


def _overlap(one: Slice, other: Slice) -> bool:
    """Whether two runs of frames both begin a heartbeat."""
    times = [sorted(frame.trigger or 0 for frame in run) for run in (one, other)]
    if min(map(len, times)) < _MIN_FRAMES:
        return False
    if not any(times[0] + times[1]):
        return len(one) == len(other) >= _MIN_UNTIMED_FRAMES and len(one) >= one[0].header.phases
    steps = [float(np.median(np.diff(run))) for run in times]
    merged = np.diff(sorted(times[0] + times[1]))
    interleaved = merged.min() > 0 and merged.max() < 1.5 * merged.min() and len(merged) < one[0].header.phases
    return abs(times[0][0] - times[1][0]) < min(steps) / 2 and not interleaved


def stack(members: Sequence[Series], towards: np.ndarray) -> list[Slice]:
    """The slices of parallel series in order along `towards`, with equally many frames. Later series replace earlier.

    Raises InputError if slices or frames are missing beyond repair.
    """
    normal = members[-1].first.normal * (1 if members[-1].first.normal @ towards >= 0 else -1)
    usual = Counter(len(frames) for series in members for frames in series.slices).most_common()
    count = max(length for length, votes in usual if votes == usual[0][1])
    kept: list[tuple[float, Slice, Series]] = []
    # An aborted acquisition gives way to a whole one, even an earlier one.
    whole = [
        series for series in members if max(map(len, series.slices)) >= 0.8 * (series.first.header.phases or count)
    ]
    for series in reversed([*(series for series in members if series not in whole), *whole]):
        places = [float(normal @ frames[0].centre) for frames in series.slices]
        taken = [place for place, _, _ in kept]
        near = max(SAME_PLACE_MM, series.first.thickness / 4)
        new = [
            (p, f, series) for p, f in zip(places, series.slices, strict=True) if all(abs(p - t) > near for t in taken)
        ]
        between = sum(min(taken) < place < max(taken) for place, _, _ in new) if taken else 0
        if not new or (between > 1 and not _even(sorted(taken + [place for place, _, _ in new]))):
            series.decide("ignore", "repeated in another series")
        else:
            kept += new
    kept.sort(key=lambda item: item[0])
    if not _even(places := [place for place, _, _ in kept]):
        gaps = ", ".join(f"{gap:.1f}" for gap in np.diff(places))
        raise InputError(
            f"its slices lie {gaps} mm apart, so one is missing or does not belong. "
            "Export the stack again, or set the odd series to ignore in a series_table."
        )
    return [_complete(frames, count, series) for _, frames, series in kept]


def _even(places: list[float]) -> bool:
    gaps = np.diff(places)
    return len(gaps) < 2 or bool(np.ptp(gaps) <= 0.2 * np.median(gaps))


def _complete(frames: Slice, count: int, series: Series) -> Slice:
    """`count` frames over the heartbeat. A neighbour in time stands in for a missing image, which is noted."""
    header, times = frames[0].header, _times(frames)
    slots = np.arange(len(frames))
    if len(times) > 1:
        step = float(np.quantile(np.diff(times), 0.5, method="lower"))
        slots = np.cumsum([0, *np.maximum(1, np.rint(np.diff(times) / step))]).astype(int)
    longest = max(map(len, series.slices))
    expected = header.phases if header.phases > 1 else count if 0 < count - longest <= 2 else longest
    if header.phases <= 1 and longest == count and len(series.slices) == 1:
        expected = int(slots[-1]) + 1
    if (missing := expected - len(frames)) > 0:
        if missing > max(1, _MOST_MISSING * expected) or not times:
            raise InputError(
                f"a slice of series {header.series_number} has {len(frames)} of its {expected} images. Export it again."
            )
        slots += int(np.clip(times[0] / step + 0.1, 0, max(0, expected - 1 - slots[-1])))
        frames = [frames[int(np.abs(slots - slot).argmin())] for slot in range(expected)]
        series.notes.append(f"{missing} of a slice's {expected} images missing; the nearest in time stands in")
    if len(frames) != count:
        series.notes.append(f"a slice has {len(frames)} frames and the others {count}; the nearest in phase are used")
        frames = [frames[round(slot * len(frames) / count) % len(frames)] for slot in range(count)]
    return frames
