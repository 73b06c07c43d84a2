"""Reads an X-ray from a picture or a DICOM file."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps

from custom.data.dicom.films import film_pixels
from custom.data.dicom.headers import DamagedFile, is_dicom_file, read_frames, redact
from custom.data.dicom.pixels import frames_in
from custom.data.subject import Source, files_of
from custom.data.tables.rows import file_problem
from custom.errors import InputError

MAX_PIXELS = 80_000_000  # three times a mammogram
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "JPEG2000", "WEBP", "GIF", "PPM")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def read_radiograph(source: Source | Path) -> np.ndarray:
    """Grey values (rows, columns) as float32, with bone bright."""
    files = files_of(source)
    path = Path(files[0])
    try:
        return _read(path, len(files), chosen=isinstance(source, dict))
    except InputError as error:
        found = None
        with suppress(DamagedFile):  # an archive's folders are often named after the patient
            found = read_frames(path) if isinstance(source, dict) else None
        raise InputError(redact(str(error), found[0].private if found else ())) from None


def _read(path: Path, files: int, chosen: bool) -> np.ndarray:
    if files > 1:
        raise InputError(f"{path.parent} holds a series of {files} files. Name one X-ray file in each row.")
    if problem := file_problem(path):
        raise InputError(problem)
    try:
        array = _read_dicom(path, chosen) if is_dicom_file(path) else _read_picture(path)
    except InputError:
        raise
    except (MemoryError, PIL.Image.DecompressionBombError):
        raise InputError(f"{path} has too many pixels; the limit is {MAX_PIXELS:,}. Reduce it.") from None
    except PIL.UnidentifiedImageError:
        raise InputError(f"{path} is no PNG, JPEG, TIFF or DICOM picture. Export the X-ray as one of these.") from None
    except Exception as error:  # the decoders raise many kinds, whose messages may quote the patient
        if reason := getattr(error, "strerror", None):
            raise InputError(f"{path} cannot be opened ({reason}). Correct its permissions.") from None
        raise InputError(f"{path} is damaged or cut short ({type(error).__name__}). Export it again.") from error
    if not np.isfinite(array).all() or array.min() == array.max():
        raise InputError(f"{path} is blank or has values that are not finite. Export it again.")
    return array


def _check(path: Path, rows: int, columns: int, frames: int) -> None:
    if frames > 1:
        raise InputError(f"{path} holds {frames} frames, but an X-ray is one. Export a single frame.")
    if rows * columns > MAX_PIXELS:
        raise InputError(f"{path} has {rows} x {columns} pixels, over the limit of {MAX_PIXELS:,}. Reduce it.")


def _read_picture(path: Path) -> np.ndarray:
    with PIL.Image.open(path, formats=_FORMATS) as file:
        _check(path, file.height, file.width, getattr(file, "n_frames", 1) if file.format == "TIFF" else 1)
        picture = PIL.ImageOps.exif_transpose(file)
        if picture.mode == "L" or picture.mode[0] in "IF":  # converting these would clip 16 bits to 8
            return np.asarray(picture, np.float32)
        return np.asarray(picture.convert("RGBA"), np.float32)[..., :3] @ _LUMA


def _read_dicom(path: Path, chosen: bool) -> np.ndarray:
    frames = frames_in(path)
    _check(path, *frames[0].shape[::-1], len(frames))
    pixels = film_pixels(frames[0], chosen).astype(np.float32)
    return pixels[..., :3] @ _LUMA if pixels.ndim == 3 else pixels
