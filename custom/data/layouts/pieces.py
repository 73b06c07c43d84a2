"""A scan that was converted to a file for each slice, or for each frame."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from custom.data.formats import Stored, open_volume
from custom.data.names import VOLUME_SUFFIXES, shared_length, stem_of, suffix_of
from custom.data.subject import FileSource, Source
from custom.errors import InputError

_TIME = r"trig(?:ger)?(?:time)?|time|t[td]?"
_FRAME = re.compile(
    rf"(?P<prefix>(?P<name>.*[\W_\d])?(?:frame|fr|phase|ph|dyn|(?P<time>{_TIME}))[_-]?|vol(?=0\d{{3}})|.*?(?=\d+ms))"
    r"(?P<number>\d+(?:\.\d+)?)(?P<unit>ms)?(?P<ending>_gt|_mask|_seg|)",
    re.I,
)
_LEAST_FRAMES = 5  # fewer may be visits
_SHORTEST_STEP_MS, _SHORTEST_BEAT_MS, _LONGEST_BEAT_MS = 10, 270, 2200


class Whole(NamedTuple):
    """A scan, in one file or several."""

    stem: Path  # its file without the extension, or what its files' names share
    source: Source
    problem: str | None = None


def join_pieces(files: Sequence[Path]) -> list[Whole]:
    """The scans in files. Only positions make slices of them, and only a name like frame01 or t150 makes frames."""
    slices, frames = defaultdict(list), defaultdict(list)
    headers: dict[Path, Stored] = {}
    for file in files if len(files) > 1 else ():
        with suppress(InputError):  # listed when it is read
            if suffix_of(file) in VOLUME_SUFFIXES:
                stored = headers[file] = open_volume(file)
                ending = re.sub(r".*?(_gt|_mask|_seg|)$", r"\1", stem_of(file), count=1)
                if stored.placed:
                    plane = tuple(stored.affine[:3, :2].round(2).ravel())
                    slices[file.parent, ending, stored.shape[:2], stored.shape[3], plane].append(file)
                if stored.shape[3] == 1 and (match := _FRAME.fullmatch(stem_of(file))):
                    frames[file.parent, ending, match["prefix"], _grid(stored)].append((match, file))
    wholes = [_stack(group, headers) for group in slices.values()]
    wholes += [_cine(group, headers) for group in frames.values()]
    joined = {str(file): whole for whole in wholes if whole for file in whole.source["files"]}  # type: ignore[index, typeddict-item]
    found = (joined.get(str(file)) or Whole(file.with_name(stem_of(file)), str(file)) for file in files)
    return list({id(whole): whole for whole in found}.values())


def _stack(files: list[Path], headers: dict[Path, Stored]) -> Whole | None:
    """Files that follow each other along their planes' normal: slices, slabs, or slices stored as (x, y, time)."""
    affine = headers[files[0]].affine
    normal = np.cross(affine[:3, 0], affine[:3, 1])
    axes = np.transpose([affine[:3, 0], affine[:3, 1], normal / np.linalg.norm(normal)])
    files = sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(12), file.name))
    places = np.linalg.solve(axes, np.transpose([headers[file].affine[:3, 3] - affine[:3, 3] for file in files]))
    if len(files) < 2 or np.abs(places[:2]).max() > 0.5:
        return None
    depths, header_step = np.array([headers[file].shape[2] for file in files]), np.linalg.solve(axes, affine[:3, 2])[2]
    order = np.argsort(places[2] / header_step)
    if depths.max() > 1 and np.allclose(np.diff(places[2, order]) / header_step, depths[order[:-1]], atol=0.1):
        return Whole(_shared_stem(files), FileSource(files=[str(files[n]) for n in order], axis=2))
    order = np.argsort(places[2] * np.sign(places[2, -1] - places[2, 0]))  # in the direction of the names
    steps = np.abs(np.diff(places[2, order]))
    source, step = FileSource(files=[str(files[n]) for n in order], axis=2), np.median(steps)
    even = np.abs(steps - step).max() <= 0.1 * step
    if depths.max() > 1:
        source["cine"] = True
        if not even or len(files) < 4 or np.ptp(depths) or headers[files[0]].shape[3] > 1:
            return None
    if not 0.1 < step <= 30:
        return None
    odd = np.abs(steps - step).argmax()
    problem = (
        f"its slices {files[order[odd]]} and {files[order[odd + 1]].name} lie {steps[odd]:.3g} mm apart, and "
        f"others {step:.3g} mm. Add the missing slice, or remove the repeated one."
    )
    return Whole(_shared_stem(files), source, None if even else problem)


def _grid(stored: Stored) -> tuple:
    return stored.shape, *stored.affine.round(2).flat


def _cine(named: list[tuple[re.Match, Path]], headers: dict[Path, Stored]) -> Whole | None:
    """Files whose names count their frames, or give their milliseconds after the R wave."""
    match, example = named[0]
    files = dict(sorted((float(found["number"]), file) for found, file in named))
    if len(files) < _LEAST_FRAMES - 1:
        return None
    step = float(np.quantile(np.diff(list(files)), 0.5, method="lower"))
    clocked = bool(match["time"] or match["unit"])
    timed = clocked and step >= _SHORTEST_STEP_MS and _SHORTEST_BEAT_MS < max(files) + step < _LONGEST_BEAT_MS
    # dcm2niix leaves the time out of the name of the frame at 0 ms.
    first = example.with_name(f"{(match['name'] or '').rstrip('_-')}{match['ending']}{suffix_of(example)}")
    if timed and first in headers and _grid(headers[first]) == _grid(headers[example]):
        files = {0.0: first} | files
    numbers = np.array(list(files))
    missing = np.maximum(np.rint(np.diff(numbers) / step) - 1, 0)
    if len(files) < _LEAST_FRAMES or missing.sum() > len(files) / 2 or (clocked and step > 1 and not timed):
        return None  # t0, t6, t12 may be months
    source = FileSource(files=list(map(str, files.values())), axis=3)
    if timed:
        source["frame_seconds"] = float(np.ptp(numbers)) / (len(files) - 1) / 1000
    lost = numbers[np.flatnonzero(missing)] + step
    problem = f"frame {lost[0]:g} is missing beside {example}. Add it." if lost.size else None
    return Whole(_shared_stem([file for _, file in named]), source, problem)


def _shared_stem(files: list[Path]) -> Path:
    stems = [stem_of(file) for file in files]
    start = re.sub(
        r"[\W_]*((?<![a-z])(slice|sl|frame|fr|phase|ph|t[td]?|z))?[\W_]*\d*$", "", stems[0][: shared_length(stems)]
    )
    ending = next((ending for ending in ("_gt", "_mask", "_seg") if stems[0].endswith(ending)), "")
    return files[0].with_name((start or "scan") + ending)
