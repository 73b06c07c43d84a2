"""Writes known cines as DICOM, in the forms that scanners use. Geometry is in LPS."""

import tarfile
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid

AXIS = np.array([0.6, -0.64, -0.48])  # from base to apex
UP = (np.array([0, 0, 1]) - AXIS[2] * AXIS) / np.sqrt(1 - AXIS[2] ** 2)
RIGHT = np.cross(AXIS, UP)
TURNS = {"4ch": 30, "2ch": 90, "3ch": 150}


def cine(shape=(6, 5, 3, 8), seed=0):
    return np.random.default_rng(seed).integers(0, 4000, shape).astype(np.uint16)


def grid(view, shape, pixel=(1.5, 2.0), step=10.0, aside=0.0):
    """The affine of a view whose middle is the origin, or lies `aside` mm off it."""
    if view == "sax":
        axes = RIGHT, UP, AXIS
    elif view == "axial":
        axes = np.eye(3)
    else:
        turn = np.radians(TURNS[view])
        normal = np.cos(turn) * UP + np.sin(turn) * RIGHT
        axes = np.cross(AXIS, normal), AXIS, normal
    affine = np.eye(4)
    affine[:3, :3] = np.transpose(axes) * [*pixel, step]
    affine[:3, 3] = aside * axes[2] - affine[:3, :3] @ (np.array(shape[:3]) - 1) / 2
    return affine


def ras(affine):
    return np.diag([-1, -1, 1, 1]) @ affine


def item(**values):
    item = Dataset()
    item.update({name: value for name, value in values.items() if value is not None})
    return item


def _geometry(affine, z):
    lengths = np.linalg.norm(affine[:3, :2], axis=0)
    return {
        "ImagePositionPatient": (affine @ [0, 0, z, 1])[:3].round(6).tolist(),
        "ImageOrientationPatient": (affine[:3, :2] / lengths).T.ravel().round(8).tolist(),
        "PixelSpacing": lengths[::-1].round(6).tolist(),
    }


def _file(pixels, number, tags, kind=MRImageStorage):
    tags = {"PatientID": "P1", "AccessionNumber": "A1"} | tags
    study = [tags["PatientID"], tags["AccessionNumber"]]
    usual = {
        "SOPClassUID": kind,
        "SOPInstanceUID": generate_uid(),
        "StudyInstanceUID": generate_uid(entropy_srcs=study),
        "SeriesInstanceUID": generate_uid(entropy_srcs=[*study, str(number)]),
        "SeriesNumber": number,
        "Modality": "MR",
        "SliceThickness": 6,
        "SpacingBetweenSlices": 7,  # wrong on purpose: only positions tell
    }
    data = item(**usual | tags)
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    data.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", 16, generate_instance_uid=False)
    return data


def datasets(array, affine, form="series", number=1, **tags):
    """A cine as `series` (one for the stack), `slices` (a series each), `classic` (a file a slice) or `enhanced`."""
    slices, frames = array.shape[2:]
    places = [(z, t) for z in range(slices) for t in range(frames)]
    if form == "classic":
        timing = {"FrameTime": 40, "FrameIncrementPointer": 0x00181063}
        return [_file(array[:, :, z].T, number, _geometry(affine, z) | timing | tags) for z in range(slices)]
    if form == "enhanced":
        places = [places[index] for index in np.random.default_rng(0).permutation(len(places))]
        data = _file(np.stack([array[:, :, z, t].T for z, t in places]), number, tags, EnhancedMRImageStorage)
        shared = _geometry(affine, 0)
        scale = item(RescaleSlope=data.get("RescaleSlope", 1), RescaleIntercept=data.get("RescaleIntercept", 0))
        for name in ("RescaleSlope", "RescaleIntercept", "SliceThickness"):
            data.pop(name, None)
        data.SharedFunctionalGroupsSequence = [
            item(
                PlaneOrientationSequence=[item(ImageOrientationPatient=shared["ImageOrientationPatient"])],
                PixelMeasuresSequence=[item(PixelSpacing=shared["PixelSpacing"], SliceThickness=6)],
                PixelValueTransformationSequence=[scale],
            )
        ]
        data.PerFrameFunctionalGroupsSequence = [
            item(
                PlanePositionSequence=[item(ImagePositionPatient=_geometry(affine, z)["ImagePositionPatient"])],
                CardiacSynchronizationSequence=[item(NominalCardiacTriggerDelayTime=40.0 * t)],
            )
            for z, t in places
        ]
        return [data]
    return [
        _file(
            array[:, :, z, t].T,
            number + z * (form == "slices"),
            _geometry(affine, z) | {"TriggerTime": 40 * t, "InstanceNumber": 1 + z * frames + t} | tags,
        )
        for z, t in places
    ]


def save(folder, files, suffix=".dcm", seed=0, folders=1):
    """Write files under names that tell nothing of their order, and return their paths."""
    paths = []
    for data, number in zip(files, np.random.default_rng(seed).permutation(len(files)), strict=True):
        paths.append(Path(folder, f"d{number % folders}", f"{number:04d}{suffix}"))
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        data.save_as(paths[-1], enforce_file_format=True)
    return paths


def view_files(view, number, slices=1, frames=4, aside=0.0, **tags):
    shape = (6, 5, slices, frames)
    return datasets(cine(shape, number), grid(view, shape, aside=aside), number=number, **tags)


def unpack(archive, folder):
    with tarfile.open(archive) as file:
        file.extractall(folder, filter="data")
    return folder
