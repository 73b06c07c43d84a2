"""What one DICOM file's header says: whose it is, and where and when each of its images was taken."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pydicom
from pydicom.uid import UID

from custom.data.dicom.attributes import Attributes, begins_as_dicom, open_dicom, quietly
from custom.data.dicom.covariates import covariates_of
from custom.data.dicom.kinds import Kind, kind_of, sequence_of
from custom.data.dicom.timing import Timing, timing_of
from custom.data.image import MAX_VOXELS

MAX_FRAMES = 20_000  # in one file
NOT_DICOM = "is not a DICOM file"
Vector = tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Header:
    """A file's study and series. `private` is only ever used to keep those words out of messages."""

    path: str
    instance: str
    patient: str
    accession: str
    study: str
    visit: str  # the study's date and time
    space: str  # the UID of the patient's coordinates
    series: str
    series_number: int
    description: str
    modality: str
    body_part: str
    raw: bool  # an X-ray detector's values, not yet made fit to look at
    covariates: tuple[tuple[str, str | float], ...]
    private: tuple[str, ...]
    phases: int  # frames in a heartbeat, or 0 if not stated
    damage: str  # what is wrong with the file and the mend, or ""


@dataclass(frozen=True, slots=True)
class Frame:
    """One image. Geometry is in DICOM's own LPS millimetres."""

    header: Header
    index: int
    shape: tuple[int, int]  # columns, rows
    origin: Vector
    across: Vector  # from one column to the next
    down: Vector
    thickness: float
    kind: Kind
    sequence: tuple[str, bool]
    timing: Timing
    trigger: float | None  # milliseconds after the R wave
    order: tuple[int, int]  # instance number, and place in the file
    echo: float
    scale: tuple[float, float]  # slope and intercept

    @property
    def normal(self) -> np.ndarray:
        return _normal(self.across, self.down).copy()

    @property
    def centre(self) -> np.ndarray:
        return self.origin + (np.array(self.shape) - 1) / 2 @ np.array([self.across, self.down])


class DamagedFile(Exception):
    """A file that should be DICOM, but whose header cannot be read. The message completes "The file"."""


def looks_like_dicom(path: Path) -> bool:
    return path.suffix.lower() in (".dcm", ".ima", ".dicom") or is_dicom_file(path)


def is_dicom_file(path: Path) -> bool:
    """By its content, whatever its name."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return begins_as_dicom(file.read(132))
    except OSError:
        return False


def redact(text: str, private: Iterable[str]) -> str:
    """Text without patients' names and birth dates, which archives put in folder names and descriptions."""
    for word in sorted(private, key=len, reverse=True):
        if re.fullmatch(r"\d{8}", word):
            year, month, day = word[:4], word[4:6], word[6:]
            pattern = "|".join(
                "[-._]?".join(order) for order in ((year, month, day), (day, month, year), (month, day, year))
            )
        else:  # a short name counts only as a word of its own
            pattern = re.escape(word) if len(word) > 3 else rf"(?<![a-z]){re.escape(word)}(?![a-z])"
        text = re.sub(pattern, "***", text, flags=re.I)
    return text


def read_frames(path: Path) -> tuple[Header, tuple[Frame, ...]] | None:
    """A file's header and images, without reading its pixels; None if it is no image, such as a DICOMDIR."""
    try:
        status = path.stat()
        return _read_frames(str(path), status.st_size, status.st_mtime_ns)
    except DamagedFile:
        raise
    except Exception as error:  # pydicom raises a dozen kinds, whose messages may quote the patient
        reason = getattr(error, "strerror", None)
        raise DamagedFile(f"cannot be opened ({reason})" if reason else _why_unreadable(path)) from None


def _why_unreadable(path: Path) -> str:
    if is_dicom_file(path):
        return "is damaged or cut short"
    with path.open("rb") as file:
        return NOT_DICOM if any(file.read(132)) else "holds only zeros where its header should be"


@lru_cache(maxsize=200_000)  # each fold of a study reads the cohort again
def _read_frames(path: str, size: int, modified: int) -> tuple[Header, tuple[Frame, ...]] | None:
    if not size:
        raise DamagedFile("is empty")
    with quietly(), open_dicom(path) as file:
        data = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        remaining, top = -file.tell() + file.seek(0, 2), Attributes(data)
        shape = int(top.number("Columns") or 0), int(top.number("Rows") or 0)
        if "Rows" not in top or "SpectroscopyData" in top:
            kind = UID(top.text("SOPClassUID") or data.file_meta.get("MediaStorageSOPClassUID") or "")
            standard = not kind.is_private and kind.name != kind
            if kind and "Image" not in kind.name and (standard or (not remaining and "SeriesInstanceUID" in top)):
                return None
            raise DamagedFile(_why_unreadable(Path(path)))
        count = int(top.number("NumberOfFrames") or 1)
        damage = _damage(data, shape, count, remaining)
        images = top.of_frames(1 if damage else count)
        header = _header(path, images[0], damage)
        return header, tuple(_frame(header, shape, image, index, count) for index, image in enumerate(images))


def _damage(data: pydicom.Dataset, shape: tuple[int, int], count: int, remaining: int) -> str:
    voxels = count * math.prod(shape)
    if not 0 < voxels <= MAX_VOXELS or count > MAX_FRAMES:
        limits = f"{MAX_FRAMES:,} frames and {MAX_VOXELS:,} voxels"
        return f"claims {count} frames of {shape[0]} x {shape[1]}, outside the limits of {limits}. Export it in parts."
    syntax = data.file_meta.get("TransferSyntaxUID")
    if syntax and (not syntax.is_transfer_syntax or syntax.is_private or syntax.is_deflated):
        return ""
    needed = 8 * count if syntax and syntax.is_compressed else voxels * (data.get("BitsAllocated") or 8) // 8
    if not remaining:
        return "ends before its pixels: it is cut short, or was saved without them. Export it again."
    return "is cut short. Copy it again." if remaining < needed + 8 else ""


def _header(path: str, image: Attributes, damage: str) -> Header:
    patient, born = image.text("PatientID"), image.text("PatientBirthDate")
    names = tuple(word for word in re.split(r"[\^=,\s]+", image.text("PatientName")) if len(word) > 1)
    return Header(
        path=path,
        instance=image.text("SOPInstanceUID") or path,
        patient=patient,
        accession=image.text("AccessionNumber"),
        study=image.text("StudyInstanceUID"),
        visit=image.text("StudyDate") + image.text("StudyTime"),
        space=image.text("FrameOfReferenceUID"),
        series=image.text("SeriesInstanceUID") or f"{Path(path).parent}/{image.text('SeriesNumber')}",
        series_number=int(image.number("SeriesNumber") or 0),
        description=image.text("SeriesDescription", "ProtocolName"),
        modality=image.text("Modality"),
        body_part=image.text("BodyPartExamined").upper(),
        raw=image("PresentationIntentType") == "FOR PROCESSING",
        covariates=tuple(covariates_of(image).items()),
        # Anonymisers copy the ID into the name, which is then no secret.
        private=(() if names == (patient,) else names) + ((born,) if re.fullmatch(r"\d{8}", born) else ()),
        phases=int(image.number("CardiacNumberOfImages") or 0),
        damage=damage,
    )


def _frame(header: Header, shape: tuple[int, int], image: Attributes, index: int, count: int) -> Frame:
    origin = _vector(image, "ImagePositionPatient", (0, 0, 0))
    directions = _vector(image, "ImageOrientationPatient", (1, 0, 0, 0, 1, 0))
    spacing = _vector(image, "PixelSpacing", (0, 0)) or (0, 0)
    steps = directions and _steps(directions, spacing if min(spacing) > 0 else (1, 1))
    across, down = steps or ((1, 0, 0), (0, 1, 0))
    timing = timing_of(image, index, count)
    return Frame(
        header=header,
        index=index,
        shape=shape,
        origin=origin or (0, 0, 0),
        across=across,
        down=down,
        thickness=abs(image.number("SliceThickness") or 0),
        kind=kind_of(image, placed=bool(origin and steps), sized=min(spacing) > 0),
        sequence=sequence_of(image),
        timing=timing,
        trigger=next((delay for delay in timing.delays if delay is not None), None),
        order=(int(image.number("InstanceNumber") or 0), index),
        echo=image.number("EffectiveEchoTime", "EchoTime") or 0,
        scale=(image.number("RescaleSlope") or 1, image.number("RescaleIntercept") or 0),
    )


def _vector(image: Attributes, name: str, default: Vector) -> Vector | None:
    """None if it is stated, but makes no sense."""
    values = image(name)
    if values is None:
        return default
    sound = isinstance(values, tuple) and all(isinstance(value, float) and math.isfinite(value) for value in values)
    return tuple(map(float, values)) if sound and len(values) == len(default) else None


@lru_cache(maxsize=1024)
def _steps(directions: Vector, spacing: Vector) -> tuple[Vector, Vector] | None:
    """From pixel to pixel along a row and a column. Rounded directions are put back at right angles, as ITK needs."""
    left, lengths, right = np.linalg.svd(np.reshape(directions, (2, 3)), full_matrices=False)
    across, down = left @ right * np.array(spacing)[::-1, None]
    return (tuple(across.tolist()), tuple(down.tolist())) if lengths.min() > 0.5 else None


@lru_cache(maxsize=1024)
def _normal(across: Vector, down: Vector) -> np.ndarray:
    normal = np.cross(across, down)
    return normal / np.linalg.norm(normal)
