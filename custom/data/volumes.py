"""The one loader of scans (NIfTI, NRRD, MetaImage, DICOM), and the writer of results on their grids."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from custom.data.dicom.headers import looks_like_dicom
from custom.data.dicom.pixels import read_dicom
from custom.data.image import Image, check_size
from custom.data.layouts.folders import VOLUME_SUFFIXES
from custom.data.names import suffix_of
from custom.data.subject import Source
from custom.data.tables.rows import file_problem
from custom.errors import InputError

_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by NIfTI's codes for metres and microns
_SECONDS = {8: 1.0, 16: 1e-3, 24: 1e-6}
_BEST_COMPRESSION = 1032  # deflate's


def read_image(source: Source | Path, cine: bool = False) -> Image:
    """Load a scan as (X, Y, Z, T), scaled to its true values; NaN and infinity become 0.

    `cine` says that a file with three axes is one slice over time, (X, Y, T).
    """
    if isinstance(source, dict):
        return read_dicom(source)
    path = Path(source)
    if problem := file_problem(path):
        raise InputError(problem)
    suffix = suffix_of(path)
    if suffix not in VOLUME_SUFFIXES:
        if looks_like_dicom(path):
            return read_dicom(path)
        raise InputError(f"{path} is not a NIfTI, NRRD, MetaImage or DICOM file. Give the scan in one of these.")
    try:
        image = _read_nifti(path) if suffix.startswith(".nii") else _read_with_itk(path)
    except InputError:
        raise
    except Exception as error:  # the readers raise a dozen kinds
        reason = (str(error).strip().splitlines() or [type(error).__name__])[-1].strip()
        raise InputError(f"{path} is damaged, cut short or not a {suffix} file ({reason}). Copy it again.") from error
    if not np.isfinite(image.affine).all() or abs(np.linalg.det(image.affine[:3, :3])) < 1e-12:
        raise InputError(f"{path} has no usable voxel size or orientation in its header. Export it again.")
    finite = np.isfinite(image.array)
    if not finite.any():
        raise InputError(f"{path} holds only NaN or infinite values. Export it again.")
    array = image.array if finite.all() else np.where(finite, image.array, np.float32(0))
    if cine and array.shape[3] == 1:
        array = array.swapaxes(2, 3)
    return replace(image, array=array)


def _four_axes(path: Path, shape: tuple[int, ...]) -> tuple[int, ...]:
    check_size(str(path), shape)
    later = [length for length in shape[3:] if length > 1]  # ITK puts frames on the fifth axis
    if len(shape) < 2 or len(later) > 1:
        raise InputError(f"{path} has shape {shape}, but a scan is (x, y), (x, y, z) or (x, y, z, time).")
    return (*(*shape, 1)[:3], math.prod(later))


def _check_length(path: Path, expected: int, compressed: bool) -> None:
    if expected > path.stat().st_size * (_BEST_COMPRESSION if compressed else 1):
        raise InputError(f"{path} is cut short: its header promises {expected:,} bytes of voxels. Copy it again.")


def _read_nifti(path: Path) -> Image:
    file: Any = nib.load(path, mmap=False)
    header, dtype = file.header, file.get_data_dtype()
    shape = _four_axes(path, file.shape)
    if dtype.kind not in "uif":
        raise InputError(f"{path} holds colour or complex voxels. Export the magnitude image in grey values.")
    _check_length(path, math.prod(shape) * dtype.itemsize, compressed=suffix_of(path) == ".nii.gz")
    array = file.get_fdata(dtype=np.float32).reshape(shape)

    affine, units = np.array(file.affine), int(header["xyzt_units"])
    lengths, sizes = np.linalg.norm(affine[:3, :3], axis=0), np.abs(header["pixdim"][1:4]).astype(float)
    if lengths[2] == 0 and lengths[:2].all():  # a single slice, with no third direction
        affine[:3, 2] = np.cross(affine[:3, 0], affine[:3, 1]) / lengths[:2].prod() * (sizes[2] or 1)
        lengths[2] = sizes[2] or 1
    # ACDC's affine says 1 mm while pixdim has the truth. As in ITK and MONAI pixdim wins, unless it is a placeholder.
    sizes = np.where(sizes > 0, sizes, lengths)
    contradicted = lengths.all() and not np.allclose(sizes, lengths, rtol=0.02) and not np.allclose(sizes, 1)
    if contradicted:
        affine[:3, :3] *= sizes / lengths
    affine[:3] *= _MILLIMETRES.get(units & 7, 1)

    step = float(header["pixdim"][4])  # most writers leave 1 there
    seconds = step * _SECONDS.get(units & 56, 1) if shape[3] > 1 and 0 < step < math.inf and step != 1 else None
    placed = bool(header["sform_code"] or header["qform_code"]) and not contradicted
    return Image(array, affine, seconds, str(path), placed, header)


def _read_with_itk(path: Path) -> Image:
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    size, axes = reader.GetSize(), reader.GetDimension()
    shape = _four_axes(path, (*size, *[1] * (3 - axes), reader.GetNumberOfComponents()))
    if suffix_of(path) in (".nrrd", ".mha"):
        _check_length(path, math.prod(shape), compressed=True)
    array = sitk.GetArrayFromImage(reader.Execute())  # axes reversed, then the components
    array = array.transpose(*reversed(range(axes)), *range(axes, array.ndim)).reshape(shape)

    n = min(axes, 3)
    affine = np.eye(4)
    affine[:n, :n] = (np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing())[:n, :n]
    affine[:n, 3] = reader.GetOrigin()[:n]
    step = reader.GetSpacing()[3] if axes > 3 else 1
    return Image(array.astype(np.float32), np.diag([-1, -1, 1, 1]) @ affine, None if step == 1 else step, str(path))


def write_like(path: str | Path, array: np.ndarray, image: Image) -> None:
    """Write (X, Y, Z, T) or (X, Y, Z) voxels as NIfTI on `image`'s grid.

    A NIfTI input lends its header unchanged, even one that contradicts itself, so that viewers overlay the two.
    """
    array = np.asarray(array)
    if array.shape[:3] != image.array.shape[:3]:
        raise ValueError(f"{array.shape} voxels do not fit {image.name}, which has {image.array.shape}.")
    if array.dtype.kind in "bi" and array.min() >= 0 and array.max() < 256:
        array = array.astype(np.uint8)
    elif array.dtype.itemsize == 8 or array.dtype == np.float16:
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
    if array.shape[3:] == (1,):
        array = array[..., 0]
    file: Any
    if image.header is None:
        file = nib.Nifti1Image(array, image.affine)
        file.header.set_xyzt_units("mm", "sec")
        file.header["pixdim"][4] = image.frame_seconds or 1
    else:
        if array.size == image.array.size:
            array = array.reshape(image.header.get_data_shape())
        kind = nib.Nifti2Image if isinstance(image.header, nib.Nifti2Header) else nib.Nifti1Image
        file = kind(array, None, image.header, dtype=array.dtype)
        file.header["pixdim"] = image.header["pixdim"]
        file.header["cal_min"] = file.header["cal_max"] = 0
        file.header["descrip"] = file.header["aux_file"] = b""  # converters put patients' details there
        file.header.extensions.clear()
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        nib.save(file, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
