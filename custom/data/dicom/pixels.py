"""A DICOM cine's voxels and geometry."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import get_decoder
from scipy.ndimage import affine_transform

from custom.data.dicom.attributes import open_dicom, quietly
from custom.data.dicom.headers import DamagedFile, Frame, read_frames, redact
from custom.data.dicom.heartbeats import Slice, beat_seconds, frame_seconds
from custom.data.dicom.kinds import NO_SIZE
from custom.data.dicom.series import gather_series
from custom.data.dicom.stacks import stack
from custom.data.dicom.views import TOWARDS_APEX
from custom.data.image import Image, check_size
from custom.data.remarks import remark
from custom.data.subject import DicomSource
from custom.errors import InputError

_ROUNDING_MM = 0.2  # how far apart two positions can be put by writing each to a tenth


def source_of(slices: list[Slice]) -> DicomSource:
    return DicomSource(images=[[[frame.header.path, frame.index] for frame in frames] for frames in slices])


def slices_in(path: Path) -> list[Slice]:
    """The cine that one file holds."""
    series = gather_series(frames_in(path))
    series = [one for one in series if one.first.kind == min(other.first.kind for other in series)]
    if len(series) > 1:
        raise InputError(f"{path} holds {len(series)} orientations. Give it, or its folder, as dataset_dir.")
    try:
        slices = stack(series, TOWARDS_APEX)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    for note in dict.fromkeys(series[0].notes):
        remark(note)
    return slices


def read_dicom(source: DicomSource | Path) -> Image:
    """(columns, rows, slices, frames) of a source, or of all that one file holds."""
    if isinstance(source, Path):
        slices = slices_in(source)
    else:
        slices = [[frames_in(Path(path))[index] for path, index in frames] for frames in source["images"]]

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
        pixels = _grey_frames(wanted[0][2])
        for z, t, frame in wanted:
            plane = pixels[frame.index].T.astype(np.float32) * frame.scale[0] + frame.scale[1]
            array[:, :, z, t] = _onto_grid(plane, frame, affine, z, reference.shape)

    sized = NO_SIZE not in reference.kind
    beat, conflict = beat_seconds(slices)
    step = None if conflict else frame_seconds(slices)
    return Image(array, np.diag([-1, -1, 1, 1]) @ affine, step, name, sized=sized, beat_seconds=beat)


def states_size(source: DicomSource) -> bool:
    """Whether the headers give a pixel size, and not the 1 mm that stands in for a lost one."""
    path, index = source["images"][0][0]
    with suppress(InputError):  # listed when it is read
        return not np.isclose(np.linalg.norm(frames_in(Path(path))[index].across), 1)
    return True


def frames_in(path: Path) -> tuple[Frame, ...]:
    """The images of a file that must be whole."""
    try:
        content = read_frames(path)
    except DamagedFile as error:
        raise InputError(f"{path} {error}. Copy it again, or correct the path.") from None
    if content is None:
        raise InputError(f"{path} is a DICOM file without an image. Give the scan's files.")
    header, frames = content
    if header.damage:
        raise InputError(redact(f"{path} {header.damage}", header.private))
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
            and np.linalg.norm(np.cross(normal, origins[-1] - origins[0])) > _ROUNDING_MM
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
    slack = max(0.25, _ROUNDING_MM * np.linalg.norm(to_pixels, axis=1).max())
    if np.abs(matrix - matrix.round()).max() < 2e-3 and np.abs(offset - offset.round()).max() < slack:
        matrix, offset = matrix.round(), offset.round()  # whole pixels, so nothing is blurred
        if plane.shape == shape and (matrix == np.eye(2)).all() and not offset.any():
            return plane
    return affine_transform(plane, matrix, offset, shape, order=1)


def _grey_frames(frame: Frame) -> np.ndarray:
    """The (frames, rows, columns) of a frame's file."""
    data, pixels = decode(frame)
    if data.get("SamplesPerPixel", 1) != 1:
        problem = f"{frame.header.path} is a colour picture. Give the scanner's own images, in grey values."
        raise InputError(redact(problem, frame.header.private))
    pixels = pixels.reshape(-1, *frame.shape[::-1])
    if data.get("PhotometricInterpretation") == "MONOCHROME1":  # white is zero
        return 2 ** int(data.BitsStored) - 1 - pixels.astype(np.float32)
    return pixels


def decode(frame: Frame) -> tuple[pydicom.Dataset, np.ndarray]:
    """A frame's file, and all its stored values."""
    header, syntax = frame.header, None
    try:
        with quietly(), open_dicom(header.path) as file:
            data = pydicom.dcmread(file, force=True)
            if not data.file_meta.get("TransferSyntaxUID"):
                implicit = data.original_encoding[0]
                data.file_meta.TransferSyntaxUID = (
                    uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
                )
            syntax = data.file_meta.TransferSyntaxUID
            return data, data.pixel_array
    except MemoryError:
        problem = "is too large for this machine's memory. Export it in parts."
    except Exception:  # each decoder has its own kinds, and its message may quote the header
        problem = _why_undecoded(syntax)
    raise InputError(redact(f"{header.path} {problem}", header.private))


def _why_undecoded(syntax: uid.UID | None) -> str:
    if syntax is None or syntax in uid.UncompressedTransferSyntaxes:
        return "is damaged: its pixels do not fit its header. Export it again."
    with suppress(NotImplementedError):
        if get_decoder(syntax).is_available:
            return f"has pixels in {syntax.name} that the decoder refuses. Export it uncompressed."
    return f"has pixels in {syntax.name}, for which no decoder is installed. Export it uncompressed."
