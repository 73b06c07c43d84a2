"""The one loader of scans, and the writer of results on their grids."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from custom.data.dicom.headers import looks_like_dicom
from custom.data.dicom.pixels import read_dicom
from custom.data.formats import open_volume
from custom.data.image import Image
from custom.data.names import PAIRED_SUFFIXES, VOLUME_SUFFIXES, suffix_of
from custom.data.subject import Source, files_of, is_dicom
from custom.data.tables.rows import file_problem
from custom.errors import InputError
from custom.files import atomic


def is_volume(source: Source | Path) -> bool:
    """Whether a source is in one of the formats of nibabel and SimpleITK, by its name."""
    if is_dicom(source):
        return False
    path = files_of(source)[0]
    paired = suffix_of(path) in PAIRED_SUFFIXES and not looks_like_dicom(Path(path))
    return paired or suffix_of(path) in VOLUME_SUFFIXES


def read_image(source: Source | Path, cine: bool = False, frames: int | None = None) -> Image:
    """Load a scan as (X, Y, Z, T), scaled to its true values; NaN and infinity become 0.

    `cine` says that a file with three axes is one slice over time, (X, Y, T). `frames` reads only the first so many.
    """
    given: Any = source if isinstance(source, dict) else {}
    if is_dicom(source):
        image = read_dicom(given | {"images": [images[:frames] for images in given["images"]]})
    else:
        parts = [_read_file(Path(path), frames) for path in files_of(source)]
        if given.get("cine"):
            parts = [replace(part, array=part.array.swapaxes(2, 3)) for part in parts]
        image = _stacked(parts, given.get("axis", 2))
        timing = {key: given[key] for key in ("frame_seconds", "beat_seconds") if key in given}
        image = replace(image, array=image.array[..., :frames], **timing)
    if cine and image.array.shape[3] == 1:
        image = replace(image, array=image.array.swapaxes(2, 3), time_third=True)
    return _resized(image, given["voxel_size"]) if "voxel_size" in given else image


def _read_file(path: Path, frames: int | None) -> Image:
    if problem := file_problem(path):
        raise InputError(problem)
    if not is_volume(path):
        if not looks_like_dicom(path):
            raise InputError(f"{path} is in no known format of volumes. Give it as NIfTI, NRRD, MGZ or DICOM.")
        image = read_dicom(path)
        return replace(image, array=image.array[..., :frames])
    stored = open_volume(path)
    array = stored.voxels(frames or stored.shape[3])
    finite = np.isfinite(array)
    if not finite.any():
        raise InputError(f"{path} holds only NaN or infinite values. Export it again.")
    array = array if finite.all() else np.where(finite, array, np.float32(0))
    return Image(array, stored.affine, stored.frame_seconds, str(path), stored.placed, stored.header)


def _stacked(parts: list[Image], axis: int) -> Image:
    """One scan from a file for each of its slices (`axis` 2) or frames (3), which are in order."""
    if len(parts) == 1:
        return parts[0]
    affine = parts[0].affine.copy()
    if axis == 2:
        affine[:3, 2] = (parts[-1].affine[:3, 3] - affine[:3, 3]) / sum(p.array.shape[2] for p in parts[:-1])
    return replace(parts[0], array=np.concatenate([part.array for part in parts], axis), affine=affine, header=None)


def _resized(image: Image, size: list[float]) -> Image:
    """With the voxel size that the user gave, in the order of the file's axes."""
    if len(size) == 2 and 1 not in image.array.shape[:3] and image.array.shape[3] > 1:
        raise InputError(f"{image.name} is a stack, so its voxel_size needs a third number: the distance of slices.")
    affine = image.affine.copy()
    affine[:3, : len(size)] *= size / image.spacing[: len(size)]
    return replace(image, affine=affine, stored_affine=image.affine)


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
        array = array.reshape(*array.shape[:2], -1) if image.time_third else array
        file = nib.Nifti1Image(array, image.affine if image.stored_affine is None else image.stored_affine)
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
    _add_upright_grid(file.header)
    with atomic(path) as partial:
        nib.save(file, partial)


def _add_upright_grid(header: Any) -> None:
    """ITK refuses a grid whose axes are not at right angles, unless the header has a second one whose axes are."""
    affine = header.get_sform()
    lengths = np.linalg.norm(affine[:3, :3], axis=0)
    if header["qform_code"] or not header["sform_code"] or not lengths.all():
        return
    axes, shear = np.linalg.qr(affine[:3, :3] / lengths)
    if np.abs(np.triu(shear, 1)).max() > 1e-5:
        affine[:3, :3], sizes = axes * np.sign(np.diag(shear)) * lengths, header["pixdim"][1:].copy()
        header.set_qform(affine, code=int(header["sform_code"]))
        header["pixdim"][1:] = sizes
