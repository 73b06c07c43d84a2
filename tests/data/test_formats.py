"""Other formats of volumes, stated units, and 3D Slicer's segmentations."""

import gzip
import locale
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from custom.data import read_cohort, read_image, read_masks
from custom.errors import InputError
from tests.data.dicoms import cine, grid

VOLUME = cine((6, 5, 3, 1))[..., 0].astype(np.int16)
GRID = grid("sax", (6, 5, 3, 1))
HEART = np.zeros((6, 5, 3), np.uint8)
HEART[1:4, 1:4, 1:], HEART[2, 2, 1:], HEART[4, 1:3, 1] = 2, 3, 1


@pytest.fixture(autouse=True)
def kept_locale():
    """ITK's VTK reader and writer leave the process in the C locale, in which later tests would read ASCII."""
    before = locale.setlocale(locale.LC_ALL)
    yield
    locale.setlocale(locale.LC_ALL, before)


def nrrd(path, array, origin=(0, 0, 0), step=(1.5, 1.5, 8), extra=""):
    listed = array.ndim == 4
    directions = "none " * listed + " ".join("({},{},{})".format(*row) for row in np.diag(step))
    header = (
        f"NRRD0004\ntype: short\ndimension: {array.ndim}\nspace: left-posterior-superior\n"
        f"sizes: {' '.join(map(str, array.shape))}\nspace directions: {directions}\nendian: little\nencoding: raw\n"
        f"kinds: {'list ' * listed}domain domain domain\nspace origin: ({','.join(map(str, origin))})\n{extra}\n"
    )
    path.write_bytes(header.encode() + array.astype("<i2").tobytes(order="F"))
    return path


@pytest.mark.parametrize("suffix", [".mgz", ".mgh", ".hdr", ".nii.bz2", ".gipl", ".vtk", ".nhdr"])
def test_a_format_is_found_and_read(tmp_path, suffix):
    affine = np.diag([-1.5, -1.5, 8, 1]) if suffix in (".gipl", ".vtk") else GRID  # these two have no orientation
    nib.save(file := nib.Nifti1Image(VOLUME, affine), tmp_path / "a.nii")
    (path := tmp_path / "in" / f"scan{suffix}").parent.mkdir()
    if suffix in (".gipl", ".vtk", ".nhdr"):
        sitk.WriteImage(sitk.ReadImage(tmp_path / "a.nii"), path)
    else:
        nib.save(file, path)
    cohort = read_cohort(path.parent)
    assert ([subject["subject"] for subject in cohort], cohort.left_out) == (["scan"], {})
    image = read_image(cohort[0]["scans"][0]["source"])
    voxel = np.linalg.solve(image.affine, affine @ [4, 1, 2, 1])
    np.testing.assert_allclose(voxel, voxel.round(), atol=1e-3)
    assert image.array[*voxel.round().astype(int)[:3], 0] == pytest.approx(VOLUME[4, 1, 2], abs=0.5)


@pytest.mark.parametrize(("unit", "factor"), [("m", 1e-3), ("cm", 0.1), ("microns", 1e3), ("millimetres", 1)])
def test_a_stated_unit_is_obeyed(tmp_path, unit, factor):
    extra = f'space units: "{unit}" "{unit}" "{unit}"\n'
    image = read_image(nrrd(tmp_path / "a.nrrd", VOLUME, (20 * factor, 0, 0), np.array([1.5, 1.5, 8]) * factor, extra))
    assert [*image.spacing, image.affine[0, 3]] == pytest.approx([1.5, 1.5, 8, -20])


def test_metaimage_states_its_unit_too(tmp_path):
    sitk.WriteImage(
        sitk.ReadImage(nrrd(tmp_path / "a.nrrd", VOLUME, step=(0.15, 0.15, 0.8))), path := tmp_path / "a.mha"
    )
    path.write_bytes(path.read_bytes().replace(b"ElementSpacing", b"DistanceUnits = cm\nElementSpacing", 1))
    assert read_image(path).spacing == pytest.approx([1.5, 1.5, 8])


def segments(*names, layered=False):
    keys = "Segment{0}_Name:={1}\nSegment{0}_Layer:={2}\nSegment{0}_LabelValue:={3}\n"
    return "".join(keys.format(n, name, n * layered, 1 if layered else n + 1) for n, name in enumerate(names))


def outlined(folder, array, **options):
    nrrd(folder / "heart.nrrd", VOLUME)
    nrrd(folder / "heart.seg.nrrd", array, **options)
    (scan,) = read_cohort(folder)[0]["scans"]
    return read_masks(scan, read_image(scan["source"]))[0], scan["masks"][0].get("labels")


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (HEART[1:5, 1:4, 1:], {"origin": (1.5, 1.5, 8)}),
        (HEART, {"extra": segments("Segment_1", "Segment_2", "Segment_3")}),
        ((4 - HEART) % 4, {"extra": segments("Left ventricle", "LV myocardium", "RV cavity")}),
        (
            np.stack([HEART == 3, HEART > 1, HEART == 1, HEART == 0]),
            {"extra": segments("LV endo", "LV epi", "rv", "Left atrium", layered=True)},
        ),
    ],
)
def test_a_segmentation_as_slicer_saves_it(tmp_path, array, options):
    np.testing.assert_array_equal(outlined(tmp_path, array, **options)[0], HEART)


def test_one_segment_is_what_its_name_says(tmp_path):
    mask, labels = outlined(tmp_path, HEART == 3, extra=segments("LV"))
    assert (mask.tolist(), labels) == (np.where(HEART == 3, 3, 0).tolist(), {"lv": 3})
    with pytest.raises(InputError, match="segment 'scar'"):
        outlined(tmp_path, HEART, extra=segments("LV", "scar"))
    with pytest.raises(InputError, match="another grid"):
        outlined(tmp_path, HEART[1:5], origin=(0.7, 0, 0))


def test_only_a_damaged_file_is_called_damaged(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((1240,) * 3)
    header.set_data_dtype(np.uint8)
    (tmp_path / "huge.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(2_000_000), 0))
    (tmp_path / "a.xyz").write_text("voxels")
    nib.save(nib.Nifti1Pair(VOLUME, GRID), tmp_path / "half.hdr")
    (tmp_path / "half.img").unlink()
    tracemalloc.start()
    for name, cause in {"huge.nii.gz": "too large", "a.xyz": "no known format", "half.hdr": "one of two"}.items():
        with pytest.raises(InputError, match=cause) as error:
            read_image(tmp_path / name)
        assert "damaged" not in str(error.value).replace(str(tmp_path), "")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7
