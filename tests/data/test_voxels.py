"""A heart's scan without a believable voxel size is refused, until the user gives one."""

import nibabel as nib
import numpy as np
import pytest

from custom.data import read_cohort, read_masks
from custom.data.outlines import read_scan
from custom.data.views import read_cine
from custom.data.voxels import parse_voxel_size
from custom.errors import InputError

READERS = [read_scan, lambda scan: read_cine([scan], 0).image]


def scan_of(path, shape, spacing):
    slices = np.random.default_rng(0).integers(0, 200, (*shape[:3], 1)) + np.arange(shape[3])
    nib.save(nib.Nifti1Image(slices.astype(np.uint8), np.diag([*spacing, 1])), path)
    return {"source": str(path), "stem": "a"}


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    ("slices", "spacing"),
    [(9, (1, 1, 1)), (1, (1, 1, 1)), (9, (1.4, 1.4, 1)), (9, (1.4,) * 3), (9, (1e-3, 1e-3, 0.01))],
)
def test_a_lost_size_is_refused(tmp_path, read, slices, spacing):
    with pytest.raises(InputError, match=r"lost its voxel size.*--voxel_size"):
        read(scan_of(tmp_path / "a.nii", (8, 8, slices, 5), spacing))


@pytest.mark.parametrize(
    ("shape", "spacing"),
    [((8, 8, 9, 5), (1, 1, 8)), ((8, 8, 1, 5), (1, 1, 6)), ((8, 8, 1, 5), (1.4, 1.4, 1)), ((70, 70, 70, 1), (1, 1, 1))],
)
def test_real_millimetre_voxels_are_read(tmp_path, shape, spacing):
    assert read_scan(scan_of(tmp_path / "a.nii", shape, spacing)).spacing == pytest.approx(spacing)


@pytest.mark.parametrize("step", [1, 40])
def test_time_before_slices_is_refused(tmp_path, step):
    scan = scan_of(tmp_path / "a.nii", (8, 8, 6, 20), (1.4, 1.4, step))
    file = nib.load(scan["source"], mmap=False)
    nib.save(nib.Nifti1Image(file.get_fdata().swapaxes(2, 3), file.affine), scan["source"])
    with pytest.raises(InputError, match=r"\(x, y, time, slice\): 6 slices of 20 frames"):
        read_scan(scan)


@pytest.mark.parametrize("read", READERS)
def test_the_setting_mends_lost_sizes_and_the_column_any(tmp_path, read):
    for name, spacing in {"a": (1, 1, 1), "b": (1, 1, 8), "c": (2, 2, 8), "a_gt": (1, 1, 1)}.items():
        scan_of(tmp_path / f"{name}.nii", (8, 8, 9, 5), spacing)
    (tmp_path / "subjects.csv").write_text("subject,voxel_size,ed_frame,es_frame\na,,5,2\nb,,,\nc,3 x 3 x 5,,")
    cohort = read_cohort(tmp_path, voxel_size=(1.5, 1.25, 10))
    images = [read(subject["scans"][0]) for subject in cohort]
    assert [image.spacing.tolist() for image in images] == [[1.5, 1.25, 10], [1, 1, 8], [3, 3, 5]]
    assert len(read_masks(cohort[0]["scans"][0], images[0])) == 5
    assert cohort[0]["phases"] == {"ED": 4, "ES": 1}
    (alone,) = read_cohort(tmp_path / "b.nii", voxel_size="2x2x8")
    assert read(alone["scans"][0]).spacing.tolist() == [2, 2, 8]


def test_spellings_of_a_size():
    for text in ("1.5x1.5x8", "1.5,1.5,8", "1,5 × 1,5 × 8 mm", "[1.5, 1.5, 8]", "1.5\\1.5\\8", [1.5, 1.5, 8]):
        assert parse_voxel_size(text) == [1.5, 1.5, 8]
    for text in (1.5, "1.5x8", "0x0x0", "big"):
        with pytest.raises(InputError, match="three axes"):
            parse_voxel_size(text)
