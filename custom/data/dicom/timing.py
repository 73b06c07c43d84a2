"""All the ways in which a header says when an image was taken."""

import re
from typing import NamedTuple

from custom.data.dicom.attributes import Attributes

Clocks = tuple[float | None, ...]

_SHORTEST_MS, _LONGEST_MS = 200, 3000  # between R waves
_DISAGREEMENT = 1.2  # a pulse drifts less than this between two readings


class Timing(NamedTuple):
    """Each kind of clock lists the most trusted first. Vendors fill in some, and leave others constant."""

    delays: Clocks  # milliseconds after the R wave
    ranks: Clocks  # places in the heartbeat, the first of them in percent
    moments: Clocks  # times of day in milliseconds, the last of them the reconstruction's
    acquisition: int
    start: str  # the acquisition's date and time
    heartbeat: float  # the mean interval between R waves, in milliseconds
    pulse: float  # the heart rate, in beats a minute


def timing_of(image: Attributes, index: int, count: int) -> Timing:
    """Of frame `index` among its file's `count`."""
    heartbeat = image.number("RRIntervalTimeNominal", "NominalInterval", "CardiacRRIntervalSpecified") or 0
    percent, offset = image.number("NominalPercentageOfCardiacPhase"), image.number("TemporalPositionTimeOffset")
    played = None
    if count > 1 and isinstance(steps := image("FrameTimeVector"), tuple):
        played = sum(map(float, steps[: index + 1]))
    elif count > 1 and (step := image.number("FrameTime")):
        played = index * step
    start = image.text("FrameAcquisitionDateTime", "AcquisitionDateTime")
    if not start and (clock := image.text("AcquisitionTime", "SeriesTime")):
        start = image.text("AcquisitionDate", "StudyDate") + clock.replace(":", "")
    return Timing(
        delays=(
            image.number("TriggerTime") if count == 1 or "PerFrameFunctionalGroupsSequence" in image else None,
            image.number("NominalCardiacTriggerDelayTime"),
            image.number("ActualCardiacTriggerDelayTime"),
            played,
            None if percent is None or not heartbeat else percent * heartbeat / 100,
            None if offset is None else 1000 * offset,
            image.number("FrameReferenceTime"),
        ),
        ranks=(
            percent,
            image.number("PhilipsPhaseNumber", "GEPhaseNumber"),
            image.number("TemporalPositionIndex", "TemporalPositionIdentifier"),
        ),
        moments=(
            _milliseconds(image.text("FrameReferenceDateTime")[8:]),
            _milliseconds(image.text("FrameAcquisitionDateTime", "AcquisitionDateTime")[8:]),
            _milliseconds(image.text("AcquisitionTime")),
            _milliseconds(image.text("ContentTime")),
        ),
        acquisition=int(image.number("AcquisitionNumber") or 0),
        start=start,
        heartbeat=heartbeat,
        pulse=image.number("HeartRate") or 0,
    )


def stated_beat(interval: float, pulse: float, last_frame: float = 0) -> tuple[float | None, str]:
    """The seconds between R waves, from a header's interval in ms or its heart rate; and any contradiction in them.

    `last_frame` is the last trigger time in ms. Scanners write 0 or 1 for what they have not measured.
    """
    beats = [beat for beat in (interval, 60_000 / pulse if pulse > 0 else 0) if _SHORTEST_MS < beat < _LONGEST_MS]
    if not beats:
        return None, ""
    if max(beats) > _DISAGREEMENT * min(beats):
        conflict = f"a heart rate of {pulse:.0f} a minute, but {interval:.0f} ms between beats"
    elif last_frame > _DISAGREEMENT * beats[0]:
        conflict = f"{60_000 / beats[0]:.0f} beats a minute, but a frame {last_frame:.0f} ms after the R wave"
    else:
        return beats[0] / 1000, ""
    return None, f"the headers give {conflict}, so no heart rate, output or peak rate is measured"


def _milliseconds(time: str) -> float | None:
    match = re.match(r"(\d\d):?(\d\d):?(\d\d(\.\d+)?)", time) if time else None
    return 1000 * (3600 * int(match[1]) + 60 * int(match[2]) + float(match[3])) if match else None
