"""What one DICOM file's header says: whose it is, and where and when each of its images was taken."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.multival import MultiValue

from custom.data.image import MAX_VOXELS

MAX_FRAMES = 20_000  # in one file
Vector = tuple[float, ...]

_VENDORS = {"siemens": "Siemens", "philips": "Philips", "ge": "GE", "canon": "Canon", "toshiba": "Canon"}
_AGE_UNITS = {"Y": 1, "M": 12, "W": 52.18, "D": 365.25}
_OTHER_CONTRASTS = re.compile(r"flow|venc|perf|(?<![a-z])(pc|tag|tagging|tagged|grid)(?![a-z])|spamm|molli", re.I)


@dataclass(frozen=True, slots=True)
class Header:
    """A file's study and series. `private` is only ever used to keep those words out of messages."""

    path: str
    instance: str
    patient: str
    accession: str
    study: str
    series: str
    series_number: int
    description: str
    modality: str
    covariates: tuple[tuple[str, str | float], ...]
    private: tuple[str, ...]
    phases: int  # frames in a heartbeat, or 0 if not stated
    unusable: str  # why its images cannot be part of a cine, or ""
    damage: str  # what is wrong with the file, or ""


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
    trigger: float | None  # milliseconds after the R wave
    order: tuple[int, int, int]
    acquisition: tuple[int, str]  # number and time
    echo: float
    scale: tuple[float, float]  # slope and intercept

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(self.across, self.down)
        return normal / np.linalg.norm(normal)

    @property
    def centre(self) -> np.ndarray:
        return self.origin + (np.array(self.shape) - 1) / 2 @ np.array([self.across, self.down])


class DamagedFile(Exception):
    """A file that should be DICOM, but whose header cannot be read."""


@contextmanager
def quietly() -> Iterator[None]:
    """Archives are full of invalid values, and pydicom's complaints would quote them, birth dates included."""
    with warnings.catch_warnings(action="ignore"), pydicom.config.disable_value_validation():
        yield


def looks_like_dicom(path: Path) -> bool:
    if path.suffix.lower() in (".dcm", ".ima", ".dicom"):
        return True
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(132)
    except OSError:
        return False
    # Old archives omit the preamble, and begin with a first element of group 2 or 8.
    return start[128:] == b"DICM" or (start[:2] in (b"\2\0", b"\10\0") and start[3:4] == b"\0" and start[2] <= 0x16)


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
        raise DamagedFile(getattr(error, "strerror", None) or "damaged, cut short or not DICOM") from None


@lru_cache(maxsize=200_000)  # each fold of a study reads the cohort again
def _read_frames(path: str, size: int, modified: int) -> tuple[Header, tuple[Frame, ...]] | None:
    if not size:
        raise DamagedFile("empty")
    with quietly(), Path(path).open("rb") as file:
        data = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        kind = data.get("SOPClassUID") or data.file_meta.get("MediaStorageSOPClassUID")
        if "Rows" not in data:
            if kind and "Image" not in kind.name and not kind.is_private and kind.name != kind:
                return None
            if kind and file.tell() == size and "Image" not in kind.name and "SeriesInstanceUID" in data:
                return None  # a vendor's own object
            raise DamagedFile("cut short or not DICOM")
        count = int(_number(data.get("NumberOfFrames"), 1)) or 1
        damage = _damage(data, count, size - file.tell())
        lookups = [_Lookup(data, index, count) for index in range(1 if damage else count)]
        header = _header(path, data, lookups, damage)
        return header, tuple(_frame(header, look) for look in lookups)


def _damage(data: pydicom.Dataset, count: int, remaining: int) -> str:
    voxels = count * data.Rows * data.Columns
    if not 0 < voxels <= MAX_VOXELS or count > MAX_FRAMES:
        return f"claims {count} frames of {data.Columns} x {data.Rows}, outside the limits"
    syntax = data.file_meta.get("TransferSyntaxUID")
    if syntax and (syntax.is_private or syntax.is_deflated):
        return ""
    needed = 8 * count if syntax and syntax.is_compressed else voxels * data.get("BitsAllocated", 8) // 8
    return "is cut short" if remaining < needed + 8 else ""


class _Lookup:
    """A frame's attributes, wherever the file keeps them: at its top, or in an enhanced file's functional groups."""

    def __init__(self, data: pydicom.Dataset, index: int, count: int) -> None:
        self.data, self.index, self.count = data, index, count
        self.groups = [
            *(data.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1],
            *(data.get("SharedFunctionalGroupsSequence") or [])[:1],
        ]

    def __call__(self, group: str, name: str) -> Any:
        places = [item for owner in self.groups for item in (owner.get(f"{group}Sequence") or [])[:1]]
        places.insert(0 if self.count == 1 else len(places), self.data)
        return next((value for place in places if (value := place.get(name)) not in (None, "")), None)


def _header(path: str, data: pydicom.Dataset, lookups: list[_Lookup], damage: str) -> Header:
    def text(name: str) -> str:
        return str(data.get(name) or "").strip()

    patient = text("PatientID")
    names = tuple(word for word in re.split(r"[\^=,\s]+", text("PatientName")) if len(word) > 1)
    born = text("PatientBirthDate")
    return Header(
        path=path,
        instance=text("SOPInstanceUID") or path,
        patient=patient,
        accession=text("AccessionNumber"),
        study=text("StudyInstanceUID"),
        series=text("SeriesInstanceUID") or f"{Path(path).parent}/{text('SeriesNumber')}",
        series_number=int(_number(data.get("SeriesNumber"), 0)),
        description=text("SeriesDescription") or text("ProtocolName"),
        modality=text("Modality"),
        covariates=tuple(_covariates(data, born, text("StudyDate")).items()),
        # Anonymisers copy the ID into the name, which is then no secret.
        private=(() if names == (patient,) else names) + ((born,) if re.fullmatch(r"\d{8}", born) else ()),
        phases=int(_number(data.get("CardiacNumberOfImages"), 0)),
        unusable=_why_unusable(data, lookups),
        damage=damage,
    )


def _covariates(data: pydicom.Dataset, born: str, scanned: str) -> dict[str, str | float]:
    values: dict[str, str | float] = {}
    if age := re.fullmatch(r"(\d+)([YMWD]?)", str(data.get("PatientAge") or "").strip().upper()):
        values["age"] = round(int(age[1]) / _AGE_UNITS[age[2] or "Y"], 2)
    elif re.fullmatch(r"\d{16}", born + scanned) and 0 < (years := (int(scanned) - int(born)) // 10_000) < 110:
        values["age"] = float(years)
    if data.get("PatientSex") in ("M", "F"):
        values["sex"] = str(data.PatientSex)
    if height := _number(data.get("PatientSize"), 0):
        values["height"] = round(height * 100 if height < 3 else height, 1)
    if weight := _number(data.get("PatientWeight"), 0):
        values["weight"] = weight
    if maker := str(data.get("Manufacturer") or "").split():
        values["vendor"] = _VENDORS.get(maker[0].lower(), " ".join(maker))
    if tesla := _number(data.get("MagneticFieldStrength"), 0):
        values["field_strength"] = round(tesla / 10_000 if tesla > 100 else tesla, 1)  # old scanners write gauss
    for name, keyword in {"scanner": "ManufacturerModelName", "projection": "ViewPosition"}.items():
        if text := str(data.get(keyword) or "").strip():
            values[name] = text
    return values


def _why_unusable(data: pydicom.Dataset, lookups: list[_Lookup]) -> str:
    kinds = {
        *_words(data.get("ImageType")),
        *(w for look in lookups for w in _words(look("MRImageFrameType", "FrameType"))),
    }
    if data.get("SamplesPerPixel", 1) != 1 or data.get("PhotometricInterpretation") == "PALETTE COLOR":
        return "a colour picture"
    if not lookups[0]("PixelMeasures", "PixelSpacing"):
        return "no pixel size"
    if "LOCALIZER" in kinds:
        return "a localiser"
    if (
        kinds & {"P", "PHASE", "VELOCITY", "VELOCITY MAP", "M_PCA", "MAG"}
        or data.get("PhaseContrast") == "YES"
        or re.search(r"_v\d", str(data.get("SequenceName")))
    ):
        return "a flow measurement"
    if "IR" in _words(data.get("ScanningSequence")):
        return "an inversion recovery"
    if _OTHER_CONTRASTS.search(str(data.get("SeriesDescription"))):
        return "described as flow, perfusion, tagging or mapping"
    return ""


def _frame(header: Header, look: _Lookup) -> Frame:
    data = look.data
    between_rows, between_columns = _numbers(look("PixelMeasures", "PixelSpacing"), (1, 1))
    directions = _numbers(look("PlaneOrientation", "ImageOrientationPatient"), (1, 0, 0, 0, 1, 0))
    across = tuple(value * between_columns for value in directions[:3])
    down = tuple(value * between_rows for value in directions[3:])
    if not np.linalg.norm(np.cross(across, down)) > 1e-6:
        raise DamagedFile("without a usable pixel size or orientation")
    trigger = look("CardiacSynchronization", "NominalCardiacTriggerDelayTime") if look.count > 1 else None
    if look.count == 1:
        trigger = _number(data.get("TriggerTime"), look("CardiacSynchronization", "NominalCardiacTriggerDelayTime"))
    elif trigger is None and "FrameTimeVector" in data:
        trigger = sum(map(float, data.FrameTimeVector[: look.index + 1]))
    elif trigger is None and data.get("FrameTime"):
        trigger = look.index * float(data.FrameTime)
    position = look("FrameContent", "TemporalPositionIndex") or data.get("TemporalPositionIdentifier")
    when = look("FrameContent", "FrameAcquisitionDateTime") or data.get("AcquisitionDateTime")
    if not when and (clock := data.get("AcquisitionTime") or data.get("SeriesTime")):
        when = f"{data.get('AcquisitionDate') or data.get('StudyDate') or ''}{clock}".replace(":", "")
    return Frame(
        header=header,
        index=look.index,
        shape=(int(data.Columns), int(data.Rows)),
        origin=_numbers(look("PlanePosition", "ImagePositionPatient"), (0, 0, 0)),
        across=across,
        down=down,
        thickness=abs(_number(look("PixelMeasures", "SliceThickness"), 0)),
        trigger=_number(trigger, None),
        order=(int(_number(position, 0)), int(_number(data.get("InstanceNumber"), 0)), look.index),
        acquisition=(int(_number(data.get("AcquisitionNumber"), 0)), str(when or "")),
        echo=_number(data.get("EchoTime"), 0),
        scale=(
            _number(look("PixelValueTransformation", "RescaleSlope"), 1) or 1,
            _number(look("PixelValueTransformation", "RescaleIntercept"), 0),
        ),
    )


def _number(value: Any, default: Any) -> Any:
    try:
        return number if np.isfinite(number := float(value)) else default
    except (TypeError, ValueError):
        return default


def _numbers(values: Any, default: Vector) -> Vector:
    numbers = tuple(map(float, default if values is None else values))
    if len(numbers) != len(default) or not np.isfinite(numbers).all():
        raise DamagedFile("without a usable position or orientation")
    return numbers


def _words(value: Any) -> list[str]:
    return [str(word).upper() for word in (value if isinstance(value, MultiValue | list) else [value])]
