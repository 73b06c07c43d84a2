"""A study's measurements as a DICOM Structured Report, of template TID 1500.

3D Slicer makes a table of it whose headings come from the first group of measurements alone. So there is one group, and
each measurement has a name that tells it from all others, its own finding site, and the segment that it came from.
"""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from custom.heart.measures import MEASURES
from custom.heart.structures import STRUCTURES

NAME = "clinical-bundles"
NOTICE = "Research software, not a medical device."
SERIES_NUMBER = 9000
_SCT, _DCM = codes.SCT, codes.DCM
SITES = {
    "rv": _SCT.RightVentricle,
    "myocardium": _SCT.LeftVentricleMyocardium,
    "lv": _SCT.LeftVentricle,
    "la": _SCT.LeftAtrium,
    "ra": _SCT.RightAtrium,
}
_UCUM = {"/min": "{H.B.}/min", "cm²": "cm2"}  # the units that UCUM spells otherwise


def make_uid(seed: Sequence[str], *parts: object) -> str:
    """A UID that follows from the content, so that a repeated export adds nothing to an archive."""
    return generate_uid(entropy_srcs=[*seed, repr(parts)])


def measurement_report(
    row: Mapping[str, Any],
    segments: Sequence[Mapping[str, Any]],
    masks: Mapping[str, Dataset],
    seed: Sequence[str],
    reader: str | None = None,
    conclusion: str | None = None,
) -> hd.sr.ComprehensiveSR:
    """`masks` are the Segmentations of the phases "ed" and "es". The report is verified if a `reader` has signed it."""
    found = []
    for column, measure in MEASURES.items():
        if measure.code:
            mask = None if measure.of_long_axes else masks["es" if "_esv_" in column else "ed"]
            concept, site = _named(attrgetter(measure.code)(codes), measure.title), SITES[measure.structure]
            found.append(_measurement(concept, row[column], measure.unit, site, mask, STRUCTURES[measure.structure]))
    for phase, mask in masks.items():
        for segment in segments:
            site = getattr(_SCT, f"LeftVentricle{segment['name'].title().replace(' ', '')}Segment")
            concept = _named(_DCM.WallThickness, f"Wall thickness, {segment['name']}, {phase.upper()}")
            found.append(_measurement(concept, segment[f"{phase}_mm"], "mm", site, mask, STRUCTURES["myocardium"]))
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(make_uid(seed, "heart"), "Heart"),
        finding_sites=[hd.sr.FindingSite(_SCT.Heart)],
        measurements=[one for one in found if one],
    )
    remarks = f"{NOTICE} Strain is from contours. {'The masks were edited. ' * row['edited']}{row['notes']}".strip()
    for concept, text in ((_DCM.Comment, remarks), (_DCM.Conclusion, conclusion)):
        if text:
            group[0].ContentSequence.append(hd.sr.TextContentItem(concept, text, "CONTAINS"))
    device = hd.sr.DeviceObserverIdentifyingAttributes(make_uid([NAME]), NAME)
    context = hd.sr.ObservationContext(observer_device_context=hd.sr.ObserverContext(_DCM.Device, device))
    return hd.sr.ComprehensiveSR(
        list({mask.SOPInstanceUID: mask for mask in masks.values()}.values()),
        hd.sr.MeasurementReport(context, _SCT.CardiacMRI, [group])[0],
        series_instance_uid=make_uid(seed, "report", row, reader, conclusion),
        series_number=SERIES_NUMBER,
        sop_instance_uid=make_uid(seed, "values", row, reader, conclusion),
        instance_number=1,
        manufacturer=NAME,
        is_complete=True,
        is_verified=bool(reader),
        verifying_observer_name=reader and _person_name(reader),
        verifying_organization="Not stated" if reader else None,
        series_description="Cardiac function (research)",
        specific_character_set="ISO_IR 192",
    )


def _named(concept: Code, meaning: str) -> Code:
    return Code(concept.value, concept.scheme_designator, meaning)


def _measurement(
    concept: Code, value: float, unit: str, site: Code, mask: Dataset | None, label: int
) -> hd.sr.Measurement | None:
    if np.isnan(value):
        return None
    sources = None
    if mask is not None:
        sources = [hd.sr.SourceImageForMeasurement(mask.SOPClassUID, mask.SOPInstanceUID)]
        sources[0].ReferencedSOPSequence[0].ReferencedSegmentNumber = label
    return hd.sr.Measurement(
        concept,
        round(value, 2),
        Code(_UCUM.get(unit, unit), "UCUM", unit),
        finding_sites=[hd.sr.FindingSite(site)],
        referenced_images=sources,
    )


def _person_name(name: str) -> str:
    """Without the characters that separate the parts of a DICOM name, and within its 64."""
    return name.translate(str.maketrans("\\=^", "   ")).strip()[:63] + "^"
