"""What a ventricle's volume curve (T,) says of the heartbeat."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import correlate1d

SHORTEST_BEAT_S, LONGEST_BEAT_S = 0.27, 2.2
COARSEST_FRAME_S = 0.065  # frames further apart miss the peak rates
_SLOPE_S = 0.12  # the time over which a rate is fitted


class Clock(NamedTuple):
    """What a file says of a cine's timing, in seconds."""

    step: float | None  # between frames
    beat: float | None  # between R waves

    @classmethod
    def believed(cls, step: float | None, beat: float | None, frames: int) -> "Clock":
        """The file's timing, less any value that cannot be true, such as a placeholder or milliseconds."""
        timed = step and frames > 1 and step >= 0.004 and frames * step <= LONGEST_BEAT_S
        return cls(step if timed else None, beat if beat and SHORTEST_BEAT_S < beat < LONGEST_BEAT_S else None)

    def too_brief(self, frames: int) -> bool:
        """Whether so many frames span well under a heartbeat."""
        return bool(self.step and frames * self.step < max(SHORTEST_BEAT_S, 0.65 * (self.beat or 0)))

    def rate(self, frames: int) -> float:
        """Beats a minute, or NaN. Where the scanner noted no R waves, the frames are taken to span one beat."""
        return 60 / (self.beat or frames * (self.step or np.nan))


def closes(curve: np.ndarray) -> bool:
    """Whether the first frame follows on from the last, as in a whole beat."""
    if len(curve) < 5 or not np.ptp(curve):
        return False
    step = np.abs(np.diff(curve)).max() / np.ptp(curve)
    return bool(abs(curve[0] - curve[-1]) / np.ptp(curve) <= np.clip(1.2 * step, 0.2, 0.6))


def holds_both_phases(curve: np.ndarray) -> bool:
    """Whether the curve's extremes are end-diastole and end-systole, and not merely where the frames stop.

    A prospectively gated cine passes: it begins at end-diastole, and stops while the ventricle fills.
    """
    if len(curve) < 5 or not np.ptp(curve):
        return False
    level = (curve - curve.min()) / np.ptp(curve)
    falls = -np.diff(level)
    if len(curve) < 8:  # so few frames that differ so little could be any part of a beat
        begun_late = curve.min() > 0.75 * curve.max()
    else:  # ejecting at full speed from the first frame, with no fuller one before it
        begun_late = falls[0] > 0.8 * falls.max() and level[-1] <= level[0]
    refilled = level[-1] > (0.3 if level.argmin() < 0.55 * len(curve) else 0.5)
    return not begun_late and (closes(curve) or bool(level[0] > 0.75 and refilled))


def jumps(curve: np.ndarray) -> np.ndarray:
    """Which frames are far from their neighbours' mean, by more than a beat sampled this coarsely explains."""
    if len(curve) < 8:
        return np.zeros(len(curve), bool)
    bends = np.abs(np.diff(curve, 2)) / 2 > 0.06 * curve.max() + np.ptp(curve) * 20 / len(curve) ** 2
    return np.pad(bends, 1, mode="edge")


def peak_rates(curve: np.ndarray, frame_seconds: float) -> tuple[float, float]:
    """The steepest ejection and filling in ml/s, both positive."""
    window = min(2 * max(round(_SLOPE_S / frame_seconds / 2), 1) + 1, len(curve))
    times = (np.arange(window) - (window - 1) / 2) * frame_seconds  # Savitzky and Golay's least-squares slope
    slopes = correlate1d(curve, times / (times @ times), output=float, mode="wrap" if closes(curve) else "nearest")
    return float(-slopes.min()), float(slopes.max())
