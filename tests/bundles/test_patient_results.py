"""What a lab does with a segmentation: reads the pages, corrects masks, and measures again."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK as sitk

from custom.__main__ import main
from custom.data import read_image, write_phantom
from custom.data.names import safe_name
from custom.files import read_csv, read_json, write_json
from custom.heart.measures import MAIN
from custom.label.segmenter import Segmenter
from custom.label.studies import Studies
from tests.commands import infer
from tests.data import dicoms

HOSTILE = "<b>a&b"


def voxels(path):
    return np.asarray(nib.load(path).dataobj)


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """One phantom twice: as NIfTI with a long-axis view, and as DICOM with a name that is markup."""
    folder = write_phantom(tmp_path_factory.mktemp("scans"), 1, views=["sax", "4ch"], frames=5)
    cine = read_image(folder / "phantom001" / "sax.nii.gz")
    grid = dicoms.grid("sax", cine.array.shape, cine.spacing[:2], 12)
    dicoms.save(folder / "study", dicoms.datasets(cine.array.astype(np.uint16), grid))
    person = {"ed_frame": 1, "es_frame": 3, "Gender": "F", "height": 180, "weight": 80}
    rows = [{"subject": "nifti", "sax": "phantom001/sax.nii.gz", "4ch": "phantom001/4ch.nii.gz"}]
    table = pd.DataFrame([row | person for row in [*rows, {"subject": HOSTILE, "sax": "study"}]])
    table.assign(patient="p", study_date=["30.11.2022", "04.03.2021"]).to_csv(folder / "subjects.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def segmented(starter, scans, tmp_path_factory):
    return infer(starter, scans, tmp_path_factory.mktemp("segmented") / "out", dicom=True)


@pytest.fixture
def out(segmented, tmp_path):
    return shutil.copytree(segmented, tmp_path / "out")


def correct(mask, scans):
    file = nib.load(mask)
    nib.save(nib.Nifti1Image(voxels(scans / "phantom001" / "sax_gt.nii.gz"), file.affine, file.header), mask)


def test_each_view_gets_its_mask(segmented):
    assert {file.name for file in (segmented / "nifti").glob("*_seg.nii.gz")} == {"sax_seg.nii.gz", "4ch_seg.nii.gz"}


def test_a_view_that_the_weights_do_not_know_fails(starter, scans, tmp_path):
    with pytest.raises(SystemExit, match="no 4ch masks"):
        infer(starter, scans / "phantom001" / "4ch.nii.gz", tmp_path, views="4ch", long_axes=False)


@pytest.mark.parametrize("axes", [4, 3])
def test_a_long_axis_cine_that_does_not_say_so_gets_no_mask(starter, tmp_path, axes):
    cine = voxels(write_phantom(tmp_path, 1, views=["2ch"], frames=10) / "phantom001" / "2ch.nii.gz")
    affine = dicoms.ras(dicoms.grid("2ch", cine.shape, (3, 3), 8))
    nib.save(nib.Nifti1Image(cine if axes == 4 else cine[:, :, 0], affine), tmp_path / "scan.nii.gz")
    with pytest.raises(SystemExit, match=r"no mask.*in its file's name"):
        infer(starter, tmp_path / "scan.nii.gz", tmp_path / "out")
    assert not list(tmp_path.glob("out/*/*"))


def test_dicom_input_gets_its_image_beside_the_mask(segmented, scans):
    (own,) = segmented.glob("b_a_b*")
    np.testing.assert_array_equal(voxels(own / "sax.nii.gz"), voxels(scans / "phantom001" / "sax.nii.gz"))
    np.testing.assert_array_equal(nib.load(own / "sax.nii.gz").affine, nib.load(own / "sax_seg.nii.gz").affine)
    assert len(list(own.glob("dicom/*.dcm"))) == 6 and not (segmented / "nifti" / "dicom").exists()


def test_corrected_masks_are_measured_marked_shown_and_exported(out, scans, faults_of):
    (own,) = out.glob("b_a_b*")
    untouched, before = (out / "nifti" / "heart.json").read_text(), pydicom.dcmread(own / "dicom" / "sax_seg_01.dcm")
    correct(own / "sax_seg.nii.gz", scans)
    edited = (own / "sax_seg.nii.gz").read_bytes()
    main(["measure", str(out)])

    table, truth = read_csv(out / "measurements.csv").set_index("subject"), pd.read_csv(scans / "truth.csv").iloc[0]
    assert table["edited"].to_dict() == {"nifti": False, HOSTILE: True}
    row = table.loc[HOSTILE]
    assert row[list(MAIN)].tolist() == pytest.approx(truth[list(MAIN)].tolist(), rel=0.05)
    volumes, segments = (read_csv(out / f"{name}.csv").set_index("subject") for name in ("volumes", "segments"))
    assert volumes.loc[HOSTILE, "lv"].iloc[2] == row["lv_esv_ml"]
    assert volumes.loc[HOSTILE, "time_ms"].tolist() == [0, 40, 80, 120, 160]
    assert segments.loc[HOSTILE, "ed_mm"].max() == pytest.approx(truth["max_wall_mm"], abs=1)

    page = (own / "report.html").read_text()
    assert "Edited by a user" in page and f"{row['lv_edv_ml']:.0f}</b>" in page and "51–70" in page
    assert HOSTILE not in page + (out / "report.html").read_text()
    assert (out / "nifti" / "heart.json").read_text() == untouched and (own / "sax_seg.nii.gz").read_bytes() == edited
    after = pydicom.dcmread(own / "dicom" / "sax_seg_01.dcm")
    assert after.SOPInstanceUID != before.SOPInstanceUID
    assert after.pixel_array.sum() == np.count_nonzero(voxels(own / "sax_seg.nii.gz")[..., 0])
    assert 'href="nifti/report.html"' in (out / "report.html").read_text()
    assert faults_of(own / "report.html") == []


def test_a_mask_saved_by_itk_counts_as_edited_only_if_its_voxels_differ(out):
    mask, before = out / "nifti" / "sax_seg.nii.gz", (out / "measurements.csv").read_text()
    sitk.WriteImage(sitk.ReadImage(mask), mask)
    main(["measure", str(out)])
    assert (out / "measurements.csv").read_text() == before
    sitk.WriteImage(sitk.GetImageFromArray(np.zeros((3, 3, 3), np.uint8)), out / "nifti" / "sax_seg.nrrd")
    with pytest.raises(SystemExit, match=r"sax_seg\.nrrd"):
        main(["measure", str(out)])


def test_segmenting_again_keeps_an_edited_mask_whatever_has_changed(starter, out, scans, tmp_path):
    mask, scans = out / "nifti" / "sax_seg.nii.gz", shutil.copytree(scans, tmp_path / "scans")
    correct(mask, scans)
    edited = mask.read_bytes()
    pd.read_csv(scans / "subjects.csv").head(1).assign(weight=45).to_csv(scans / "subjects.csv", index=False)
    row = read_csv(infer(starter, scans, out, dicom=True) / "measurements.csv").set_index("subject").loc["nifti"]
    assert row["edited"] and row["bsa_m2"] == 1.5 and mask.read_bytes() == edited

    scan = nib.load(scans / "phantom001" / "sax.nii.gz")
    nib.save(nib.Nifti1Image(np.asarray(scan.dataobj)[::-1], scan.affine), scans / "phantom001" / "sax.nii.gz")
    with pytest.raises(SystemExit, match="was edited"):
        infer(starter, scans, out, dicom=True)
    assert mask.read_bytes() == edited


def test_results_of_format_1_can_be_measured_again(tmp_path):
    for name in ("segmentation", "new_cines"):
        shutil.unpack_archive(Path(__file__).parents[1] / "format1" / f"{name}.tar.xz", tmp_path, filter="data")
    out = tmp_path / "segmentation" / "predicted"
    correct(out / "phantom001" / "sax_seg.nii.gz", tmp_path / "new_cines")
    main(["measure", str(out)])
    assert read_csv(out / "measurements.csv")["edited"].tolist() == [True, False]
    assert "Edited by a user" in (out / "phantom001" / "report.html").read_text()


def test_monai_label_gets_an_empty_draft_of_a_view_that_the_weights_do_not_know(starter, scans, tmp_path):
    config = (starter := shutil.copytree(starter, tmp_path / "sax_only")) / "configs" / "inference.json"
    write_json(config, read_json(config) | {"long_axes": False})
    study, _ = Studies(scans, tmp_path).find("nifti@4ch")
    mask, record = Segmenter("starter", starter, tmp_path).draft(study)
    assert mask.shape == study.image().array.shape and not mask.any() and "sax only" in record["warning"]


def test_a_page_compares_with_the_patient_s_last_study_as_long_as_that_is_there(out):
    table = read_csv(out / "measurements.csv").set_index("subject")
    assert table.loc["nifti", ["patient", "study_date", "sex"]].tolist() == ["p", "2022-11-30", "female"]
    page = (out / "nifti" / "report.html").read_text()
    assert "Change since 2021-03-04" in page and page.index("2021-03-04 ·") < page.index("2022-11-30 ·")
    assert HOSTILE not in page and "Change since" not in (out / safe_name(HOSTILE) / "report.html").read_text()
    shutil.rmtree(out / safe_name(HOSTILE))
    main(["measure", str(out)])
    assert "2021-03-04" not in (out / "nifti" / "report.html").read_text()
