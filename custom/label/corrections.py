"""The outlines that clients submit, read by their segments' names and kept in our numbering."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import SimpleITK as sitk

from custom.data.image import Image
from custom.data.masks import read_masks
from custom.data.names import suffix_of
from custom.data.outlines import read_outlines
from custom.data.subject import Mask, Scan
from custom.data.volumes import read_image, write_like
from custom.errors import InputError
from custom.heart.structures import LONG_AXES, LV, STRUCTURES

_NAMES = {
    "myocardium": r"(lv|leftventricle|leftventricular)?(myo|myocardium|wall)",
    "rv": r"(rv|rightventricle|rightventricular)(cavity|bloodpool)?",
    "lv": r"(lv|leftventricle|leftventricular)(cavity|bloodpool)?",
    "la": r"la|leftatrium",
    "ra": r"ra|rightatrium",
    "background": r"background|(fore|back)groundscribbles",
}


class Segment(NamedTuple):
    name: str
    value: int
    layer: int | None = None  # a Slicer segmentation file stacks overlapping segments on a fourth axis


def read_submission(file: Path, label_info: Any, image: Image, view: str | None = None) -> dict[int, np.ndarray]:
    """The outlined frames of a submitted file, uint8 (X, Y, Z) on the grid of `image`, numbered as `STRUCTURES`.

    The segments' names come from a `.seg.nrrd` file itself, else from `label_info`; with neither, our numbers count.
    """
    submitted = replace(read_image(file), name="The submitted label")
    problems = []
    for segments in _readings(file, label_info):
        try:
            return _outlines(_renumber(submitted.array, segments), submitted, image, view)
        except InputError as problem:
            problems.append(problem)
    raise problems[0]


def _readings(file: Path, label_info: Any) -> list[list[Segment]]:
    if suffix_of(file) == ".nrrd" and (segments := _named_in_file(file)):
        return [segments]
    if not label_info:
        return [[Segment(name, value) for name, value in STRUCTURES.items()]]
    try:
        in_order = [Segment(str(entry["name"]), place) for place, entry in enumerate(label_info, 1)]
        stated = [s._replace(value=int(e.get("idx", s.value))) for s, e in zip(in_order, label_info, strict=True)]
    except (KeyError, TypeError, ValueError):
        raise InputError('label_info must list the segments, as in [{"name": "lv", "idx": 1}].') from None
    # Slicer's idx also counts the background and scribble segments, which it leaves out when it numbers the voxels.
    return [stated, in_order] if stated != in_order and stated == sorted(stated, key=lambda s: s.value) else [stated]


def _named_in_file(file: Path) -> list[Segment]:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(file))
    reader.ReadImageInformation()
    header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    segments = [key.removesuffix("Name") for key in header if re.fullmatch(r"Segment\d+_Name", key)]
    return [
        Segment(header[f"{key}Name"], int(header.get(f"{key}LabelValue", 1)), int(header.get(f"{key}Layer", place)))
        for place, key in enumerate(segments)
    ]


def _renumber(array: np.ndarray, segments: Sequence[Segment]) -> np.ndarray:
    layered = segments[0].layer is not None
    result, unnamed = np.zeros_like(array[..., :1] if layered else array, dtype=np.uint8), array != 0
    for segment in segments:
        layers = slice(None) if segment.layer is None else slice(segment.layer, segment.layer + 1)
        voxels = array[..., layers] == segment.value
        unnamed[..., layers] &= ~voxels
        if voxels.any() and (value := _value_of(segment.name)):
            if not np.isin(result[voxels], (0, value)).all():
                raise InputError(f"The segment {segment.name!r} overlaps another. Give each voxel to one of them.")
            result[voxels] = value
    if unnamed.any():
        named = ", ".join(f"{segment.value} {segment.name}" for segment in segments)
        raise InputError(f"The label has the value {array[unnamed][0]:g}, but its segments are {named}.")
    return result


def _value_of(name: str) -> int:
    plain = re.sub(r"[\W_]", "", name.lower())
    for structure, pattern in _NAMES.items():
        if re.fullmatch(pattern, plain):
            return STRUCTURES.get(structure, 0)
    raise InputError(f"The segment {name!r} is none of {', '.join(STRUCTURES)}. Rename it, or remove it.")


def _outlines(array: np.ndarray, submitted: Image, image: Image, view: str | None) -> dict[int, np.ndarray]:
    """Through a file, so that it passes the same checks as a mask in training."""
    if view not in LONG_AXES and array.max() > LV:
        raise InputError("The label has an atrium, but only a 2ch, 3ch or 4ch takes one. Remove that segment.")
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "label.nii"
        write_like(file, array, submitted)
        scan = Scan(source=image.name, stem="", masks=[Mask(source=str(file))])
        try:
            outlines = read_masks(scan, image)
        except InputError as error:
            text = str(error).replace(str(file), "The label")
            if "mask_frame" in text:
                text = "The label has one frame, but the image is a cine. Submit it for that frame's own image."
            raise InputError(text) from None
        try:
            read_outlines(scan | {"view": view} if view else scan, image, STRUCTURES)
        except InputError:
            raise InputError("The segments seem mixed up: myocardium must lie around lv. Check their names.") from None
    if not outlines:
        raise InputError("The label is empty. Outline the heart before you submit it.")
    return outlines
