"""Recognises a scan by its content, whatever its name, format and orientation, and finds a cohort's copies."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import PIL.Image
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree
from tqdm import tqdm

from custom.data.digests import digest, file_stamp
from custom.data.layouts.freesurfer import measure_key
from custom.data.marks import SIDE, cropped_pairs
from custom.data.matrices import read_matrix
from custom.data.names import MATRIX_SUFFIXES, suffix_of
from custom.data.radiographs import read_radiograph
from custom.data.remarks import collecting
from custom.data.subject import Scan, Source, Subject, files_of, is_dicom
from custom.data.volumes import is_volume, read_image
from custom.errors import InputError

_FRAMES = 4  # of a stack over time; they tell it from any other, at a fraction of the cost
_SIDE = 48
# How far, in standard deviations, any value of a copy may lie from the original's: after rounding, and after JPEG.
_ROUNDING, _LOSSY = 0.005, 0.08


@dataclass(frozen=True, eq=False)
class _Content:
    digest: str
    kind: tuple[int, ...]  # an array's shape; empty for pictures, which may have been resized
    sketch: np.ndarray | None  # _SIDE² standardised values, if they vary enough to tell scans apart
    thumbnail: np.ndarray | None = None  # (SIDE, SIDE), of a picture


def scan_digest(scan: Scan) -> str:
    """Equal for a scan and its renamed, recompressed, flipped or losslessly converted copies.

    A stack over time counts by its first frames, and masks not at all. A blank or unreadable scan counts by its paths.
    """
    content = _content(scan)
    return content.digest if content else digest(scan["source"])


def measures_digest(subject: Subject) -> str:
    """Equal for subjects with the same regional measures, whatever the order and the spelling of the columns."""
    return digest(sorted((measure_key(name), value) for name, value in subject["measures"].items()))


def thumbnails_of(subject: Subject) -> list[np.ndarray]:
    """Of those of a subject's scans that are pictures, such as X-rays."""
    return [one.thumbnail for one in map(_content, subject.get("scans", [])) if one and one.thumbnail is not None]


def find_copies(cohort: Sequence[Subject]) -> list[list[Subject]]:
    """The groups of subjects who share a scan, also one that was rounded, rescaled or saved again as JPEG."""
    groups = DisjointSet(range(len(cohort)))
    owners: dict[str, int] = {}
    kinds: dict[tuple[int, ...], list[tuple[int, np.ndarray]]] = defaultdict(list)
    for index, subject in enumerate(tqdm(cohort, "Comparing scans", leave=False, disable=None, delay=2)):
        if any(subject.get("measures", {}).values()):
            groups.merge(index, owners.setdefault(measures_digest(subject), index))
        for content in filter(None, map(_content, subject.get("scans", []))):
            if content.digest not in owners and content.sketch is not None:
                kinds[content.kind].append((index, content.sketch))
            groups.merge(index, owners.setdefault(content.digest, index))
    for kind, members in kinds.items():
        for a, b in _close_pairs(np.stack([sketch for _, sketch in members]), _ROUNDING if kind else _LOSSY):
            groups.merge(members[a][0], members[b][0])
    return _members(cohort, groups)


def find_crops(cohort: Sequence[Subject]) -> list[list[Subject]]:
    """The groups of subjects whose pictures were cut from one original, or differ from it in a detail only."""
    scans = ((index, scan) for index, subject in enumerate(cohort) for scan in subject.get("scans", []))
    pictures = {one: index for index, scan in scans if (one := _content(scan)) and one.thumbnail is not None}
    groups, owners = DisjointSet(range(len(cohort))), list(pictures.values())
    for a, b in _cropped_pairs(tuple(pictures)) if pictures else ():
        groups.merge(owners[a], owners[b])
    # Where a large part of a cohort matches, its pictures were drawn from one template, as a phantom's are.
    return [group for group in _members(cohort, groups) if len(group) <= max(3, len(cohort) / 4)]


@lru_cache(maxsize=2)  # each fold of a study asks again
def _cropped_pairs(pictures: tuple[_Content, ...]) -> list[tuple[int, int]]:
    return list(cropped_pairs([picture.thumbnail for picture in pictures if picture.thumbnail is not None]))


def _members(cohort: Sequence[Subject], groups: DisjointSet) -> list[list[Subject]]:
    return [[cohort[index] for index in group] for group in sorted(map(sorted, groups.subsets())) if len(group) > 1]


def _close_pairs(sketches: np.ndarray, tolerance: float) -> Iterator[tuple[int, int]]:
    # Where all values are close so are a few, and a tree finds those pairs without trying each.
    few = sketches[:, np.random.default_rng(0).permutation(sketches.shape[1])[:16]]
    for a, b in KDTree(few).query_pairs(2 * tolerance, p=np.inf):
        if np.allclose(sketches[a], sketches[b], rtol=1e-3, atol=tolerance):
            yield a, b


def _content(scan: Scan) -> _Content | None:
    try:
        return _read(json.dumps(scan["source"]), tuple(map(file_stamp, files_of(scan["source"]))))
    except (OSError, ValueError):  # whoever reads the scan names its problem
        return None


@lru_cache(maxsize=2**17)
def _read(text: str, stamps: tuple) -> _Content | None:
    source = json.loads(text)
    if suffix_of(stamps[0][0]) in MATRIX_SUFFIXES:
        array = np.nan_to_num(read_matrix(stamps[0][0]).values, posinf=0, neginf=0).astype(np.float32)
        array = max(array, array.T, key=lambda one: (one.shape, np.abs(one[0]).sum()))
    elif (picture := _picture(source)) is not None:
        shifted, span = picture - picture.min(), np.ptp(picture)
        grey, thumbnail = _upright(shifted) / span, (_resized(shifted, SIDE) / span).astype(np.float16)
        levels = np.rint(grey * (1000 * np.pi))  # no bit depth's values fall on these steps' edges
        return _Content(_array_digest(levels), (), _standardised(_resized(grey, _SIDE).ravel()), thumbnail)
    else:
        array = read_image(source, frames=_FRAMES).array
        # One slice counts with all its frames, since it may also be stored as (x, y, t).
        if 1 in array.shape[:3] and array.shape[3] == _FRAMES:
            array = read_image(source).array
        array = _upright(array.squeeze())
    if not np.ptp(array):
        return None
    places = np.unravel_index(np.random.default_rng(0).integers(array.size, size=_SIDE**2), array.shape)
    return _Content(_array_digest(array), array.shape, _standardised(array[places]))


def _picture(source: Source) -> np.ndarray | None:
    with suppress(InputError), collecting():  # a DICOM file may as well hold a cine
        if not is_volume(source) and len(files := files_of(source)) == 1:
            return read_radiograph(source if is_dicom(source) else Path(files[0]))
    return None


def _resized(grey: np.ndarray, side: int) -> np.ndarray:
    picture = PIL.Image.fromarray(np.ascontiguousarray(grey))
    return np.asarray(picture.resize((side, side), PIL.Image.Resampling.BILINEAR))


def _upright(array: np.ndarray) -> np.ndarray:
    """Flip and order the axes by their lengths and by where the values are largest, so that turned copies agree."""
    weight, axes = np.abs(array), range(array.ndim)
    profiles = (weight.sum(tuple(other for other in axes if other != axis), np.float64) for axis in axes)
    leans = [profile @ np.linspace(-1, 1, len(profile)) for profile in profiles]
    array = np.flip(array, tuple(axis for axis in axes if leans[axis] < 0))
    return array.transpose(sorted(axes, key=lambda axis: (array.shape[axis], abs(leans[axis]))))


def _standardised(values: np.ndarray) -> np.ndarray | None:
    values = values.astype(float)
    return ((values - values.mean()) / values.std()).astype(np.float16) if len(np.unique(values)) > 64 else None


def _array_digest(array: np.ndarray) -> str:
    values = (array + np.float32(0)).tobytes()  # adding 0 turns -0 into 0
    return hashlib.sha256(repr(array.shape).encode() + values).hexdigest()[:16]
