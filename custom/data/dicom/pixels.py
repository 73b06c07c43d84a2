"""A DICOM cine's voxels and geometry."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
from scipy.ndimage import affine_transform

from custom.data.dicom.headers import DamagedFile, Frame, quietly, read_frames, redact
from custom.data.dicom.series import Slice, gather_series, stack
from custom.data.dicom.views import TOWARDS_APEX
from custom.data.image import Image, check_size
from custom.data.subject import DicomSource
from custom.errors import InputError


def source_of(slices: list[Slice]) -> DicomSource:
    return DicomSource(images=[[[frame.header.path, frame.index] for frame in frames] for frames in slices])


def read_dicom(source: DicomSource | Path) -> Image:
    """(columns, rows, slices, frames) of a source, or of all that one file holds."""
    if isinstance(source, Path):
        series = gather_series(_frames_in(source))
        if len(series) > 1:
            raise InputError(f"{source} holds {len(series)} orientations. Give it, or its folder, as dataset_dir.")
        try:
            slices = stack(series, TOWARDS_APEX)
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
    else:
        slices = [[_frames_in(Path(path))[index] for path, index in frames] for frames in source["images"]]

    reference = slices[len(slices) // 2][0]
    name = redact(
        f"series {reference.header.series_number} in {Path(reference.header.path).parent}", reference.header.private
    )
    shape = (*reference.shape, len(slices), len(slices[0]))
    check_size(name, shape)
    affine = _affine(slices, reference)
    places = defaultdict(list)
    for z, frames in enumerate(slices):
        for t, frame in enumerate(frames):
            places[frame.header.path].append((z, t, frame))
    array = np.empty(shape, np.float32, order="F")
    for wanted in places.values():
        pixels = _decode(wanted[0][2])
        for z, t, frame in wanted:
            plane = pixels[frame.index].T.astype(np.float32) * frame.scale[0] + frame.scale[1]
            array[:, :, z, t] = _onto_grid(plane, frame, affine, z, reference.shape)

    steps = [b.trigger - a.trigger for s in slices for a, b in zip(s, s[1:]) if a.trigger is not None and b.trigger]  # noqa: B905, RUF007
    seconds = float(np.median(steps)) / 1000 if steps else 0
    return Image(array, np.diag([-1, -1, 1, 1]) @ affine, seconds if seconds > 0 else None, name)


def _frames_in(path: Path) -> tuple[Frame, ...]:
    try:
        content = read_frames(path)
    except DamagedFile as error:
        raise InputError(f"{path} cannot be read: it is {error}. Copy it again.") from None
    if content is None:
        raise InputError(f"{path} is a DICOM file without an image. Give the scan's files.")
    header, frames = content
    if header.damage:
        raise InputError(redact(f"{path} {header.damage}. Copy it again.", header.private))
    return frames


def _affine(slices: list[Slice], reference: Frame) -> np.ndarray:
    """The stack's grid in LPS. Its slices are as far apart as their positions say, whatever their thickness."""
    normal = reference.normal
    step = normal * (reference.thickness or 1)
    if len(slices) > 1:
        origins = np.array([frames[0].origin for frames in slices])
        step = (origins[-1] - origins[0]) / (len(slices) - 1)
        grids = np.array([[*frames[0].across, *frames[0].down] for frames in slices])
        sheared = (
            len(slices) > 2
            and np.ptp(grids, axis=0).max() < 1e-3
            and np.abs(np.diff(origins, axis=0) - step).max() < 0.1
        )
        step = step if sheared else normal * (normal @ (slices[-1][0].centre - slices[0][0].centre)) / (len(slices) - 1)
    affine = np.eye(4)
    affine[:3] = np.transpose([reference.across, reference.down, step, reference.origin - len(slices) // 2 * step])
    return affine


def _onto_grid(plane: np.ndarray, frame: Frame, affine: np.ndarray, z: int, shape: tuple[int, int]) -> np.ndarray:
    """A slice that was repeated or saved with another field of view, moved to the grid of the others."""
    to_pixels = np.linalg.pinv(np.transpose([frame.across, frame.down]))
    matrix, offset = to_pixels @ affine[:3, :2], to_pixels @ (affine[:3, 3] + z * affine[:3, 2] - frame.origin)
    if np.abs(matrix - matrix.round()).max() < 2e-3 and np.abs(offset - offset.round()).max() < 0.25:
        matrix, offset = matrix.round(), offset.round()  # whole pixels, so nothing is blurred
        if plane.shape == shape and (matrix == np.eye(2)).all() and not offset.any():
            return plane
    return affine_transform(plane, matrix, offset, shape, order=1)


def _decode(frame: Frame) -> np.ndarray:
    """The (frames, rows, columns) of a frame's file."""
    header = frame.header
    encoding = "pixel data"
    try:
        with quietly():
            data = pydicom.dcmread(header.path, force=True)
            if "TransferSyntaxUID" not in data.file_meta:
                implicit = data.original_encoding[0]
                uids = pydicom.uid
                data.file_meta.TransferSyntaxUID = (
                    uids.ImplicitVRLittleEndian if implicit else uids.ExplicitVRLittleEndian
                )
            encoding = f"pixel data ({data.file_meta.TransferSyntaxUID.name})"
            pixels = data.pixel_array.reshape(-1, *frame.shape[::-1])
    except Exception:  # each decoder has its own kinds, and its message may quote the header
        message = f"{header.path} has {encoding} that is damaged, in colour or not supported. Export it uncompressed."
        raise InputError(redact(message, header.private)) from None
    if data.get("PhotometricInterpretation") == "MONOCHROME1":  # white is zero
        return 2 ** int(data.BitsStored) - 1 - pixels.astype(np.float32)
    return pixels
