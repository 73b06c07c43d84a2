"""Scans and masks come back with their geometry, and what is wrong with a file is said."""

import gzip
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from custom.data import read_image, read_masks, safe_name, write_like
from custom.errors import InputError
from tests.data.dicoms import cine, grid

CINE = cine((6, 5, 3, 4)).astype(np.int16)
GRID = grid("sax", CINE.shape)
ORDERS = st.builds(
    lambda axes, flips: np.transpose([axes, flips]),
    st.permutations([0, 1, 2]),
    st.tuples(*[st.sampled_from([1, -1])] * 3),
)


def nifti(path, array, affine=GRID):
    nib.save(nib.Nifti1Image(array, affine), path)
    return str(path)


@given(order=ORDERS, mask_order=ORDERS, shear=st.sampled_from([0, 0.05]), suffix=st.sampled_from([".nii", ".nii.gz"]))
def test_any_orientation_keeps_each_voxel_in_its_place(tmp_path_factory, order, mask_order, shear, suffix):
    folder, affine = tmp_path_factory.mktemp("nifti"), GRID.copy()
    affine[:3, 2] += shear * affine[:3, 0]
    stored = nib.Nifti1Image(CINE, affine).as_reoriented(order)
    stored.header.set_slope_inter(0.5, -3)
    nib.save(stored, folder / f"a{suffix}")
    nib.save(nib.Nifti1Image(CINE % 4, affine).as_reoriented(mask_order), folder / f"m{suffix}")

    image = read_image(folder / f"a{suffix}")
    masks = read_masks({"masks": [{"source": str(folder / f"m{suffix}")}]}, image)
    write_like(folder / "out.nii.gz", np.stack(list(masks.values()), axis=-1), image)

    voxel = np.linalg.solve(image.affine, affine @ [4, 1, 2, 1]).round().astype(int)[:3]
    np.testing.assert_array_equal(image.array[*voxel], CINE[4, 1, 2] * 0.5 - 3)
    assert image.slice_axis == order[2, 0]
    written = nib.load(folder / "out.nii.gz")
    np.testing.assert_array_equal(written.dataobj, np.asarray(stored.dataobj) % 4)
    np.testing.assert_array_equal(written.affine, nib.load(folder / f"a{suffix}").affine)


@pytest.mark.parametrize("shape", [(6, 5, 4), (6, 5, 1, 4), (6, 5, 4, 1), (6, 5, 1, 1, 4)])
def test_time_may_be_on_any_later_axis_and_is_written_back_there(tmp_path, shape):
    image = read_image(nifti(tmp_path / "a.nii", CINE[:, :, 0].reshape(shape)), cine=True)
    np.testing.assert_array_equal(image.array, CINE[:, :, :1])
    write_like(tmp_path / "out.nii.gz", image.array > 2000, image)
    np.testing.assert_array_equal(nib.load(tmp_path / "out.nii.gz").dataobj, CINE[:, :, 0].reshape(shape) > 2000)


def test_pixdim_gives_the_spacing_where_the_affine_contradicts_it(tmp_path):
    file = nib.Nifti1Image(CINE, np.diag([-1.0, -1, 1, 1]))
    file.header.set_zooms((1.5, 1.25, 10, 35))
    file.header.set_xyzt_units("mm", "msec")
    nib.save(file, tmp_path / "a.nii.gz")
    image = read_image(tmp_path / "a.nii.gz")
    assert (list(image.spacing), image.frame_seconds) == ([1.5, 1.25, 10], pytest.approx(0.035))
    write_like(tmp_path / "out.nii.gz", image.array > 0, image)
    written = nib.load(tmp_path / "out.nii.gz")
    np.testing.assert_array_equal(written.affine, np.diag([-1.0, -1, 1, 1]))
    assert (written.header.get_zooms(), written.get_data_dtype()) == ((1.5, 1.25, 10, 35), np.uint8)


def test_metres_become_millimetres_and_nans_zero(tmp_path):
    file = nib.Nifti1Image(np.array([[[np.nan, 2], [np.inf, 4]]], np.float32), np.diag([0.002, 0.002, 0.008, 1]))
    file.header.set_xyzt_units("meter")
    nib.save(file, tmp_path / "a.nii")
    image = read_image(tmp_path / "a.nii")
    assert (image.array.ravel().tolist(), image.spacing) == ([0, 2, 0, 4], pytest.approx([2, 2, 8]))


@pytest.mark.parametrize("suffix", [".nrrd", ".mha", ".mhd"])
@pytest.mark.parametrize("layout", ["volume", "fourth axis", "components"])
def test_nrrd_and_metaimage_agree_with_nifti(tmp_path, suffix, layout):
    truth = CINE[..., :1] if layout == "volume" else CINE
    frames = [sitk.ReadImage(nifti(tmp_path / "a.nii", truth[..., t])) for t in range(truth.shape[3])]
    joined = {"volume": lambda one: one[0], "fourth axis": sitk.JoinSeries, "components": sitk.Compose}[layout](frames)
    sitk.WriteImage(joined, tmp_path / f"a{suffix}", useCompression=True)
    image = read_image(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(image.array, truth)
    np.testing.assert_allclose(image.affine, GRID, atol=1e-4)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha", "compressed.mha", "compressed.nrrd"])
@pytest.mark.parametrize("damage", ["empty", "cut", "text"])
def test_a_damaged_file_is_named(tmp_path, suffix, damage):
    path = tmp_path / f"scan{suffix}"
    sitk.WriteImage(sitk.GetImageFromArray(cine((20, 20, 20))), path, useCompression="compressed" in suffix)
    path.write_bytes({"empty": b"", "cut": path.read_bytes()[:9000], "text": b"<html>Not found</html>"}[damage])
    with pytest.raises(InputError, match=f"scan{suffix} .*again") as error:
        read_image(path)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(("length", "message"), [(30000, "over the limit"), (1000, "cut short")])
@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_a_header_that_claims_too_much_is_refused_before_allocating(tmp_path, length, message, suffix):
    header = nib.Nifti1Header()
    header.set_data_shape((length,) * 3)
    nrrd = f"NRRD0004\ntype: short\ndimension: 3\nsizes: {length} {length} {length}\nendian: little\nencoding: raw\n\n0"
    path = tmp_path / f"a{suffix}"
    path.write_bytes(nrrd.encode() if suffix == ".nrrd" else gzip.compress(header.binaryblock + bytes(99)))
    tracemalloc.start()
    with pytest.raises(InputError, match=message):
        read_image(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7


def test_outlined_frames_and_their_labels(tmp_path):
    image, drawn = read_image(nifti(tmp_path / "a.nii", CINE)), np.zeros_like(CINE)
    drawn[0, :3, 0, 2] = 1, 2, 3
    swapped = {"source": nifti(tmp_path / "m.nii", drawn), "labels": {"lv": 1, "myocardium": 2, "rv": 3}}
    single = {"source": nifti(tmp_path / "one.nii", drawn[..., 2]), "frame": 3}
    masks = read_masks({"masks": [swapped, single]}, image)
    assert {frame: mask[0, :3, 0].tolist() for frame, mask in masks.items()} == {2: [3, 2, 1], 3: [1, 2, 3]}


@pytest.mark.parametrize(
    ("array", "affine", "extra", "message"),
    [
        (CINE[:5] % 4, GRID, {}, "another grid.*shape"),
        (CINE % 4, grid("sax", CINE.shape, aside=10), {}, r"another grid.*10\.0 mm apart"),
        (CINE % 4, GRID @ np.diag([2, 2, 1, 1]), {}, "another grid"),
        (CINE[..., 0] % 4, GRID, {}, "mask_frame"),
        (CINE[..., 0] % 4, GRID, {"frame": 4}, "frame 5, but .* has 4"),
        (CINE[..., :2] % 4, GRID, {}, "has 2 frames"),
        (CINE, GRID, {}, "not a mask"),
        (CINE % 4, GRID, {"labels": {"lv": 1, "myocardium": 2}}, "has the value 3"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(tmp_path, array, affine, extra, message):
    image = read_image(nifti(tmp_path / "a.nii", CINE))
    with pytest.raises(InputError, match=f"m.nii.*{message}"):
        read_masks({"masks": [{"source": nifti(tmp_path / "m.nii", array, affine), **extra}]}, image)


HOSTILE = ["..", ".", "", "../x", "/x", "a/b", "a\\b", "a_b", "a\0", "CON", "metrics.json", "é" * 300, "a.", "a\n"]


@given(st.sets(st.text(max_size=8), max_size=5))
def test_safe_names_are_distinct_and_stay_in_their_folder(tmp_path_factory, texts):
    folder, texts = tmp_path_factory.mktemp("names"), texts | set(HOSTILE)
    for text in texts:
        (folder / safe_name(text)).mkdir()
    assert len(list(folder.iterdir())) == len(texts)
    assert not (folder / "metrics.json").exists()


def test_plain_names_are_kept():
    names = ["patient001", "007", "sub-01_ses 2", "Müller (2)", "1.2.840"]
    assert list(map(safe_name, names)) == names
