"""A DICOM X-ray's grey values, as its header says to show them."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_windowing

from custom.data.dicom.attributes import quietly
from custom.data.dicom.covariates import FRONTAL
from custom.data.dicom.headers import Frame, redact
from custom.data.dicom.pixels import decode
from custom.data.remarks import remark

_LEAST_SHOWN = 0.1  # of a film's pixels lie inside a window that was meant for it


def film_pixels(film: Frame, chosen: bool) -> np.ndarray:
    """(rows, columns) with bone bright, or (rows, columns, 3). A film `chosen` from a study has its notes already."""

    def note(text: str) -> None:
        remark(redact(f"{Path(film.header.path).name} {text}", film.header.private))

    projection = dict(film.header.covariates).get("projection", FRONTAL[0])
    if not chosen and projection not in FRONTAL and film.header.modality != "MG":
        note(f"is no frontal film, but {projection}")
    data, pixels = decode(film)
    with quietly():
        if data.get("PhotometricInterpretation") == "PALETTE COLOR":
            return apply_color_lut(pixels, data)
        if pixels.ndim == 3:
            return pixels
        tables = data.get("ModalityLUTSequence")
        values = _look_up(pixels, tables[0], data) if tables else apply_modality_lut(pixels, data)
        shown = _presented(values, data)
    if shown is None:
        note("is read without its stored window, which shows next to nothing of it")
    array = (values if shown is None else shown).astype(np.float32)
    return array.max() - array if data.get("PhotometricInterpretation") == "MONOCHROME1" else array


def _presented(values: np.ndarray, data: pydicom.Dataset) -> np.ndarray | None:
    """Through the first table or window that shows the picture; None if there are some and none does."""
    tables, windowed = data.get("VOILUTSequence") or [], data.get("WindowWidth") is not None
    picture = (values > values.min()) & (values < values.max())  # not the collimator's shadow, nor plain air
    if not picture.any() or not (tables or windowed):
        return values
    for table in [*tables, None]:
        with suppress(Exception):  # an invalid or absent one
            shown = apply_windowing(values, data) if table is None else _look_up(values, table, data)
            inside = (shown > shown.min()) & (shown < shown.max())
            if (table is not None or windowed) and inside[picture].mean() >= _LEAST_SHOWN:
                return shown
    return None


def _look_up(values: np.ndarray, table: Any, data: pydicom.Dataset) -> np.ndarray:
    """pydicom keeps the index in the entries' type, so it wraps around in an 8-bit table of over 256 entries."""
    entries, first = table.LUTDescriptor[0] % 2**16 or 2**16, table.LUTDescriptor[1]
    content = table.LUTData
    if isinstance(content, bytes):
        word = "<u2" if data.original_encoding[1] else ">u2"
        content = np.frombuffer(content, word if len(content) >= 2 * entries else "u1")
    elif len(content) < entries:  # two entries of 8 bits in each number
        content = np.array(content, "<u2").view("u1")
    return np.take(np.asarray(content)[:entries], np.rint(values).astype(np.int64) - first, mode="clip")
