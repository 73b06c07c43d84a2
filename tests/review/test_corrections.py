"""Corrections from a viewer and from the page, on their way to the result files."""

import nibabel as nib
import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK as sitk
from pydantic import TypeAdapter

from custom.data import read_cohort
from custom.data.masks import read_masks
from custom.data.names import safe_name
from custom.data.outlines import read_scan
from custom.errors import InputError
from custom.files import plain, read_csv, write_csv
from custom.results.archive import Archive
from custom.results.diagnoses import OUTDATED
from custom.results.segmentation import SegmentationResults
from custom.review.requests import Action
from custom.review.showing import state
from custom.review.study import OpenStudy, Outdated
from custom.runs.folder import hold
from custom.studies.measuring import measure_subject
from tests.reviewing import ED, ES, MARKUP, drafts_of, millilitres, row_of, voxels

ED_FILE, BASE_OUT = "frames/sax_ED_frame01_mask.nii.gz", {"do": "slice", "stem": "sax", "frame": ED, "side": "lv"}
BASE_OUT |= {"slice": 0, "inside": False}
ACCEPT = {"do": "sign", "state": "accepted", "reader": "A. Reader"}


def act(out, *actions, subject="plain"):
    study = OpenStudy(out / safe_name(subject))
    for action in actions:
        study.act(TypeAdapter(Action).validate_python(action | {"subject": subject, "version": study.version}))
    return measured(out, subject)


def measured(out, subject="plain"):
    measure_subject(out, subject)
    return row_of(out, subject)


def clear(source, index, target=None):
    """As a viewer does: read the mask, empty a slice of its first frame, and save it."""
    image = sitk.ReadImage(source)
    array = sitk.GetArrayFromImage(image)
    (array[0] if array.ndim == 4 else array)[index] = 0
    edited = sitk.GetImageFromArray(array, isVector=False)
    edited.CopyInformation(image)
    sitk.WriteImage(edited, target or source)


def edv_without(results, *slices):
    file = results / "plain" / "sax_seg.nii.gz"
    return pytest.approx(millilitres(np.delete(voxels(file)[..., ED], slices, axis=2), file), abs=0.01)


def test_both_phases_are_written_as_3d_files_on_the_scans_grid(results):
    folder = results / "plain"
    for name, frame in (("ED_frame01", ED), ("ES_frame05", ES)):
        for whole, single in (("sax", ""), ("sax_seg", "_mask")):
            file = folder / "frames" / f"sax_{name}{single}.nii.gz"
            np.testing.assert_array_equal(voxels(file), voxels(folder / f"{whole}.nii.gz")[..., frame])
            np.testing.assert_allclose(nib.load(file).affine, nib.load(folder / "sax.nii.gz").affine)
            assert sitk.ReadImage(file).GetDimension() == 3


@pytest.mark.parametrize(
    "saved_as", [ED_FILE, "frames/sax_ED_frame01_mask.nii.gz.seg.nrrd", "sax_frame1_seg.mha", "sax_seg.nii.gz"]
)
def test_one_corrected_frame_is_enough_and_deleting_it_brings_the_models_back(out, results, saved_as):
    clear(out / "plain" / ED_FILE, 0, out / "plain" / saved_as)
    theirs, row = (out / "plain" / saved_as).read_bytes(), measured(out)
    assert (row["ed_frame"], row["es_frame"], row["corrected_frames"]) == (1, 5, "1") and row["edited"]
    assert row["lv_edv_ml"] == edv_without(results, 0) and (out / "plain" / saved_as).read_bytes() == theirs
    curve = read_csv(out / "volumes.csv").query("subject == 'plain' and scan == 'sax'")
    assert curve["lv"].max() == row["lv_edv_ml"] and curve["outline"].tolist()[:2] == ["reader", "scaled"]

    (out / "plain" / saved_as).unlink()
    pd.testing.assert_series_equal(measured(out), row_of(results, "plain"), check_dtype=False)
    np.testing.assert_array_equal(*(voxels(root / "plain" / "sax_seg.nii.gz") for root in (out, results)))


def test_a_frame_that_cannot_be_told_or_does_not_exist_is_refused(out):
    clear(out / "plain" / ED_FILE, slice(None), out / "plain" / "sax_seg.nrrd")
    with pytest.raises(InputError, match="which one cannot be told"):
        measured(out)
    (out / "plain" / "sax_seg.nrrd").rename(out / "plain" / "sax_frame11_mask.nrrd")
    with pytest.raises(InputError, match="names frame 11, but the cine has 10"):
        measured(out)


def test_the_last_correction_of_a_frame_counts_wherever_it_was_made(out, results):
    folder = out / "plain"
    assert act(out, BASE_OUT)["lv_edv_ml"] == edv_without(results, 0)
    clear(folder / "sax_seg.nii.gz", 1)
    assert measured(out)["lv_edv_ml"] == edv_without(results, 0, 1)
    clear(folder / ED_FILE, 6)
    assert measured(out)["lv_edv_ml"] == edv_without(results, 0, 1, 6)
    assert act(out, BASE_OUT | {"slice": 1, "inside": True})["lv_edv_ml"] == edv_without(results, 0, 6)
    assert act(out, {"do": "undo"})["lv_edv_ml"] == edv_without(results, 0, 1, 6)
    np.testing.assert_array_equal(voxels(folder / "model/sax_mask.nii.gz"), voxels(results / "plain/sax_seg.nii.gz"))


def test_two_new_corrections_of_one_frame_are_refused(out):
    clear(out / "plain" / ED_FILE, 0, out / "plain" / "sax_frame01_mask.nrrd")
    clear(out / "plain" / ED_FILE, 1)
    with pytest.raises(InputError, match="different corrections of frame 1"):
        measured(out)


@pytest.mark.parametrize("change", ["step", "conclusion", "file"])
def test_any_later_change_takes_the_acceptance_back(out, change):
    row = act(out, {"do": "write", "conclusion": "=Normal"}, ACCEPT)
    assert (row["review"], row["reader"], row["conclusion"]) == ("accepted", "A. Reader", "=Normal")
    if change == "file":
        clear(out / "plain" / ED_FILE, 0)
    steps = {"step": [BASE_OUT, {"do": "undo"}], "conclusion": [{"do": "write", "conclusion": "Other"}], "file": []}
    assert act(out, *steps[change])["review"] == "open" and not (out / "plain" / "accepted").exists()


def test_a_rejected_study_has_no_values_and_its_export_is_not_verified(out):
    row = act(out, ACCEPT | {"state": "rejected"}, subject=MARKUP)
    assert row["review"] == "rejected" and "rejected" in row["flags"] and np.isnan(row["lv_ef"])
    assert pydicom.dcmread(out / safe_name(MARKUP) / "dicom" / "measurements.dcm").VerificationFlag == "UNVERIFIED"


def test_the_export_follows_the_table_and_keeps_the_masks_that_are_unchanged(out):
    folder, study = out / safe_name(MARKUP) / "dicom", OpenStudy(out / safe_name(MARKUP))
    before, name = (folder / "sax_seg_01.dcm").stat().st_ino, "O'Neil\\B^C=D"
    study.act(TypeAdapter(Action).validate_python(ACCEPT | {"reader": name, "subject": "", "version": study.version}))
    measure_subject(out, MARKUP, export=False)
    assert row_of(out, MARKUP)["reader"] == name and not (folder / "measurements.dcm").exists()
    measure_subject(out, MARKUP)
    assert pydicom.dcmread(folder / "measurements.dcm").VerificationFlag == "VERIFIED"
    assert (folder / "sax_seg_01.dcm").stat().st_ino == before


def test_a_study_shows_the_same_from_its_record_as_when_it_is_measured(out):
    act(out, BASE_OUT, ACCEPT)
    study = OpenStudy(out / "plain")
    recorded, _, measured_now = plain(state(study)), study.found, plain(state(study))
    assert recorded.pop("curves")["lv"] == pytest.approx(measured_now.pop("curves")["lv"]) and recorded == measured_now


def test_a_step_on_a_study_that_has_changed_is_refused(out):
    study = OpenStudy(out / "plain")
    action = TypeAdapter(Action).validate_python(BASE_OUT | {"subject": "plain", "version": study.version})
    study.act(action)
    with pytest.raises(Outdated):
        study.act(action)
    assert study.is_fresh()
    clear(out / "plain" / ED_FILE, 1)
    assert not study.is_fresh()


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        ({"do": "phase", "phase": "ES", "frame": ED}, "This frame is ED"),
        ({"do": "phase", "phase": "ES", "frame": 10}, "no frame 11"),
        (BASE_OUT | {"slice": 8}, "no slice 9"),
        (BASE_OUT | {"stem": "../sax"}, "no frame 1 of a scan"),
        ({"do": "confirm", "flag": "wrong_size", "confirmed": True}, "no check that a reader can overrule"),
        ({"do": "body", "height": 1.8}, "in cm"),
        ({"do": "body", "height": 70, "weight": 180}, "Nobody weighs"),
        (ACCEPT | {"reader": " "}, "your name"),
        ({"do": "undo"}, "nothing to undo"),
    ],
)
def test_a_wrong_step_is_refused_and_saves_nothing(out, action, reason):
    with pytest.raises(InputError, match=reason):
        act(out, action)
    assert not (out / "plain" / "review.json").exists()


def segment_again(out, results, name="plain", scale=1):
    """As `segment` does for a subject that is new or changed."""
    subject = read_cohort(results.parent / "scans" / "subjects.csv")[0] | {"subject": name}
    drafts = drafts_of(subject, results.parent / "scans", scale)
    with hold(out):
        Archive(out).withdraw("plain")
        write_csv(out / "cohort.csv", pd.DataFrame({"subject": [name]}))
        SegmentationResults().save([SegmentationResults().write(subject, drafts, out)], out)
    return row_of(out, name)


def test_a_review_outlasts_a_new_run_and_a_new_name_but_is_not_put_on_another_scan(out, results):
    before = act(out, BASE_OUT, {"do": "body", "height": 180, "weight": 80, "sex": "female"}, ACCEPT)
    assert (before["bsa_m2"], before["sex"]) == (2, "female")
    with pytest.raises(InputError, match="not for this scan as it now is"):
        segment_again(out, results, scale=2)
    pd.testing.assert_series_equal(segment_again(out, results), before, check_dtype=False)
    assert segment_again(out, results, "renamed")[["review", "lv_edv_ml"]].tolist() == ["accepted", before["lv_edv_ml"]]


def test_only_the_signed_frames_of_accepted_studies_are_training_data(out):
    with pytest.raises(InputError, match="no accepted study"):
        read_cohort(out)
    act(out, BASE_OUT, ACCEPT)
    act(out, ACCEPT | {"state": "rejected"}, subject="holed")
    (subject,) = cohort = read_cohort(out)
    (scan,) = subject["scans"]
    outlines = read_masks(scan, read_scan(scan))
    assert list(outlines) == [ED, ES] and outlines[ED][:, :, 0].max() < 2 < outlines[ED][:, :, 1].max()
    assert len(cohort.left_out["no reader has accepted it"]) == 2


def test_a_diagnosis_is_withheld_after_a_correction_but_not_after_a_signature(out):
    with hold(out):
        answers = {"subject": ["plain", "holed"], "prediction": "DCM", "p_DCM": 0.9, "warning": None}
        write_csv(out / "predictions.csv", pd.DataFrame(answers))
    act(out, ACCEPT, subject="holed")
    act(out, BASE_OUT)
    plain, holed = read_csv(out / "predictions.csv").to_dict("records")
    assert pd.isna([plain["prediction"], plain["p_DCM"]]).all() and plain["warning"] == OUTDATED
    assert (holed["prediction"], holed["p_DCM"]) == ("DCM", 0.9)
