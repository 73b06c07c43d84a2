"""Opening a DICOM file, and looking up an image's attributes wherever the file keeps them."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import pydicom
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.tag import Tag

_GROUPS = (
    *("UnassignedSharedConvertedAttributes", "UnassignedPerFrameConvertedAttributes", "PixelMeasures"),
    *("PlaneOrientation", "PlanePosition", "PixelValueTransformation", "FrameContent", "CardiacSynchronization"),
    *("TemporalPosition", "MRImageFrameType", "MREcho", "MRModifier", "MRImagingModifier", "MRVelocityEncoding"),
    "MRTimingAndRelatedParameters",
)
# Vendors' own attributes: tag, type, and the creator that the tag's block must name.
_PRIVATE = {
    "GEImageType": (0x0043102F, "SS", "GEMS_PARM_01"),
    "GEVelocityEncoding": (0x001910CC, "SS", "GEMS_ACQU_01"),
    "GEPhaseNumber": (0x001910D7, "SS", "GEMS_ACQU_01"),
    "PhilipsPhaseNumber": (0x20011008, "IS", "PHILIPS IMAGING DD 001"),
    "PhilipsPrepulseType": (0x2001101C, "CS", "PHILIPS IMAGING DD 001"),
}
_tag, _type = cache(tag_for_keyword), cache(dictionary_VR)


@contextmanager
def quietly() -> Iterator[None]:
    """Archives are full of invalid values, and pydicom's complaints would quote them, birth dates included."""
    with warnings.catch_warnings(action="ignore"), pydicom.config.disable_value_validation():
        yield


def begins_as_dicom(start: bytes) -> bool:
    """By a file's first 132 bytes. Old archives omit the preamble, and begin with an element of group 2 or 8."""
    bare = start[:2] in (b"\2\0", b"\10\0") and start[3:4] == b"\0" and start[2] <= 0x20
    return b"DICM" in (start[128:132], start[:4]) or bare


def open_dicom(path: str | Path) -> BinaryIO:
    """The file as pydicom expects it, which is with all of the preamble or none."""
    file = Path(path).open("rb")  # noqa: SIM115 (the caller closes it)
    if file.peek(6)[:6] != b"DICM\2\0":
        return file
    with file:
        return io.BytesIO(bytes(128) + file.read())


class Attributes:
    """Values by keyword; None for one that is absent, empty or invalid. Several values are a tuple."""

    def __init__(self, data: pydicom.Dataset, inherited: "Attributes | None" = None) -> None:
        stated = {int(tag): (data, element) for tag, element in data.items() if element.value not in (None, b"", "")}
        self._elements: dict[int, tuple[pydicom.Dataset, Any]] = inherited._elements | stated if inherited else stated

    def of_frames(self, count: int) -> list["Attributes"]:
        """Each frame's, with its functional groups unpacked, so that classic and enhanced files read alike."""
        shared = self._unpacked(self("SharedFunctionalGroupsSequence"), 0)
        per_frame = self("PerFrameFunctionalGroupsSequence")
        return [shared._unpacked(per_frame, index) for index in range(count)]

    def _unpacked(self, items: Any, index: int) -> "Attributes":
        result = self
        if items and index < len(items):
            groups = Attributes(items[index])
            for name in _GROUPS:
                if group := groups(f"{name}Sequence"):
                    result = Attributes(group[0], result)
        return result

    def __contains__(self, name: str) -> bool:
        return _tag(name) in self._elements

    def __call__(self, name: str) -> Any:
        if name not in _PRIVATE:
            return self._value(_tag(name))
        tag, kind, creator = _PRIVATE[name]
        owned = tag in self._elements and str(self._value(tag & 0xFFFF0000 | 0x10, "LO")).upper() == creator
        return self._value(tag, kind) if owned else None

    def _value(self, tag: Any, kind: str | None = None) -> Any:
        if tag not in self._elements:
            return None
        data, raw = self._elements[tag]
        with suppress(Exception):  # each type has its own kind
            if not raw.is_raw or (not kind and _type(tag) == "SQ"):
                return _plain(data[tag].value)
            encoding = data.original_character_set
            encodings = (encoding,) if isinstance(encoding, str) else tuple(encoding)
            kind = raw.VR if raw.VR not in (None, "UN") else kind
            return _converted(tag, kind, raw.value, raw.is_little_endian, encodings)
        return None

    def text(self, *names: str) -> str:
        """The first of these that has a value."""
        return next((str(value).strip() for name in names if (value := self(name)) is not None), "")

    def words(self, name: str) -> tuple[str, ...]:
        value = self(name)
        return tuple(
            str(word).strip().upper() for word in (value if isinstance(value, tuple) else filter(None, [value]))
        )

    def number(self, *names: str) -> float | None:
        """The first of these that is a finite number."""
        for name in names:
            if isinstance(value := self(name), int | float) and math.isfinite(value):
                return float(value)
        return None


@lru_cache(maxsize=4096)  # a series' files repeat nearly all of their values, and converting is the slow part
def _converted(tag: int, kind: str | None, value: bytes, little: bool, encodings: tuple[str, ...]) -> Any:
    raw = RawDataElement(Tag(tag), kind, len(value), value, 0, kind is None, little)
    return _plain(convert_raw_data_element(raw, encoding=list(filter(None, encodings)) or None).value)


def _plain(value: Any) -> Any:
    if isinstance(value, MultiValue | list):
        return tuple(value)
    return None if isinstance(value, str) and not value.strip() else value
