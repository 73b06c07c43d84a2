"""A known cine comes back from DICOM, however it was split, shuffled, flipped, repeated or compressed."""

import shutil

import nibabel as nib
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.fileset import FileSet

from custom.data import read_cohort, read_image, write_like
from custom.errors import InputError
from tests.data.dicoms import cine, datasets, grid, ras, save

CINE = cine()
GRID = grid("sax", CINE.shape)


def load(folder):
    (subject,) = read_cohort(folder)
    (scan,) = subject["scans"]
    return read_image(scan["source"])


def canonical(array, affine):
    turned = nib.as_closest_canonical(nib.Nifti1Image(array.astype(np.float32), affine))
    return turned.get_fdata(), turned.affine


@given(
    form=st.sampled_from(["series", "slices", "classic", "enhanced"]),
    flips=st.tuples(*[st.sampled_from([1, -1])] * 3),
    transposed=st.booleans(),
    suffix=st.sampled_from([".dcm", ""]),
    slope=st.sampled_from([1, 2.5]),
    seed=st.integers(0, 99),
)
def test_any_form_gives_the_same_voxels_in_the_same_places(
    tmp_path_factory, form, flips, transposed, suffix, slope, seed
):
    truth = cine((6, 5, 3, 4), seed)
    order = np.transpose([[1, 0, 2] if transposed else [0, 1, 2], flips])
    stored = nib.Nifti1Image(truth, GRID).as_reoriented(order)
    folder = tmp_path_factory.mktemp("study")
    files = datasets(np.asarray(stored.dataobj), stored.affine, form, RescaleSlope=slope, RescaleIntercept=-7)
    save(folder, files, suffix, seed, folders=3)

    image = load(folder)

    found, expected = canonical(image.array, image.affine), canonical(truth * float(slope) - 7, ras(GRID))
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_allclose(found[1], expected[1], atol=1e-3)
    np.testing.assert_allclose(image.affine[:3, 2], ras(GRID)[:3, 2], atol=1e-3)  # always from base to apex
    assert image.frame_seconds == pytest.approx(0.04)


def test_a_mask_written_for_dicom_lies_where_simpleitk_puts_the_slice(tmp_path):
    import SimpleITK as sitk

    paths = save(tmp_path / "in", datasets(CINE, GRID))
    image = load(tmp_path / "in")
    write_like(tmp_path / "out.nii.gz", image.array[..., 0], image)
    original, written = sitk.ReadImage(paths[-8]), sitk.ReadImage(tmp_path / "out.nii.gz")
    index = written.TransformPhysicalPointToIndex(original.TransformIndexToPhysicalPoint((4, 1, 0)))
    assert index == (4, 1, 2)
    assert written[index] == original[4, 1, 0]


def test_strays_and_copies_change_nothing(tmp_path):
    paths = save(tmp_path, datasets(CINE, GRID))
    shutil.copy(paths[3], tmp_path / "copy")
    save(tmp_path / "exported again", datasets(CINE, GRID)[:2])
    (tmp_path / "README").write_text("not DICOM")
    (tmp_path / "screenshot.png").write_bytes(b"\x89PNG")
    (tmp_path / "._0001.dcm").write_bytes(b"\0\5\x16\7")
    FileSet().write(tmp_path)  # a DICOMDIR
    np.testing.assert_array_equal(load(tmp_path).array, CINE)


@pytest.mark.parametrize("repeat", ["later series", "later acquisition", "later instances", "moved"])
def test_the_last_acquisition_of_a_slice_wins(tmp_path, repeat):
    again, place = cine((6, 5, 1, 8), seed=1), GRID.copy()
    place[:3, 3] += GRID[:3, 2] + GRID[:3, 0] * (repeat == "moved")
    files = datasets(again, place, number=9 if repeat in ("later series", "moved") else 1)
    for data in files:
        data.TriggerTime *= 1.1
        data.InstanceNumber += 100 * (repeat == "later instances")
        data.AcquisitionNumber = 2 * (repeat == "later acquisition")
    save(tmp_path, datasets(CINE, GRID) + files)
    expected = CINE.copy()
    expected[:, :, 1] = again[:, :, 0]
    if repeat == "moved":  # the middle slice sets the grid, so the others shift by that pixel
        expected[:, :, ::2] = np.pad(CINE[1:, :, ::2], [(0, 1), (0, 0), (0, 0), (0, 0)])
    np.testing.assert_array_equal(load(tmp_path).array, expected)


def test_the_clock_outranks_series_numbers(tmp_path):
    later = datasets(CINE, GRID, number=1, AcquisitionDate="20200102", AcquisitionTime="000500")
    save(tmp_path, later + datasets(cine(seed=1), GRID, number=2, AcquisitionDate="20200101", AcquisitionTime="235500"))
    np.testing.assert_array_equal(load(tmp_path).array, CINE)


def test_a_stack_planned_again_replaces_the_first_and_an_aborted_one_does_not(tmp_path):
    second = cine(seed=1)
    files = datasets(CINE, GRID) + datasets(second, grid("sax", CINE.shape, aside=3), number=2)
    aborted = datasets(cine((6, 5, 1, 3)), grid("sax", (6, 5, 1), aside=3), number=3, CardiacNumberOfImages=8)
    save(tmp_path, files + aborted)
    np.testing.assert_array_equal(load(tmp_path).array, second)


@pytest.mark.parametrize("form", ["series", "slices"])
@pytest.mark.parametrize(("lost", "stand_in"), [(0, 1), (3, 2), (7, 6)])
def test_a_neighbour_stands_in_for_a_missing_image_and_that_is_said(tmp_path, caplog, form, lost, stand_in):
    save(tmp_path, datasets(CINE, GRID, form))[8 + lost].unlink()
    expected = CINE.copy()
    expected[:, :, 1, lost] = CINE[:, :, 1, stand_in]
    np.testing.assert_array_equal(load(tmp_path).array, expected)
    assert "1 of a slice's 8 images missing" in caplog.text


def test_many_missing_images_or_a_missing_slice_are_refused(tmp_path):
    tall = cine((6, 5, 4, 8))
    paths = save(tmp_path, datasets(tall, grid("sax", tall.shape)))
    for path in paths[8:11]:
        path.unlink()
    with pytest.raises(InputError, match="has 5 of its 8 images"):
        read_cohort(tmp_path)
    for path in paths[11:16]:
        path.unlink()
    with pytest.raises(InputError, match=r"slices lie 20\.0, 10\.0 mm apart"):
        read_cohort(tmp_path)


def test_frames_follow_trigger_time_and_else_instance_number(tmp_path):
    files = datasets(CINE, GRID)
    for data, number in zip(files, np.random.default_rng(0).permutation(len(files)), strict=True):
        data.InstanceNumber = int(number)
    save(tmp_path / "triggers", files)
    save(tmp_path / "numbers", datasets(CINE, GRID, TriggerTime=None))
    np.testing.assert_array_equal(load(tmp_path / "triggers").array, CINE)
    np.testing.assert_array_equal(load(tmp_path / "numbers").array, CINE)


@pytest.mark.parametrize("syntax", ["RLE", "deflated", "JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless"])
def test_compressed_pixels(tmp_path, syntax):
    import gdcm

    truth = cine((32, 34, 1, 3))
    files = datasets(truth, GRID)
    for data in files:
        if syntax == "RLE":
            data.compress(uid.RLELossless)
        elif syntax == "deflated":
            data.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    for path in save(tmp_path, files):
        if syntax.startswith("JPEG"):
            reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
            reader.SetFileName(str(path))
            assert reader.Read()
            change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
            change.SetInput(reader.GetImage())
            assert change.Change()
            writer.SetFileName(str(path))
            writer.SetFile(reader.GetFile())
            writer.SetImage(change.GetOutput())
            assert writer.Write()
            assert pydicom.dcmread(path).file_meta.TransferSyntaxUID.is_compressed
    np.testing.assert_array_equal(load(tmp_path).array, truth)


def test_files_without_a_preamble(tmp_path):
    for number, data in enumerate(datasets(CINE, GRID)):
        data.file_meta = pydicom.dataset.FileMetaDataset()
        data.save_as(tmp_path / f"IM{number}", implicit_vr=True)
    np.testing.assert_array_equal(load(tmp_path).array, CINE)


def test_one_multi_frame_file_is_a_scan_and_a_cohort(tmp_path):
    (path,) = save(tmp_path, datasets(CINE, GRID, "enhanced"))
    np.testing.assert_array_equal(read_image(str(path)).array, CINE)
    np.testing.assert_array_equal(load(path).array, CINE)


@pytest.mark.parametrize("kept", [0, 60, 200, 420, 560, -90, -20])
def test_a_cut_file_is_named_and_spoils_only_its_study(tmp_path, kept):
    broken = save(tmp_path / "one", datasets(CINE, GRID))[5]
    save(tmp_path / "two", datasets(CINE, GRID, "classic", PatientID="P2"))
    broken.write_bytes(broken.read_bytes()[:kept])
    first, second = read_cohort(tmp_path, lenient=True)
    assert str(broken) in first["error"]
    assert "error" not in second


def test_a_header_that_claims_too_much_is_refused(tmp_path):
    files = datasets(CINE, GRID, "classic")
    files[0].update({"Rows": 65535, "Columns": 65535, "NumberOfFrames": 2**30})
    save(tmp_path, files)
    with pytest.raises(InputError, match="claims 1073741824 frames of 65535 x 65535"):
        read_cohort(tmp_path)
