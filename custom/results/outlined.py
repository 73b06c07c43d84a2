"""A scan together with its mask, as the results keep it."""

import hashlib
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from custom.data.dicom.pixels import slices_in, source_of
from custom.data.image import Image
from custom.data.outlines import as_view, given_of, slices_last
from custom.data.subject import Source, files_of, is_dicom
from custom.data.volumes import is_volume
from custom.heart.study import settle_base
from custom.heart.view import View

_UNRECORDED = ("image", "voxels", "frames")
_GRID = ("affine", "frame_seconds", "beat_seconds", "placed", "stored_affine")  # what a record keeps of the image


@dataclass(frozen=True)
class Outlined:
    """One scan and its mask, with what is needed to tell later whether either has changed."""

    stem: str
    view: str | None
    phase: str | None
    image: Image
    voxels: np.ndarray  # (X, Y, Z, T) in the file's order
    uncertainty: Sequence[float] = ()  # of each frame
    scanned: str = ""  # the `fingerprint` of the image,
    drawn: str = ""  # and that of the model's mask
    frames: Sequence[int] = ()  # which of the cine's frames a true mask outlines, if not all
    source: Any = None  # kept only for a DICOM export, since paths may name the patient
    corrected: Sequence[int] = ()  # the frames that a reader has changed
    drafted: Sequence[Sequence[int]] = ()  # the `voxel_counts` of the model's mask
    likeness: Sequence[Sequence[float]] = ()  # the pictures' `slice_likeness`

    @property
    def length(self) -> int:
        return self.voxels.shape[3]

    @cached_property
    def content(self) -> str:
        """The mask's `fingerprint`."""
        return fingerprint(self.voxels)

    @property
    def masks(self) -> np.ndarray:
        return slices_last(self.voxels, self.image)

    @property
    def edited(self) -> bool:
        return bool(self.drawn) and self.content != self.drawn

    def repeats(self, measured: "Outlined") -> bool:
        """Whether it shows the `measured` scan again. ACDC, for one, stores ED and ES both in the cine and apart."""
        return self.view == measured.view and bool(self.phase) != bool(measured.phase)

    def as_view(self) -> View:
        return self._view

    @cached_property
    def _view(self) -> View:
        facts: Any = {"name": self.stem, "phase": self.phase, "frames": tuple(self.frames), "drafted": self.drafted}
        facts |= {"corrected": tuple(self.corrected), "likeness": self.likeness}
        return as_view(self.voxels, self.image, self.view, **facts)

    def as_json(self) -> dict[str, Any]:
        facts = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in _UNRECORDED}
        grid = {name: getattr(self.image, name) for name in _GRID}
        return facts | {"shape": self.voxels.shape, "grid": grid, "measured": self.content}

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Outlined":
        """With an empty image and mask."""
        empty = np.broadcast_to(np.uint8(0), entry["shape"])
        grid: Any = {
            name: np.array(value) if isinstance(value, list) else value for name, value in entry["grid"].items()
        }
        facts = {name: value for name, value in entry.items() if name not in ("shape", "grid", "measured")}
        return cls(**facts, image=Image(empty, **grid, name=f"the scan {entry['stem']}"), voxels=empty)


def with_base_settled(scans: Sequence[Outlined], subject: Mapping[str, Any]) -> list[Outlined]:
    """A model's masks of one study, less what its long axes show to be atrium in the stack."""
    views, settled = [scan.as_view() for scan in scans], []
    for scan, before, after in zip(scans, views, settle_base(views, given_of(subject)), strict=True):
        voxels = slices_last(after.masks, scan.image)
        settled.append(scan if after is before else replace(scan, voxels=voxels, drawn=fingerprint(voxels)))
    return settled


def pack(scans: Sequence[Outlined]) -> bytes:
    """Masks and their grids, without the pictures, in a form that caches and batches take."""
    entries = json.dumps([scan.as_json() for scan in scans], default=lambda value: value.tolist())
    np.savez_compressed(content := io.BytesIO(), np.array(entries), *(scan.voxels for scan in scans))
    return content.getvalue()


def unpack(content: bytes) -> list[Outlined]:
    entries, *masks = np.load(io.BytesIO(content)).values()
    scans = map(Outlined.from_json, json.loads(entries.item()))
    return [replace(scan, voxels=voxels) for scan, voxels in zip(scans, masks, strict=True)]


def fingerprint(voxels: np.ndarray) -> str:
    return hashlib.sha256(np.asfortranarray(voxels).T.data).hexdigest()[:16]


def dicom_source(source: Source) -> Any:
    """The DICOM image of each slice and frame of a scan that has been read, or None if it is no DICOM."""
    if is_dicom(source):
        return source
    return None if is_volume(source) else source_of(slices_in(Path(files_of(source)[0])))
