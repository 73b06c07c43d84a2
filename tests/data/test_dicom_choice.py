"""The right images out of a study that holds others too, and that an anonymiser has been through."""

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.uid import generate_uid

from custom.data import read_cohort, read_image, write_like
from custom.data.dicom.kinds import _described
from custom.data.outlines import read_scan
from custom.errors import InputError
from tests.data.dicoms import cine, datasets, grid, item, ras, save, view_files

CINE, OTHER = cine(), cine(seed=1)
GRID = grid("sax", CINE.shape)
MIDDLE = grid("sax", (6, 5, 1))


def load(folder):
    (subject,) = read_cohort(folder)
    return subject, read_image(subject["scans"][0]["source"])


def assert_cine(folder, expected=CINE):
    subject, image = load(folder)
    np.testing.assert_array_equal(image.array, expected)
    return " ".join(subject.get("notes", []))


@pytest.mark.parametrize(
    ("form", "words"),
    [("series", ["ORIGINAL", "SECONDARY"]), ("slices", ["DERIVED", "PRIMARY"]), ("enhanced", ["DERIVED", "SECONDARY"])],
)
def test_originals_come_before_later_derived_copies(tmp_path, form, words):
    shifted = grid("sax", CINE.shape, aside=5 * (form == "enhanced"))
    save(tmp_path / "a", datasets(OTHER, shifted, form, 50, ImageType=words) + view_files("4ch", 60, ImageType=words))
    assert "derived images" in " ".join(read_cohort(tmp_path)[0]["notes"])
    save(tmp_path / "b", datasets(CINE, GRID, form, ImageType=["ORIGINAL", "PRIMARY"]) + view_files("4ch", 9))
    assert not assert_cine(tmp_path)
    assert [row["number"] for row in load(tmp_path)[0]["series"] if row["view"] == "4ch"] == [9]


@pytest.mark.parametrize(("other", "number"), [("R", 1), ("I", 2), ("P", 1), ("T1 MAP", 1), ("GE", 1), ("echo", 1)])
def test_magnitudes_are_picked_out(tmp_path, other, number):
    others = datasets(OTHER, GRID, number=number, ImageType=["ORIGINAL", "PRIMARY", other])
    own = datasets(CINE, GRID, ImageType=["ORIGINAL", "PRIMARY", "M"], EchoTime=1.5)
    for data, magnitude in zip(others, own, strict=True):
        magnitude.InstanceNumber += 100
        data.EchoTime = 3 if other == "echo" else 1.5
        if other == "GE":
            data.private_block(0x43, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", 2)
    save(tmp_path, own + others)
    assert not assert_cine(tmp_path)


def test_magnitudes_of_an_enhanced_file_but_not_of_a_flow_measurement(tmp_path):
    (data,) = datasets(np.concatenate([OTHER, CINE], axis=3), GRID, "enhanced", ImageType=["ORIGINAL", "PRIMARY"])
    for frame in data.PerFrameFunctionalGroupsSequence:
        late, timing = (
            frame.CardiacSynchronizationSequence[0].NominalCardiacTriggerDelayTime >= 320,
            frame.CardiacSynchronizationSequence[0],
        )
        timing.NominalCardiacTriggerDelayTime %= 320
        frame.MRImageFrameTypeSequence = [item(ComplexImageComponent="MAGNITUDE" if late else "PHASE")]
    flow = [datasets(OTHER, GRID, number=2, ImageType=["ORIGINAL", "PRIMARY", w]) for w in ("M_FFE", "VELOCITY MAP")]
    paths = save(tmp_path, [data, *flow[0], *flow[1]])
    assert_cine(tmp_path)
    np.testing.assert_array_equal(read_image(str(paths[0])).array, CINE)


@pytest.mark.parametrize(
    ("group", "tags"),
    [
        ("MRModifier", {"InversionRecovery": "YES"}),
        ("MRModifier", {"T2Preparation": "YES"}),
        ("MRImagingModifier", {"Tagging": "GRID"}),
        ("MRImageFrameType", {"AcquisitionContrast": "TAGGING"}),
        ("MRImageFrameType", {"FrameType": ["ORIGINAL", "PRIMARY", "PERFUSION", "NONE"]}),
        (None, {"InversionTime": 200}),
        (None, {"ScanOptions": ["CG", "TAG"]}),
        (None, {"ImageType": ["ORIGINAL", "PRIMARY", "T1 MAP"]}),
        (None, {"SeriesDescription": "TI-Scout"}),
        (None, {"ProtocolName": "cine_tagging"}),
        (None, {"SequenceName": "*fl2d1_9"}),
        (None, {"FlipAngle": 10}),
    ],
    ids=str,
)
def test_another_contrast_takes_no_slice_of_a_cine(tmp_path, group, tags):
    files = datasets(OTHER[:, :, :1], MIDDLE, "enhanced" if group else "series", 2, **({} if group else tags))
    if group:
        setattr(files[0].SharedFunctionalGroupsSequence[0], f"{group}Sequence", [item(**tags)])
    save(tmp_path, datasets(CINE, GRID, "classic") + files)
    assert not assert_cine(tmp_path)


def test_a_later_view_of_another_pulse_sequence_is_no_repeat(tmp_path):
    save(tmp_path, datasets(CINE, GRID, "classic") + view_files("4ch", 2) + view_files("4ch", 3, FlipAngle=10))
    assert [row["view"] for row in load(tmp_path)[0]["series"]] == ["sax", "4ch", "ignore"]


def test_a_lost_pixel_size_is_asked_for(tmp_path):
    save(tmp_path, datasets(CINE, GRID, "classic", PixelSpacing=None))
    with pytest.raises(InputError, match="--voxel_size"):
        read_scan(read_cohort(tmp_path)[0]["scans"][0])
    image = read_scan(read_cohort(tmp_path, voxel_size="1.5x2x10")[0]["scans"][0])
    np.testing.assert_allclose(image.affine, ras(GRID), atol=1e-4)


def test_a_sign_that_every_cine_bears_counts_against_none(tmp_path):
    save(tmp_path, datasets(CINE, GRID, InversionTime=200, ProtocolName="Stress perfusion", SeriesDescription="SAX"))
    assert_cine(tmp_path)


def test_descriptions_are_read_as_words():
    cines = ["LV inflow outflow", "cine_LV_in-flow", "RVOutflow", "SAX stage 2", "cine post perfusion", "cine flowcomp"]
    others = ["Qflow Ao", "outflow_flow_150", "CineTag", "T1Map_pre", "ShMOLLI", "CINE PC", "stress_perf", "LGE_sax"]
    assert [text for text in cines + others if _described(text)] == others


def test_a_replaced_slice_is_said_also_for_a_table_s_folder(tmp_path):
    save(tmp_path / "a", datasets(CINE, GRID, Manufacturer="GE") + datasets(OTHER[:, :, :1], MIDDLE, number=7))
    expected = np.concatenate([CINE[:, :, :1], OTHER[:, :, :1], CINE[:, :, 2:]], axis=2)
    assert assert_cine(tmp_path, expected) == "series 7: replaces 1 of the 3 slices of series 1"
    (tmp_path / "subjects.csv").write_text("subject,image\na,a\n")
    assert assert_cine(tmp_path, expected) == "series 7: replaces 1 of the 3 slices of series 1"
    assert load(tmp_path)[0]["covariates"] == {"vendor": "GE"}


@pytest.mark.parametrize(
    ("name", "value", "timed"),
    [
        ("NominalCardiacTriggerDelayTime", lambda t: 40.0 * t, True),
        ("ActualCardiacTriggerDelayTime", lambda t: 40.0 * t, True),
        ("FrameReferenceTime", lambda t: 40 * t, True),
        ("AcquisitionTime", lambda t: f"1015{10 + 0.04 * t:.3f}", True),
        ("AcquisitionDateTime", lambda t: f"202001011015{10 + 0.04 * t:.3f}", True),
        ("ContentTime", lambda t: f"1015{10 + 0.04 * t:.3f}", False),
        ("NominalPercentageOfCardiacPhase", lambda t: 12.5 * t, False),
        ("TemporalPositionIdentifier", lambda t: t + 1, False),
        ("Philips", lambda t: t + 1, False),
    ],
)
def test_frames_follow_whichever_clock_runs(tmp_path, name, value, timed):
    files = datasets(CINE[:, :, :1], MIDDLE, TriggerTime=0)
    for t, (data, number) in enumerate(zip(files, np.random.default_rng(0).permutation(8), strict=True)):
        data.InstanceNumber = int(number)
        if name == "Philips":
            data.private_block(0x2001, "Philips Imaging DD 001", create=True).add_new(0x08, "IS", value(t))
            data.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
        else:
            setattr(data, name, value(t))
    save(tmp_path, files)
    image = load(tmp_path)[1]
    np.testing.assert_array_equal(image.array, CINE[:, :, :1])
    assert image.frame_seconds == (pytest.approx(0.04) if timed else None)


@pytest.mark.parametrize("maker", ["CANON_MEC", "TOSHIBA_MEC"])
def test_covariates_come_from_the_cine_and_not_from_a_capture(tmp_path, maker):
    tags = {"Manufacturer": "Viewer Inc", "Modality": "DX", "PatientWeight": 1, "PixelSpacing": [0, 0]}
    save(tmp_path / "a", view_files("axial", 0, frames=1, ImageType=["DERIVED", "SECONDARY"], **tags))
    save(tmp_path / "b", datasets(CINE, GRID, Manufacturer=maker, MagneticFieldStrength=2.89))
    assert load(tmp_path)[0]["covariates"] == {"vendor": "Canon", "field_strength": 3}


def renewed(files, study=True, **blanked):
    for data in files:
        data.update(blanked | {"SeriesInstanceUID": generate_uid()})
        data.StudyInstanceUID = generate_uid() if study else data.StudyInstanceUID
    return files


BLANK = dict.fromkeys(["PatientID", "AccessionNumber", "SeriesNumber", "InstanceNumber"])


@pytest.mark.parametrize(
    ("form", "study", "blanked"),
    [("series", False, {}), ("slices", True, {}), ("series", True, BLANK), ("classic", True, BLANK)],
)
def test_series_survive_a_uid_for_each_file(tmp_path, form, study, blanked):
    files = datasets(CINE, GRID, form) + view_files("4ch", 8) + view_files("2ch", 9)
    save(tmp_path, renewed(files, study, **blanked), folders=2)
    assert_cine(tmp_path)
    assert [scan["view"] for scan in load(tmp_path)[0]["scans"]] == ["sax", "2ch", "4ch"]


@pytest.mark.parametrize("folders", [("a", "b"), ("a/sax", "b/sax"), ("", "")])
@pytest.mark.parametrize(("blanked", "degrees"), [(BLANK, 8), ({"PatientID": "anonymous", "AccessionNumber": None}, 0)])
def test_two_people_without_ids_never_become_one(tmp_path, folders, blanked, degrees):
    turned = nib.affines.from_matvec(nib.eulerangles.euler2mat(np.radians(degrees))) @ GRID
    for folder, array, affine, suffix in zip(folders, (CINE, OTHER), (GRID, turned), (".dcm", ""), strict=True):
        save(tmp_path / folder, renewed(datasets(array, affine), **blanked), suffix)
    cohort = read_cohort(tmp_path, lenient=True)
    if folders[0]:
        assert {read_image(one["scans"][0]["source"]).array.sum() for one in cohort} == {CINE.sum(), OTHER.sum()}
    else:
        assert "several people's" in str(cohort[0]["error"])


def test_folders_of_one_view_join_despite_a_stray_copy_and_those_of_several_do_not(tmp_path):
    files = renewed(datasets(CINE, GRID), **BLANK)
    for z in range(3):
        save(tmp_path / "a" / str(z), files[8 * z : 8 * z + 9])
    for view in ("2ch", "4ch"):
        save(tmp_path / "b" / view, renewed(view_files(view, 1), **BLANK))
    assert sorted([scan["view"] for scan in one["scans"]] for one in read_cohort(tmp_path)) == [["2ch", "4ch"], ["sax"]]


@pytest.mark.parametrize("table", [False, True])
def test_strays_are_named_and_fail_nothing(tmp_path, table):
    paths = save(tmp_path / "a", datasets(CINE, GRID))
    (tmp_path / "a" / "notes.dcm").write_text("not an image")
    (tmp_path / "a" / "cut.dcm").write_bytes(paths[0].read_bytes()[:200])
    for name, tags in {"capture": {"AccessionNumber": "other"}, "stranger": {"PatientID": "P2"}}.items():
        view_files("axial", 1, frames=1, **tags)[0].save_as(tmp_path / "a" / name, enforce_file_format=True)
    if table:
        (tmp_path / "subjects.csv").write_text("subject,image\nP1,a\n")
    notes = assert_cine(tmp_path)
    assert all(name in notes for name in ("notes.dcm is not a DICOM file", "cut.dcm is damaged", "capture", "stranger"))
    assert load(tmp_path)[0]["subject"] == "P1"


def test_a_lost_file_that_may_be_a_slice_or_a_whole_study_is_an_error(tmp_path):
    save(tmp_path / "a", datasets(CINE, GRID, "classic"))[0].write_bytes(b"")
    save(tmp_path / "b", datasets(CINE, GRID, "enhanced", PatientID="P2"))
    save(tmp_path / "c", datasets(CINE, GRID, "enhanced", PatientID="P3"))[0].write_bytes(b"")
    assert ["is empty" in str(one.get("error")) for one in read_cohort(tmp_path, lenient=True)] == [True, False, True]


@pytest.mark.parametrize("start", [128, 132])
def test_files_that_lost_their_preamble(tmp_path, start):
    for path in save(tmp_path, datasets(CINE, GRID), suffix=""):
        path.write_bytes(path.read_bytes()[start:])
    assert_cine(tmp_path)


@pytest.mark.parametrize(("position", "direction", "shear"), [(1, 8, 0), (1, 3, 0), (2, 2, 0), (6, 8, 1.0)])
def test_masks_open_in_itk(tmp_path, position, direction, shear):
    tall = cine((6, 5, 4, 3))
    affine = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.11, 0.07), [0.03, 0.04, 0.02]) @ GRID
    affine[:3, 2] += shear * affine[:3, 0]
    files = datasets(tall, affine)
    for data in files:
        data.ImagePositionPatient = np.round(data.ImagePositionPatient, position).tolist()
        data.ImageOrientationPatient = np.round(data.ImageOrientationPatient, direction).tolist()
    save(tmp_path / "in", files)
    image = load(tmp_path / "in")[1]
    np.testing.assert_array_equal(image.array, tall)
    for array in (image.array, image.array[..., 0]):
        write_like(tmp_path / "mask.nii.gz", array > 2000, image)
        mask = sitk.ReadImage(tmp_path / "mask.nii.gz")
        np.testing.assert_allclose(nib.load(tmp_path / "mask.nii.gz").affine, ras(affine), atol=0.2)
    np.testing.assert_allclose(mask.TransformIndexToPhysicalPoint((5, 4, 0)), (affine @ [5, 4, 0, 1])[:3], atol=0.2)
