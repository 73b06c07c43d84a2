"""One stack from parallel series: which series gives each slice, and what stands in for a missing image."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_high

import numpy as np

from custom.data.dicom.heartbeats import Slice, beat_seconds, frame_seconds, trigger_times
from custom.data.dicom.series import SAME_PLACE_MM, Series
from custom.errors import InputError

_MOST_MISSING = 0.1  # of a slice's frames, or one frame
_SYSTOLE = 0.6  # of the shorter of two beats; ejection is over by then


def stack(members: Sequence[Series], towards: np.ndarray) -> list[Slice]:
    """The slices of parallel series in order along `towards`, with equally many frames. Later series replace earlier.

    Raises InputError if slices or frames are missing beyond repair.
    """
    normal = members[-1].normal * (1 if members[-1].normal @ towards >= 0 else -1)
    usual = Counter(len(frames) for series in members for frames in series.slices).most_common()
    count = median_high(length for length, votes in usual if votes == usual[0][1])
    sequences = Counter(series.method for series in members for _ in series.slices)

    def is_odd(series: Series) -> bool:
        return sequences[series.method] < 0.7 * max(sequences.values())

    def merit(series: Series) -> tuple[bool, bool, int, bool]:
        """An aborted acquisition gives way to a whole one, even an earlier one; and a spoiled echo may be tagged."""
        whole = max(map(len, series.slices)) >= 0.8 * (series.phases or count)
        return whole, not is_odd(series), -series.first.kind.derivation, not series.method[1]

    kept: list[tuple[float, Slice, Series]] = []
    for series in sorted(members, key=merit)[::-1]:
        places = [float(normal @ frames[0].centre) for frames in series.slices]
        taken = [place for place, _, _ in kept]
        near = max(SAME_PLACE_MM, series.first.thickness / 4)
        new = [
            (p, f, series) for p, f in zip(places, series.slices, strict=True) if all(abs(p - t) > near for t in taken)
        ]
        rivals = Counter(other for t, _, other in kept if any(abs(p - t) <= near for p in places))
        between = sum(min(taken) < place < max(taken) for place, _, _ in new) if taken else 0
        uneven = not _even(sorted(taken + [place for place, _, _ in new]))
        if taken and is_odd(series) and (rivals or uneven):
            series.decide("ignore", "another pulse sequence than the rest of the stack")
            continue
        if not new or (between > 1 and uneven):
            series.decide("ignore", "repeated in another series")
            rivals = rivals or Counter({kept[0][2]: len(places)})
        else:
            kept += new
            series.notes += ["another pulse sequence than the rest of the stack"] * is_odd(series)
        for other, replaced in rivals.items():
            other.notes.append(f"replaces {replaced} of the {len(places)} slices of series {series.number}")
    kept.sort(key=lambda item: item[0])
    if not _even(places := [place for place, _, _ in kept]):
        gaps = ", ".join(f"{gap:.1f}" for gap in np.diff(places))
        raise InputError(
            f"its slices lie {gaps} mm apart, so one is missing or does not belong. "
            "Export the stack again, or set the odd series to ignore in a series_table."
        )
    slices = [_complete(frames, count, series) for _, frames, series in kept]
    step = frame_seconds([frames for frames in slices if len(frames) == count])
    for index, (frames, (*_, series)) in enumerate(zip(slices, kept, strict=True)):
        if len(frames) != count:
            series.notes.append(
                f"a slice has {len(frames)} frames and the others {count}; the nearest in time are used"
            )
            slices[index] = _in_step(frames, count, step)
    if conflict := beat_seconds(slices)[1]:
        kept[0][2].notes.append(conflict)
    return slices


def _even(places: list[float]) -> bool:
    gaps = np.diff(places)
    return len(gaps) < 2 or bool(np.ptp(gaps) <= 0.2 * np.median(gaps))


def _complete(frames: Slice, count: int, series: Series) -> Slice:
    """A neighbour in time stands in for a missing image, which is noted. Most slices have `count` frames."""
    header, times = frames[0].header, trigger_times(frames)
    slots = np.arange(len(frames))
    if len(times) > 1:
        step = float(np.quantile(np.diff(times), 0.5, method="lower"))
        slots = np.cumsum([0, *np.maximum(1, np.rint(np.diff(times) / step))]).astype(int)
    longest = max(map(len, series.slices))
    expected = header.phases if header.phases > 1 else count if 0 < count - longest <= 2 else longest
    if header.phases <= 1 and longest == count and len(series.slices) == 1:
        expected = int(slots[-1]) + 1
    elif header.phases <= 1 and times and times[-1] + 1.5 * step > frames[0].timing.heartbeat > 0:
        expected = min(expected, int(slots[-1] + times[0] // step) + 1)  # its own beat ends there
    if (missing := expected - len(frames)) > 0:
        if missing > max(1, _MOST_MISSING * expected) or not times:
            raise InputError(
                f"a slice of series {header.series_number} has {len(frames)} of its {expected} images. Export it again."
            )
        slots += int(np.clip(times[0] / step + 0.1, 0, max(0, expected - 1 - slots[-1])))
        frames = [frames[int(np.abs(slots - slot).argmin())] for slot in range(expected)]
        series.incomplete = True
        series.notes.append(f"{missing} of a slice's {expected} images missing; the nearest in time stands in")
    return frames


def _in_step(frames: Slice, count: int, usual_step: float | None) -> Slice:
    """The frames that match the other slices' `count`, which lie `usual_step` seconds apart.

    Systole lasts about as long in a slow beat as in a quick one. So it is matched by the time after the R wave, and
    only the rest of the beat is stretched. Without times, the whole beat is.
    """
    step = frame_seconds([frames])
    if not step or not usual_step:
        return [frames[round(slot * len(frames) / count) % len(frames)] for slot in range(count)]
    wanted, last = np.arange(count) * usual_step, (len(frames) - 1) * step
    systole = _SYSTOLE * min(wanted[-1], last)
    return [frames[round(time / step)] for time in np.interp(wanted, [0, systole, wanted[-1]], [0, systole, last])]
