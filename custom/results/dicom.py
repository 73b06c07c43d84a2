"""Masks and measurements as DICOM, for the viewer that the scans came from. These files carry the patient's identity.

A Segmentation holds one plane at each position, so a cine gets one for each frame. OHIF shows only the last instance
of a series, and 3D Slicer loads all of them. So end-diastole and end-systole are each a series of their own.
"""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import MRImageStorage
from pydicom.valuerep import DA, TM, format_number_as_ds

from custom import __version__
from custom.data.dicom.attributes import open_dicom, quietly
from custom.data.dicom.pixels import frames_in
from custom.errors import InputError
from custom.files import atomic, discard, is_ours
from custom.heart.structures import COLOURS, LV, STRUCTURES, WORDS
from custom.results.dicom_report import NAME, NOTICE, SERIES_NUMBER, SITES, make_uid, measurement_report
from custom.results.outlined import Outlined

_PHASES = {"ed": "end-diastole", "es": "end-systole"}
_WHOSE = (0x8, 0x10, 0x12, 0x32)  # the groups of tags that describe the patient and the study
_REQUIRED = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID")


def export_dicom(
    folder: Path,
    scans: Sequence[Outlined],
    row: Mapping[str, Any],
    segments: Sequence[Mapping[str, Any]],
    reader: str | None = None,
    conclusion: str | None = None,
) -> None:
    """Write each scan's Segmentations, and the TID 1500 report of `row`, in place of any earlier export.

    Segmentations that would come out the same are kept. `reader` is who has accepted the study, with that `conclusion`.
    """
    unwanted = set(folder.glob("*"))
    try:
        with quietly():
            for number, scan in enumerate(scans):
                sources, phases, made = _read_sources(scan), _phases(scan, row), []
                # Other masks get other UIDs, since an archive keeps the first copy of one.
                seed = [*sorted(data.SOPInstanceUID for data in sources.values()), scan.content, __version__]
                for frame in range(scan.length):
                    file = folder / f"{scan.stem}_seg_{frame + 1:02}.dcm"
                    data: Any = pydicom.dcmread(file, stop_before_pixels=True) if is_ours(file) else None
                    if not data or data.SOPInstanceUID != make_uid(seed, "mask", frame, phases):
                        _save(data := _segmentation(scan, sources, frame, phases, seed, number), file)
                    made.append(data)
                    unwanted.discard(file)
                if scan.stem == row["scan"]:
                    masks, file = {phase: made[frame] for phase, frame in phases.items()}, folder / "measurements.dcm"
                    _save(measurement_report(row, segments, masks, seed, reader, conclusion), file)
                    unwanted.discard(file)
    finally:
        discard(*unwanted)


def _save(data: Dataset, file: Path) -> None:
    with atomic(file) as partial:
        data.save_as(partial, enforce_file_format=True)


def _phases(scan: Outlined, row: Mapping[str, Any]) -> dict[str, int]:
    """The frames of "ed" and "es", from 0: the measured ones, else those with the largest and the smallest LV."""
    sizes = (scan.voxels == LV).sum((0, 1, 2))
    frames = {"ed": int(sizes.argmax()), "es": int(sizes.argmin())}
    if scan.stem == row["scan"] and len(sizes) > 1:
        frames |= {phase: int(row[f"{phase}_frame"]) - 1 for phase in frames if (row[f"{phase}_frame"] or 0) > 0}
    return frames


def _item(**values: Any) -> Dataset:
    item = Dataset()
    item.update(values)  # type: ignore[arg-type]
    return item


def _read_sources(scan: Outlined) -> dict[str, Dataset]:
    """The headers by path, with the gaps that anonymisers leave made valid."""
    sources: dict[str, Dataset] = {}
    for path in dict.fromkeys(image[0] for frames in scan.source["images"] for image in frames):
        try:
            with open_dicom(path) as file:
                data = sources[path] = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        except OSError as error:
            raise InputError(
                f"The DICOM export cannot read the scan's files ({error.strerror}). Put them back."
            ) from None
        for name in ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"):
            if not data.get(name):
                raise InputError(f"The scan has no {name} for an export to refer to. Leave out --dicom.")
        data.decode()
        data.SpecificCharacterSet = "ISO_IR 192"  # UTF-8 holds any scan's names, and our own text
        data.update(_item(**{name: data.get(name) for name in _REQUIRED}))
        for name, kind in (("PatientBirthDate", DA), ("StudyDate", DA), ("StudyTime", TM)):
            try:
                setattr(data, name, str(kind(data.get(name) or "") or ""))
            except ValueError:
                setattr(data, name, "")
        if data.PatientSex not in ("M", "F", "O"):
            data.PatientSex = None
    return sources


def _segmentation(
    scan: Outlined,
    sources: Mapping[str, Dataset],
    frame: int,
    phases: Mapping[str, int],
    seed: Sequence[str],
    number: int,
) -> hd.seg.Segmentation:
    """One frame's mask.

    highdicom takes one series of like images, and a stack may be a series a slice, or a part of a multi-frame file. So
    it is given plain stand-ins on the mask's grid, and the references are then turned to the true images.
    """
    images = [frames[frame] for frames in scan.source["images"]]
    first, affine = sources[images[0][0]], np.diag([-1, -1, 1, 1]) @ scan.image.affine
    shape, sizes, axes = scan.voxels.shape[:2], scan.image.spacing, affine[:3, :2].T / scan.image.spacing[:2, None]
    normal, references, stand_ins = np.cross(*axes), {}, []
    shared = {one.keyword: one.value for one in first if one.tag.group in _WHOSE and one.keyword} | {
        **{name: first.get(name) for name in ("StudyInstanceUID", "SeriesInstanceUID", "StudyID")},
        "SOPClassUID": MRImageStorage,
        "Modality": "MR",
        "FrameOfReferenceUID": first.get("FrameOfReferenceUID") or make_uid([first.StudyInstanceUID]),
        "Columns": shape[0],
        "Rows": shape[1],
        "PixelSpacing": _decimals(sizes[1::-1]),
        "ImageOrientationPatient": _decimals(axes),
    }
    for z, (path, index) in enumerate(images):
        true, origin = frames_in(Path(path))[index], (affine @ [0, 0, z, 1])[:3]
        origin = origin + normal * (normal @ (true.origin - origin))
        same = true.shape == shape and np.allclose([true.across, true.down], affine[:3, :2].T, atol=2e-3)
        same = same and np.linalg.norm(origin - true.origin) < sizes[0] / 2
        name = make_uid(seed, "slice", z)
        placed = {
            "SOPInstanceUID": name,
            "SliceThickness": format_number_as_ds(float(true.thickness or sizes[2])),
            "ImagePositionPatient": _decimals(true.origin if same else origin),
        }
        stand_ins.append(_item(**shared | placed))
        references[name] = _reference(sources[path]) | {"SpatialLocationsPreserved": "YES" if same else "NO"}
        if "NumberOfFrames" in sources[path]:
            references[name]["ReferencedFrameNumber"] = index + 1
    phase = next((name for name, chosen in phases.items() if chosen == frame), "")
    part = _PHASES.get(phase, "other frames") if scan.voxels.shape[3] > 1 else "one frame"
    made = hd.seg.Segmentation(
        stand_ins,
        np.ascontiguousarray(scan.voxels[..., frame].T),
        "BINARY",
        _descriptions(scan, seed),
        series_instance_uid=make_uid(seed, "masks", phase, phases),
        series_number=SERIES_NUMBER + 1 + 3 * number + [*_PHASES, ""].index(phase),
        sop_instance_uid=make_uid(seed, "mask", frame, phases),
        instance_number=frame + 1,
        manufacturer=NAME,
        manufacturer_model_name="cardiac_segmentation",
        software_versions=__version__,
        device_serial_number="0",
        content_label=f"FRAME_{frame + 1}",
        content_description=NOTICE,
        series_description=f"Heart, {scan.view or 'cine'}, {part}{', edited' * scan.edited} (research)",
    )
    for groups in made.PerFrameFunctionalGroupsSequence:
        derivation = groups.DerivationImageSequence = copy.deepcopy(groups.DerivationImageSequence)  # shared by planes
        for item in derivation[0].SourceImageSequence:
            item.update(references[item.ReferencedSOPInstanceUID])
    series = defaultdict(list)
    for path in dict.fromkeys(path for path, _ in images):
        series[sources[path].SeriesInstanceUID].append(_item(**_reference(sources[path])))
    made.SourceImageSequence = [copy.deepcopy(item) for items in series.values() for item in items]
    made.ReferencedSeriesSequence = [
        _item(SeriesInstanceUID=k, ReferencedInstanceSequence=v) for k, v in series.items()
    ]
    return made


def _decimals(values: Any) -> list[str]:
    return [format_number_as_ds(round(float(value), 8)) for value in np.ravel(values)]


def _reference(data: Dataset) -> dict[str, Any]:
    return {"ReferencedSOPClassUID": data.SOPClassUID, "ReferencedSOPInstanceUID": data.SOPInstanceUID}


def _descriptions(scan: Outlined, seed: Sequence[str]) -> list[hd.seg.SegmentDescription]:
    algorithm = hd.AlgorithmIdentificationSequence(NAME, codes.DCM.ArtificialIntelligence, __version__)
    return [
        hd.seg.SegmentDescription(
            label,
            WORDS[name],
            codes.SCT.AnatomicalStructure,
            SITES[name],
            "SEMIAUTOMATIC" if scan.edited else "AUTOMATIC",
            algorithm,
            tracking_uid=make_uid(seed, name),
            tracking_id=WORDS[name],
            display_color=hd.color.CIELabColor.from_string(COLOURS[name]),
        )
        for name, label in STRUCTURES.items()
        if label <= max(LV, scan.voxels.max())
    ]
