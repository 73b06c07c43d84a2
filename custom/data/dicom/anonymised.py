"""Puts studies together again when an anonymiser has given each file a study UID of its own."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from custom.data.dicom.headers import Frame
from custom.data.dicom.heartbeats import MIN_FRAMES, grouped
from custom.data.dicom.series import parallel, parallel_groups
from custom.data.dicom.views import TOWARDS_APEX

Part = list[Frame]

_NOBODY = re.compile(
    r"anon[a-z]*|unknown|none|null|removed|de-?identified|patient|test|id|n/?a|[\W_0x]*", re.IGNORECASE
)
_SAME_VIEW = 30  # degrees within which two people's planes of one view lie, and two views of one person do not


def regroup(frames: Sequence[Frame]) -> list[tuple[Part, bool]]:
    """The studies among `frames`, each with whether it seems to hold several people that no folder sets apart.

    Files that agree on whose they are join those in their folder, and folders join those beside them, as long as
    nothing suggests a second person. To split a study loses nothing; to join two would lose one in silence.
    """
    spaces = Counter(frame.header.space for frame in frames)
    sizes = Counter(frame.header.path for frame in frames)

    def whose(frame: Frame) -> Any:
        header = frame.header
        space = header.space if spaces[header.space] > 1 and not _is_known([frame]) else ""
        return header.patient, header.private, header.accession, header.visit, header.covariates, space

    def folder(frame: Frame) -> Path:
        """A file that holds a whole cine counts as a folder."""
        path = Path(frame.header.path).absolute()
        return path if sizes[frame.header.path] > 1 else path.parent

    found = []
    for members in grouped(frames, whose).values():
        folders = grouped(members, folder)
        found += _join(folders, Path(os.path.commonpath(list(folders))))
    return [(part, _mixed(part)) for part in found]


def _join(folders: dict[Path, Part], root: Path) -> list[Part]:
    below: dict[Path, dict[Path, Part]] = defaultdict(dict)
    for folder in folders.keys() - {root}:
        below[root / folder.relative_to(root).parts[0]][folder] = folders[folder]
    branches = [_join(below[child], child) for child in sorted(below)] + ([[folders[root]]] if root in folders else [])
    parts = [part for branch in branches for part in branch]
    if len(parts) > len(branches) or _several_people(parts):
        return parts
    return [[frame for part in parts for frame in part]]


def _is_known(frames: Part) -> bool:
    return not _NOBODY.fullmatch(frames[0].header.patient)


def _place(frame: Frame) -> Any:
    """An image's series, position and time, which no two images of one study share."""
    return frame.header.series_number, frame.origin, frame.across, frame.order, frame.trigger, frame.kind


def _mixed(part: Part) -> bool:
    if _is_known(part):
        return False
    images = {(frame.header.instance, frame.index): _place(frame) for frame in part if frame.trigger is not None}
    if len(set(images.values())) < 0.6 * len(images):
        return True
    if all(frame.header.series_number and frame.order[0] for frame in part):
        numbers = grouped(part, lambda frame: (frame.header.series_number, frame.order, frame.kind))
        clashes = sum(len({frame.across for frame in same}) > 1 for same in numbers.values())
        return clashes >= MIN_FRAMES
    return _several_people(parallel_groups(part))


def _several_people(parts: Sequence[Part]) -> bool:
    """Whether the same images are in two parts, or one view is in two and nothing says that it was only repeated."""
    everything = [frame for part in parts for frame in part]
    numbered = all(frame.header.series_number for frame in everything)
    owners = Counter(place for part in parts for place in set(map(_place, part)))
    if any(2 * sum(owners[_place(frame)] > 1 for frame in part) > len(part) >= MIN_FRAMES for part in parts):
        return True  # a stray copy or two is not enough
    planes = [(number, plane) for number, part in enumerate(parts) for plane in parallel_groups(part) if _moves(plane)]
    rivals = [
        (one[0], other[0])
        for (first, one), (second, other) in combinations(planes, 2)
        if first != second
        and parallel(one[0].normal, other[0].normal, _SAME_VIEW)
        and not parallel(one[0].normal, other[0].normal, 0.1)  # slices of one stack
    ]
    if numbered and any(one.header.series_number == other.header.series_number for one, other in rivals):
        return True
    spaces = {frame.header.space for frame in everything}
    if numbered and (_is_known(everything) or (len(spaces) == 1 and all(spaces))):
        return False
    # Several views, none of which goes on in another part, are a study by themselves.
    normals = [[plane[0].normal for plane in parallel_groups(part)] for part in parts]
    for number, views in Counter(number for number, _ in planes).items():
        others = (normal for other, found in enumerate(normals) if other != number for normal in found)
        if 1 < views < len(planes) and not any(
            parallel(one, found, 0.1) for one in others for found in normals[number]
        ):
            return True
    # Beside one short-axis stack, like long-axis planes are repeats or the right ventricle's.
    stacks = [
        plane for plane in parallel_groups(everything) if _moves(plane) and parallel(plane[0].normal, TOWARDS_APEX, 45)
    ]
    return bool(rivals) and len(stacks) != 1


def _moves(plane: Part) -> bool:
    return not plane[0].kind.unusable and max(Counter(frame.origin for frame in plane).values()) >= MIN_FRAMES
