"""Reads an X-ray from a picture or a DICOM file."""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps

from custom.data.dicom.headers import read_frames, redact
from custom.data.names import suffix_of
from custom.data.subject import Source, files_of
from custom.data.tables.rows import file_problem
from custom.errors import InputError

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
MAX_PIXELS = 80_000_000  # three times a mammogram
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def read_radiograph(source: Source | Path) -> np.ndarray:
    """Grey values (rows, columns) as float32, with bone bright."""
    files = files_of(source)
    try:
        return _read(Path(files[0]), len(files))
    except InputError as error:
        # An archive's folders are often named after the patient.
        found = read_frames(Path(files[0])) if isinstance(source, dict) else None
        raise InputError(redact(str(error), found[0].private if found else ())) from None


def _read(path: Path, files: int) -> np.ndarray:
    if files > 1:
        raise InputError(f"{path.parent} holds a series of {files} files. Name one X-ray file in each row.")
    if problem := file_problem(path):
        raise InputError(problem)
    try:
        array = _read_picture(path) if suffix_of(path) in PICTURE_SUFFIXES else _read_dicom(path)
    except InputError:
        raise
    except Exception as error:  # the decoders raise many kinds, whose messages may quote the patient
        reason = type(error).__name__
        raise InputError(f"{path} is damaged or is no PNG, JPEG or DICOM X-ray ({reason}). Export it again.") from error
    if not np.isfinite(array).all() or array.min() == array.max():
        raise InputError(f"{path} is blank or has values that are not finite. Export it again.")
    return array


def _check(path: Path, rows: int, columns: int, frames: int) -> None:
    if frames > 1:
        raise InputError(f"{path} holds {frames} frames, but an X-ray is one. Export a single frame.")
    if rows * columns > MAX_PIXELS:
        raise InputError(f"{path} has {rows} x {columns} pixels, over the limit of {MAX_PIXELS:,}. Reduce it.")


def _read_picture(path: Path) -> np.ndarray:
    with PIL.Image.open(path) as file:
        _check(path, file.height, file.width, getattr(file, "n_frames", 1) if file.format == "TIFF" else 1)
        picture = PIL.ImageOps.exif_transpose(file)
        if picture.mode == "L" or picture.mode[0] in "IF":  # converting these would clip 16 bits to 8
            return np.asarray(picture, np.float32)
        return np.asarray(picture.convert("RGBA"), np.float32)[..., :3] @ _LUMA


def _read_dicom(path: Path) -> np.ndarray:
    import pydicom
    from pydicom.pixels import apply_modality_lut, apply_voi_lut

    file = pydicom.dcmread(path)
    _check(path, file.Rows, file.Columns, int(file.get("NumberOfFrames") or 1))
    pixels = file.pixel_array
    if pixels.ndim == 3:
        return pixels.astype(np.float32) @ _LUMA
    array = apply_voi_lut(apply_modality_lut(pixels, file), file).astype(np.float32)
    return array.max() - array if file.PhotometricInterpretation == "MONOCHROME1" else array
