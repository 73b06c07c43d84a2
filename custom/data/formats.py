"""What the header of a volume file says, in every format of nibabel and SimpleITK. Voxels are read only on demand."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from custom.data.image import check_memory, check_size
from custom.data.names import ITK_SUFFIXES, PAIRED_SUFFIXES, suffix_of
from custom.errors import InputError

_MILLIMETRES = {"m": 1000.0, "cm": 10.0, "mm": 1.0, "um": 1e-3}
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6}
_SPELLINGS = {"meter": "m", "centimeter": "cm", "millimeter": "mm", "sec": "s", "second": "s", "msec": "ms"}
_SPELLINGS |= dict.fromkeys(("micrometer", "micron", "µm", "μm"), "um")
_NIFTI_UNITS = {1: "m", 3: "um", 8: "s", 16: "ms", 24: "us"}
_BEST_COMPRESSION = 1032  # deflate's


@dataclass(frozen=True)
class Stored:
    """A file whose header has been read. The fields are those of `Image`."""

    shape: tuple[int, ...]  # (X, Y, Z, T)
    affine: np.ndarray
    voxels: Callable[[int], np.ndarray]  # float32 (X, Y, Z, n): the first n frames
    frame_seconds: float | None = None
    placed: bool = True
    header: Any = None
    fields: Mapping[str, str] = field(default_factory=dict)  # the lines of a text header, as NRRD and MetaImage have


def open_volume(path: Path) -> Stored:
    with _explained(path):
        stored = _open_with_itk(path) if suffix_of(path) in ITK_SUFFIXES else _open_with_nibabel(path)
    if not np.isfinite(stored.affine).all() or abs(np.linalg.det(stored.affine[:3, :3])) < 1e-12:
        raise InputError(f"{path} has no usable voxel size or orientation in its header. Export it again.")
    return stored


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Name the true cause of whatever a reader raises."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the readers raise a dozen kinds
        reason = (str(error).strip().splitlines() or [type(error).__name__])[-1].strip()
        if isinstance(error, MemoryError) or "allocate memory" in str(error):
            raise InputError(f"{path} is too large for this machine's memory. Crop or resample it.") from error
        if isinstance(error, PermissionError) or "Permission denied" in reason:
            raise InputError(f"{path} may not be read. Change its permissions.") from error
        paired = suffix_of(path) in (".hdr", ".hdr.gz", ".par", ".head", ".nhdr", ".mhd", *PAIRED_SUFFIXES)
        if paired and re.search("No such file|Cannot open data|couldn't open", str(error)):
            raise InputError(
                f"{path} is one of two files, and the other is missing or incomplete. Copy both again."
            ) from error
        raise InputError(
            f"{path} is damaged, cut short or not a {suffix_of(path)} file ({reason}). Copy it again."
        ) from error


def _four_axes(path: Path, shape: tuple[int, ...]) -> tuple[int, ...]:
    check_size(str(path), shape)
    later = [length for length in shape[3:] if length > 1]  # ITK puts frames on the fifth axis
    if len(shape) < 2 or len(later) > 1:
        raise InputError(f"{path} has shape {shape}, but a scan is (x, y), (x, y, z) or (x, y, z, time).")
    return tuple(map(int, (*(*shape, 1)[:3], math.prod(later))))


def _check_length(path: Path, expected: int, compressed: bool) -> None:
    if expected > path.stat().st_size * (_BEST_COMPRESSION if compressed else 1):
        raise InputError(f"{path} is cut short: its header promises {expected:,} bytes of voxels. Copy it again.")


def _open_with_nibabel(path: Path) -> Stored:
    file: Any = nib.load(path, mmap=False)
    if not isinstance(file, nib.spatialimages.SpatialImage):
        raise InputError(f"{path} holds surface or CIFTI data, not a volume. Give a volume, or a parcellated file.")
    dtype, axes = file.get_data_dtype(), file.shape
    time_first = isinstance(file, nib.Minc1Image) and len(axes) == 4
    shape = _four_axes(path, (*axes[1:], axes[0]) if time_first else axes)
    if dtype.kind not in "uif":
        raise InputError(f"{path} holds colour or complex voxels. Export the magnitude image in grey values.")
    if suffix_of(path) in (".nii", ".nii.gz"):
        _check_length(path, math.prod(shape) * dtype.itemsize, compressed=suffix_of(path) == ".nii.gz")

    def voxels(frames: int) -> np.ndarray:
        partly = frames < shape[3] and axes == shape and not time_first
        check_memory(str(path), (*shape[:3], frames) if partly else shape, dtype.itemsize)
        with _explained(path):
            if partly:
                return _true_zeros(np.asarray(file.dataobj[..., :frames], np.float32), file)
            array = _true_zeros(file.get_fdata(dtype=np.float32, caching="unchanged"), file)
            return (np.moveaxis(array, 0, 3) if time_first else array).reshape(shape)[..., :frames]

    if isinstance(file.header, nib.Nifti1Header):
        affine, seconds, placed = _nifti_geometry(file)
        lent = file.header if isinstance(file, nib.Nifti1Image) else None
        return Stored(shape, affine, voxels, seconds if shape[3] > 1 else None, placed, lent)
    affine, analyze = np.array(file.affine), isinstance(file.header, nib.AnalyzeHeader)  # which has no orientation
    if analyze:
        header: Any = file.header
        affine[:3] *= _MILLIMETRES.get(header["vox_units"].item().decode("latin1").strip(" .").lower(), 1)
    step = float(file.header.get_zooms()[3]) if shape[3] > 1 and not time_first else 0
    step /= 1000 if isinstance(file, nib.MGHImage) else 1
    return Stored(shape, affine, voxels, step if step > 0 and step != 1 else None, not analyze)


def _true_zeros(array: np.ndarray, file: Any) -> np.ndarray:
    """Fractions that were saved as scaled integers come back up to half a step off, and so would the background."""
    slope, intercept = (getattr(file.dataobj, name, 0) for name in ("slope", "inter"))
    if file.get_data_dtype().kind in "ui" and intercept and abs(slope) != 1:
        array[np.abs(array) < abs(slope) / 2] = 0
    return array


def _nifti_geometry(file: Any) -> tuple[np.ndarray, float | None, bool]:
    """The affine in millimetres, the seconds between frames, and whether the position is believable."""
    header, affine = file.header, np.array(file.affine)
    space, time = (_NIFTI_UNITS.get(int(header["xyzt_units"]) & bits, "") for bits in (7, 56))
    lengths, sizes = np.linalg.norm(affine[:3, :3], axis=0), np.abs(header["pixdim"][1:4]).astype(float)
    if lengths[2] == 0 and lengths[:2].all():  # a single slice, with no third direction
        affine[:3, 2] = np.cross(affine[:3, 0], affine[:3, 1]) / lengths[:2].prod() * (sizes[2] or 1)
        lengths[2] = sizes[2] or 1
    # ACDC's affine says 1 mm while pixdim has the truth. As in ITK and MONAI pixdim wins, unless it is a placeholder.
    sizes = np.where(sizes > 0, sizes, lengths)
    contradicted = lengths.all() and not np.allclose(sizes, lengths, rtol=0.02) and not np.allclose(sizes, 1)
    if contradicted:
        affine[:3, :3] *= sizes / lengths
    affine[:3] *= _MILLIMETRES.get(space, 1)
    step = float(header["pixdim"][4])  # most writers leave 1 there
    seconds = step * _SECONDS.get(time, 1) if 0 < step < math.inf and step != 1 else None
    return affine, seconds, bool(header["sform_code"] or header["qform_code"]) and not contradicted


def _open_with_itk(path: Path) -> Stored:
    import SimpleITK as sitk

    fields = _text_header(path) if suffix_of(path) in (".nrrd", ".nhdr", ".mha", ".mhd") else {}
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    size, axes = reader.GetSize(), reader.GetDimension()
    shape = _four_axes(path, (*size, *[1] * (3 - axes), reader.GetNumberOfComponents()))
    if "complex" in sitk.GetPixelIDValueAsString(reader.GetPixelID()) or "color" in fields.get("kinds", ""):
        raise InputError(f"{path} holds colour or complex voxels. Export the magnitude image in grey values.")
    if suffix_of(path) in (".nrrd", ".mha"):
        _check_length(path, math.prod(shape), compressed=True)

    def voxels(frames: int) -> np.ndarray:
        check_memory(str(path), shape, 4)
        with _explained(path):
            image = reader.Execute()
            array = sitk.GetArrayViewFromImage(image)  # axes reversed, then the components
            array = array.transpose(*reversed(range(axes)), *range(axes, array.ndim))
            return array.reshape(shape)[..., :frames].astype(np.float32)

    n = min(axes, 3)
    affine = np.eye(4)
    affine[:n, :n] = (np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing())[:n, :n]
    affine[:n, 3] = reader.GetOrigin()[:n]
    lengths, seconds = _stated_units(path, fields)
    affine[:n] *= np.resize(lengths, (n, 1))
    step = reader.GetSpacing()[3] if axes > 3 else 1
    return Stored(shape, np.diag([-1, -1, 1, 1]) @ affine, voxels, None if step == 1 else step * seconds, fields=fields)


def _text_header(path: Path) -> dict[str, str]:
    with path.open("rb") as file:
        text = re.split(r"\r?\n\r?\n|ElementDataFile", file.read(2**18).decode(errors="replace"), maxsplit=1)[0]
    return dict(re.findall(r"^(\w[\w .]*?) *(?::=|: |= )(.*?)\r?$", text, re.M))


def _stated_units(path: Path, fields: Mapping[str, str]) -> tuple[list[float], float]:
    """The millimetres in each axis's unit, and the seconds in the unit of time. ITK passes over both."""
    stated = " ".join(fields.get(key, "") for key in ("space units", "spaceunits", "DistanceUnits")).strip()
    lengths, seconds = [], 1.0
    for word in re.findall(r"[^\W\d]+", (stated or fields.get("units", "")).lower()):
        unit = _SPELLINGS.get(word.removesuffix("s").replace("metre", "meter"), word)
        if unit in _MILLIMETRES:
            lengths.append(_MILLIMETRES[unit])
        elif unit in _SECONDS:
            seconds = _SECONDS[unit]
        elif stated:
            raise InputError(f"{path} gives its voxel size in {word!r}, an unknown unit. Save it in millimetres.")
    return lengths or [1.0], seconds
