"""Masks and measurements as DICOM, for the viewer that the scans came from. These files carry the patient's identity.

A Segmentation holds one plane at each position, so a cine gets one for each frame, together in one series.
"""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import MRImageStorage, generate_uid
from pydicom.valuerep import DA, TM, format_number_as_ds

from custom import __version__
from custom.data.dicom.attributes import open_dicom, quietly
from custom.data.dicom.pixels import frames_in
from custom.errors import InputError
from custom.files import atomic, discard
from custom.heart.measures import MEASURES
from custom.heart.structures import STRUCTURES
from custom.results.outlined import Outlined, fingerprint

_NAME = "clinical-bundles"
_NOTICE = "Research software, not a medical device."
_SERIES_NUMBER = 9000
_SCT, _DCM = codes.SCT, codes.DCM
# By label: the name, the code, and the report's colour in DICOM's CIELab.
_STRUCTURES = {
    1: ("RV cavity", _SCT.RightVentricle, (70, -14, -32)),
    2: ("LV myocardium", _SCT.LeftVentricleMyocardium, (66, -52, 15)),
    3: ("LV cavity", _SCT.LeftVentricle, (67, 45, 65)),
}
_UCUM = {"/min": "{H.B.}/min", "cm²": "cm2"}  # the units that UCUM spells otherwise
_CYCLE_POINT = Code("272518008", "SCT", "Cardiac Cycle Point")
_WHOSE = (0x8, 0x10, 0x12, 0x32)  # the groups of tags that describe the patient and the study
_REQUIRED = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID")


def export_dicom(
    folder: Path, scans: Sequence[Outlined], row: Mapping[str, Any], segments: Sequence[Mapping[str, Any]]
) -> None:
    """Write each scan's Segmentations, and the TID 1500 report of `row`, in place of any earlier export."""
    discard(folder)
    with quietly():
        for number, scan in enumerate(scans):
            sources = _read_sources(scan)
            # Other masks get other UIDs, since an archive keeps the first copy of one.
            seed = [*sorted(data.SOPInstanceUID for data in sources.values()), fingerprint(scan.voxels), __version__]
            made = [_segmentation(scan, sources, frame, seed, number) for frame in range(scan.voxels.shape[3])]
            files: dict[str, Dataset] = {f"{scan.stem}_seg_{n:02}.dcm": one for n, one in enumerate(made, start=1)}
            if scan.stem == row["scan"]:
                files["measurements.dcm"] = _report(row, segments, made, list(sources.values()), seed)
            for name, data in files.items():
                with atomic(folder / name) as partial:
                    data.save_as(partial, enforce_file_format=True)


def _uid(seed: Sequence[str], *parts: object) -> str:
    return generate_uid(entropy_srcs=[*seed, repr(parts)])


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
    scan: Outlined, sources: Mapping[str, Dataset], frame: int, seed: Sequence[str], number: int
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
        "FrameOfReferenceUID": first.get("FrameOfReferenceUID") or _uid([first.StudyInstanceUID]),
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
        name = _uid(seed, "slice", z)
        placed = {
            "SOPInstanceUID": name,
            "SliceThickness": format_number_as_ds(float(true.thickness or sizes[2])),
            "ImagePositionPatient": _decimals(true.origin if same else origin),
        }
        stand_ins.append(_item(**shared | placed))
        references[name] = _reference(sources[path]) | {"SpatialLocationsPreserved": "YES" if same else "NO"}
        if "NumberOfFrames" in sources[path]:
            references[name]["ReferencedFrameNumber"] = index + 1
    made = hd.seg.Segmentation(
        stand_ins,
        np.ascontiguousarray(scan.voxels[..., frame].T),
        "BINARY",
        _descriptions(scan.edited, seed),
        series_instance_uid=_uid(seed, "masks"),
        series_number=_SERIES_NUMBER + 1 + number,
        sop_instance_uid=_uid(seed, "mask", frame),
        instance_number=frame + 1,
        manufacturer=_NAME,
        manufacturer_model_name="cardiac_segmentation",
        software_versions=__version__,
        device_serial_number="0",
        content_label=f"FRAME_{frame + 1}",
        content_description=_NOTICE,
        series_description=f"Ventricles, {scan.view or 'cine'}{', edited' * scan.edited} (research)",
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


def _descriptions(edited: bool, seed: Sequence[str]) -> list[hd.seg.SegmentDescription]:
    algorithm = hd.AlgorithmIdentificationSequence(_NAME, _DCM.ArtificialIntelligence, __version__)
    return [
        hd.seg.SegmentDescription(
            label,
            name,
            _SCT.AnatomicalStructure,
            code,
            "SEMIAUTOMATIC" if edited else "AUTOMATIC",
            algorithm,
            tracking_uid=_uid(seed, name),
            tracking_id=name,
            display_color=hd.color.CIELabColor(*colour),
        )
        for label, (name, code, colour) in _STRUCTURES.items()
    ]


def _report(
    row: Mapping[str, Any],
    segments: Sequence[Mapping[str, Any]],
    masks: Sequence[Dataset],
    sources: Sequence[Dataset],
    seed: Sequence[str],
) -> hd.sr.Comprehensive3DSR:
    """A group for each structure at end-diastole, one for each cavity at end-systole, and any reasons for blanks."""
    groups = []
    for label, (name, code, _) in _STRUCTURES.items():
        for phase, point in (("ed", _SCT.EndDiastole), ("es", _SCT.EndSystole)):
            values: list[Any] = [
                (row[column], attrgetter(measure.code)(codes), measure.unit, None)
                for column, measure in MEASURES.items()
                if measure.code and STRUCTURES[measure.structure] == label and ("_esv_" in column) == (phase == "es")
            ]
            for segment in segments if label == 2 else ():
                site = getattr(_SCT, f"LeftVentricle{segment['name'].title().replace(' ', '')}Segment")
                values.append((segment[f"{phase}_mm"], _DCM.WallThickness, "mm", [hd.sr.FindingSite(site)]))
            found = [
                hd.sr.Measurement(
                    concept, round(value, 2), Code(_UCUM.get(unit, unit), "UCUM", unit), finding_sites=sites
                )
                for value, concept, unit, sites in values
                if not np.isnan(value)
            ]
            if not found:
                continue
            mask = masks[row[f"{phase}_frame"] - 1 if len(masks) > 1 else 0]
            groups.append(
                hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
                    hd.sr.TrackingIdentifier(_uid(seed, name), name),
                    referenced_segment=_segment_in(mask, label),
                    finding_sites=[hd.sr.FindingSite(code)],
                    measurements=found,
                    qualitative_evaluations=[hd.sr.QualitativeEvaluation(_CYCLE_POINT, point)],
                )
            )
    remarks = hd.sr.MeasurementsAndQualitativeEvaluations(hd.sr.TrackingIdentifier(_uid(seed, "notes"), "Notes"))
    text = f"{_NOTICE} Strain is from contours. {'The masks were edited. ' * row['edited']}{row['notes']}".strip()
    remarks[0].ContentSequence.append(hd.sr.TextContentItem(_DCM.Comment, text, "CONTAINS"))
    device = hd.sr.DeviceObserverIdentifyingAttributes(_uid([_NAME]), _NAME)
    context = hd.sr.ObservationContext(observer_device_context=hd.sr.ObserverContext(_DCM.Device, device))
    content = hd.sr.MeasurementReport(context, _SCT.CardiacMRI, [*groups, remarks])
    return hd.sr.Comprehensive3DSR(
        [*sources, *masks],
        content[0],
        series_instance_uid=_uid(seed, "report", row),
        series_number=_SERIES_NUMBER,
        sop_instance_uid=_uid(seed, "values", row),
        instance_number=1,
        manufacturer=_NAME,
        is_complete=True,
        series_description="Ventricular function (research)",
    )


def _segment_in(mask: Dataset, label: int) -> hd.sr.ReferencedSegment:
    """Strict readers refuse a report that names an image by an invalid UID, so such images go by their series."""
    images, segment = mask.SourceImageSequence, (mask.SOPClassUID, mask.SOPInstanceUID, label)
    if all(item.ReferencedSOPInstanceUID.is_valid for item in images):
        named = [hd.sr.SourceImageForSegmentation(i.ReferencedSOPClassUID, i.ReferencedSOPInstanceUID) for i in images]
        return hd.sr.ReferencedSegment(*segment, source_images=named)
    series = hd.sr.SourceSeriesForSegmentation(mask.ReferencedSeriesSequence[0].SeriesInstanceUID)
    return hd.sr.ReferencedSegment(*segment, source_series=series)
