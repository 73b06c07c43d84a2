import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest

from custom.data import read_cohort, read_image
from custom.heart.measures import MEASURES
from custom.results.dicom import export_dicom
from custom.results.outlined import Outlined, dicom_source
from tests.data import dicoms

DCMQI = Path(sys.executable).with_name("tid1500reader")
SHAPE = (7, 5, 3, 4)
ROW = dict.fromkeys(MEASURES, np.nan) | {"lv_edv_ml": 150.0, "lv_esv_ml": 60.0, "lv_ef": 60.0, "lv_mass_g": 99.0}
ROW |= {"ed_frame": 1, "es_frame": 3, "scan": "sax", "edited": False, "notes": "The RV was not found."}
SEGMENTS = [{"name": "mid inferoseptal", "ed_mm": 8.5, "es_mm": np.nan}]


def exported(folder, form, signed=(), **tags):
    """The sources' pixels are a random mask, so each exported plane can be checked against the image that it names."""
    voxels = (dicoms.cine(SHAPE) % 4).astype(np.uint8)
    files = dicoms.datasets(
        voxels.astype(np.uint16), dicoms.grid("sax", SHAPE), form, **{"PatientName": "Doe^Jane"} | tags
    )
    paths = dicoms.save(folder / "study", files)
    source = str(paths[0]) if form == "enhanced" else read_cohort(folder / "study")[0]["scans"][0]["source"]
    image = read_image(source)
    scan = Outlined("sax", "sax", None, image, image.array.astype(np.uint8), source=dicom_source(source))
    export_dicom(folder / "dicom", [scan], ROW, SEGMENTS, *signed)
    return {data.SOPInstanceUID: data for data in files}, sorted((folder / "dicom").iterdir())


@pytest.mark.parametrize("form", ["series", "slices", "classic", "enhanced"])
def test_the_masks_read_back_voxel_for_voxel_on_the_images_that_they_name(tmp_path, form):
    sources, (_, *files) = exported(tmp_path, form)
    masks = {uid: np.zeros_like(data.pixel_array).reshape(-1, 5, 7) for uid, data in sources.items()}
    for data in map(pydicom.dcmread, files):
        assert data.PatientName == "Doe^Jane" and data.StudyInstanceUID == next(iter(sources.values())).StudyInstanceUID
        for series in data.ReferencedSeriesSequence:
            named = {
                sources[item.ReferencedSOPInstanceUID].SeriesInstanceUID for item in series.ReferencedInstanceSequence
            }
            assert named == {series.SeriesInstanceUID}
        for plane, groups in zip(data.pixel_array, data.PerFrameFunctionalGroupsSequence, strict=True):
            (image,) = groups.DerivationImageSequence[0].SourceImageSequence
            uid, label = image.ReferencedSOPInstanceUID, groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
            masks[uid][image.get("ReferencedFrameNumber", 1) - 1] += plane * label
            place = groups.PlanePositionSequence[0].ImagePositionPatient
            assert place == pytest.approx(sources[uid].get("ImagePositionPatient", place))
    for uid, mask in masks.items():
        np.testing.assert_array_equal(mask.squeeze(), sources[uid].pixel_array)


@pytest.mark.parametrize(
    ("characters", "name"),
    [(["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎"), ("", "Doe"), ("ISO_IR 100", "Müller"), ("ISO_IR 144", "Иван")],
)
def test_a_name_survives_in_any_character_set(tmp_path, characters, name):
    _, files = exported(tmp_path, "series", SpecificCharacterSet=characters, PatientName=name)
    assert {str(pydicom.dcmread(file).PatientName) for file in files} == {name}


@pytest.mark.skipif(not (shutil.which("dciodvfy") and shutil.which("dsrdump")), reason="needs dicom3tools and dcmtk")
@pytest.mark.parametrize("form", ["slices", "enhanced"])
def test_independent_readers_accept_the_export_of_an_anonymised_study(tmp_path, form):
    with pytest.warns(UserWarning, match="Invalid value"):
        _, (report, first, _, third, _) = exported(tmp_path, form, StudyDate="20120000", PatientSex="unknown")
    for file in (report, first):
        checked = subprocess.run(["dciodvfy", file], capture_output=True, text=True)
        assert not re.findall("^Error.*", checked.stderr, re.M)
    text = subprocess.run(["dsrdump", "+Pu", "+Pl", "+Pt", report], capture_output=True, text=True, check=True).stdout
    assert "TID 1500" in text and "The RV was not found." in text and "RV ejection" not in text
    numbers = [float(number) for number in re.findall(r'NUM:.*?="([\d.]+)"', text)]
    assert numbers == [150, 60, 60, 99, 8.5]
    assert pydicom.dcmread(third).SOPInstanceUID in text.split("end-systolic volume")[1].split("NUM:")[0]


def test_each_phase_is_a_series_and_the_report_names_only_those(tmp_path):
    report, *masks = map(pydicom.dcmread, exported(tmp_path, "series", signed=("Zoë Berg", "Dilated LV."))[1])
    ed, other, es, last = (mask.SeriesInstanceUID for mask in masks)
    assert len({ed, es, other}) == 3 and last == other and "end-systole" in masks[2].SeriesDescription
    (study,) = report.CurrentRequestedProcedureEvidenceSequence
    assert sorted(series.SeriesInstanceUID for series in study.ReferencedSeriesSequence) == sorted([ed, es])
    assert report.VerificationFlag == "VERIFIED" and "Dilated LV." in str(report)
    assert report.VerifyingObserverSequence[0].VerifyingObserverName.family_name == "Zoë Berg"


@pytest.mark.skipif(not DCMQI.is_file(), reason="needs dcmqi from pip")
def test_dcmqi_reads_each_value_under_its_own_name(tmp_path):
    _, (report, *_) = exported(tmp_path, "series")
    subprocess.run([DCMQI, "--inputDICOM", report, "--outputMetadata", tmp_path / "read.json"], check=True)
    (group,) = json.loads((tmp_path / "read.json").read_text())["Measurements"]
    read = {item["quantity"]["CodeMeaning"]: float(item["value"]) for item in group["measurementItems"]}
    assert read == {
        "LV end-diastolic volume": 150,
        "LV end-systolic volume": 60,
        "LV ejection fraction": 60,
        "LV mass": 99,
        "Wall thickness, mid inferoseptal, ED": 8.5,
    }
    assert [item["quantity"]["CodeValue"] for item in group["measurementItems"][:2]] == ["8821-1", "8823-7"]
    assert pydicom.dcmread(report).VerificationFlag == "UNVERIFIED"
