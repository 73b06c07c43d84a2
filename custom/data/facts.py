"""What a subject's files say of how they were acquired. Of an image, only the header is read."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from nibabel.affines import voxel_sizes

from custom.data.dicom.headers import read_frames
from custom.data.digests import file_stamp
from custom.data.formats import open_volume
from custom.data.image import Image
from custom.data.matrices import read_matrix
from custom.data.names import MATRIX_SUFFIXES, PICTURE_SUFFIXES, suffix_of
from custom.data.subject import Scan, files_of, is_dicom
from custom.data.volumes import is_volume

Facts = dict[str, Any]
# These describe the array. Other facts are a DICOM header's covariates, which stand for columns of the table.
LAYOUT = (
    *("pixel_size", "slice_step", "matrix_width", "matrix_height", "slices", "frames"),
    *("series_length", "array_columns", "tr", "file_type"),
)


def file_facts(subject: Mapping[str, Any]) -> Facts:
    """The facts of a subject's scans. A size is the largest that any of them has."""
    facts: Facts = {}
    for scan in subject.get("scans", ()):
        with suppress(Exception):  # an unreadable file says nothing here, and is reported by its loader
            for name, value in _scan_facts(scan).items():
                facts[name] = max(value, facts[name]) if name in facts else value
    return facts | ({"tr": subject["tr"]} if "tr" in subject else {})


def _scan_facts(scan: Scan) -> Facts:
    source: Any = scan["source"]
    facts = dict(_read(file_stamp(files_of(source)[0])))
    if "voxel_size" in (given := source if isinstance(source, dict) else {}):
        size = given["voxel_size"]
        facts |= {"pixel_size": round((size[0] + size[1]) / 2, 2), "slice_step": (*size, facts["slice_step"])[2]}
    if is_dicom(source):
        facts |= {"slices": len(source["images"]), "frames": len(source["images"][0])}
    elif "axis" in given:
        facts |= {"slices": 1, "frames": facts["slices"]} if given.get("cine") else {}
        facts["slices" if given["axis"] == 2 else "frames"] *= len(given["files"])
    elif scan.get("view", "sax") != "sax" and "phase" not in scan and facts.get("frames") == 1:
        facts |= {"slices": 1, "frames": facts.get("slices", 1)}  # a long-axis cine stored as (X, Y, T)
    return facts


@lru_cache(maxsize=2**17)  # each fold of a study asks again
def _read(stamp: tuple) -> Facts:
    suffix = suffix_of(path := Path(stamp[0]))
    if suffix in MATRIX_SUFFIXES:
        rows, columns = read_matrix(path).values.shape
        return {"series_length": rows, "array_columns": columns, "file_type": suffix}
    if suffix in PICTURE_SUFFIXES:
        with PIL.Image.open(path) as picture:
            return {"matrix_width": picture.width, "matrix_height": picture.height, "file_type": picture.format}
    if is_volume(path):
        stored = open_volume(path)
        return _grid(stored.shape, voxel_sizes(stored.affine)) | {"file_type": suffix.removesuffix(".gz")}
    header, frames = read_frames(path)  # type: ignore[misc]
    spacing = (np.linalg.norm(frames[0].across), np.linalg.norm(frames[0].down), frames[0].thickness)
    return _grid((*frames[0].shape, 1, len(frames)), spacing) | dict(header.covariates) | {"file_type": "DICOM"}


def _grid(shape: Any, spacing: Any) -> Facts:
    sizes, spacing = (*shape, 1)[:3], np.array((*spacing, 1)[:3], float)
    axis = Image(np.broadcast_to(0, sizes), np.diag([*spacing, 1])).slice_axis
    width, height = np.delete(sizes, axis).tolist()
    return {
        "pixel_size": round(float(np.delete(spacing, axis).mean()), 2),
        "slice_step": round(float(spacing[axis]), 2),
        "matrix_width": width,
        "matrix_height": height,
        "slices": sizes[axis],
        "frames": int(np.prod(shape[3:])),
    }
