"""The images at one place as a heartbeat: in order of time, and of one acquisition."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from custom.data.dicom.headers import Frame
from custom.data.dicom.timing import stated_beat

Slice = list[Frame]

MIN_FRAMES = 3
_MIN_UNTIMED_FRAMES = 8
_SLOWEST_MS = 300  # between a cine's frames; perfusion and mapping take one image a heartbeat


def grouped(frames: Iterable[Frame], key: Callable[[Frame], Any]) -> dict[Any, list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return groups


def trigger_times(frames: Slice) -> list[float]:
    """The trigger times, if they tell the frames apart."""
    times = [frame.trigger for frame in frames if frame.trigger is not None]
    return times if len(set(times)) == len(frames) > 1 else []


def last_heartbeat(frames: list[Frame]) -> tuple[Slice, list[str]]:
    """One place's frames in order of time, and notes. Of several acquisitions there, the last that is whole."""
    if len(frames) == 1:
        return frames, []
    echoes = grouped(frames, lambda frame: frame.echo)
    first = echoes[min(echoes)]
    if len(first) >= MIN_FRAMES and len({frozenset(f.trigger for f in echo) for echo in echoes.values()}) == 1:
        frames = first
    frames = _retimed(sorted(frames, key=lambda frame: (frame.order, _naturally(frame.header.path))))
    beats = next(filter(_all_overlap, _splits(frames)), [frames])
    longest = max(map(len, beats))
    frames = [beat for beat in beats if len(beat) >= min(longest * 0.9, beat[0].header.phases or longest)][-1]
    ordered, notes = _in_order(frames)
    return ordered, notes + ["a slice was acquired again, and its last whole heartbeat is used"] * (len(beats) > 1)


def why_no_heartbeat(frames: Slice) -> str:
    """The reason why one place's ordered frames are no cine, or ""."""
    if len(frames) < MIN_FRAMES or len({frame.echo for frame in frames}) == len(frames):
        return "not a cine"
    if times := trigger_times(frames):
        return "" if np.median(np.diff(times)) >= 5 and times[-1] - times[0] < 3000 else "its frames span no heartbeat"
    if frames[0].header.phases > 1 or len({frame.timing.ranks[0] for frame in frames}) == len(frames):
        return ""
    if any(frame.trigger for frame in frames) or len(frames) < _MIN_UNTIMED_FRAMES:
        return "not a cine"
    slow = any(np.median(np.diff(sorted(times))) > _SLOWEST_MS for times in _clocks(frames, "moments", slice(-1)))
    return "its frames are heartbeats apart" if slow else ""


def frame_seconds(slices: Sequence[Slice]) -> float | None:
    """The usual time from one frame to the next, if a clock gives it."""
    steps: list[float] = []
    for frames in slices:
        moments = [times for times in _clocks(frames, "moments", slice(-1)) if _steady(times)]
        steps += np.diff(next(iter(_clocks(frames, "delays") or moments), [])).tolist()
    return float(np.median(steps)) / 1000 if steps and np.median(steps) > 0 else None


def beat_seconds(slices: Sequence[Slice]) -> tuple[float | None, str]:
    """The usual time between R waves, if the headers give it; and what they contradict each other in, or ""."""

    def usual(values: Iterable[float]) -> float:
        return float(np.median([value for value in values if value > 0] or [0]))

    timings = [frames[0].timing for frames in slices]
    last = usual(max(frame.trigger or 0 for frame in frames) for frames in slices)
    return stated_beat(usual(one.heartbeat for one in timings), usual(one.pulse for one in timings), last)


def _clocks(frames: Slice, kind: str, which: slice = slice(None)) -> list[tuple[float, ...]]:
    """The frames' times by each clock of this `kind` whose values vary. Scanners leave the other clocks constant."""
    clocks = list(zip(*(getattr(frame.timing, kind) for frame in frames), strict=True))[which]
    least = max(2, len(frames) / (4 if kind == "delays" else 2))
    return [times for times in clocks if None not in times and len(set(times)) >= least]


def _retimed(frames: Slice) -> Slice:
    """The frames with trigger times from the first clock whose values vary."""
    for times in _clocks(frames, "delays")[:1]:
        return [f if f.trigger == time else replace(f, trigger=time) for f, time in zip(frames, times, strict=True)]
    return frames


def _in_order(frames: Slice) -> tuple[Slice, list[str]]:
    numbers = [frame.order for frame in frames]
    numbered = len(set(numbers)) >= max(2, len(frames) / 2)
    # A time of day may only say when a file was written, so against numbers it must tick like a cine.
    moments = [t for t in _clocks(frames, "moments") if len(set(t)) == len(t) and (_steady(t) or not numbered)]
    ranks = [t for t in _clocks(frames, "ranks") if len(frames) % len(set(t)) == 0 or len(set(t)) > 0.8 * len(frames)]
    clocks: list[Any] = [*_clocks(frames, "delays"), *ranks, *moments]
    if not clocks:
        unordered = not numbered and len(frames) >= MIN_FRAMES
        return frames, ["no header says the order of the frames, so the files' names do"] * unordered
    # Where kinds of image are not told apart, vendors write the magnitude first.
    first = dict(zip(reversed(clocks[0]), reversed(frames), strict=True))
    several = len(first) < len(set(numbers))
    return [first[time] for time in sorted(first)], ["images share a time; the first of each is used"] * several


def _steady(times: Sequence[float]) -> bool:
    steps = np.diff(sorted(times))
    return bool(5 <= np.median(steps) <= _SLOWEST_MS and np.ptp(steps) <= 0.25 * np.median(steps))


def _naturally(path: str) -> list[Any]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", path))]


def _splits(frames: Slice) -> Iterable[list[Slice]]:
    """The ways to split one place's frames into acquisitions. Vendors differ, so the caller checks each."""

    def by(key: Callable[[Frame], Any]) -> list[Slice]:
        return [group for _, group in sorted(grouped(frames, key).items())]

    yield by(lambda frame: frame.timing.acquisition)
    yield by(lambda frame: frame.timing.start)
    yield _split_at_restarts(frames)
    if not frames[0].header.series_number:  # an anonymiser may have left nothing else to tell two series apart
        yield by(lambda frame: Path(frame.header.path).parent)
        yield by(lambda frame: frame.timing.heartbeat)


def _all_overlap(runs: list[Slice]) -> bool:
    return len(runs) > 1 and all(_overlap(one, other) for one, other in pairwise(runs))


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
    if min(map(len, times)) < MIN_FRAMES:
        return False
    if not any(times[0] + times[1]):
        return len(one) == len(other) >= _MIN_UNTIMED_FRAMES and len(one) >= one[0].header.phases
    steps = [float(np.median(np.diff(run))) for run in times]
    merged = np.diff(sorted(times[0] + times[1]))
    interleaved = merged.min() > 0 and merged.max() < 1.5 * merged.min() and len(merged) < one[0].header.phases
    return abs(times[0][0] - times[1][0]) < min(steps) / 2 and not interleaved
