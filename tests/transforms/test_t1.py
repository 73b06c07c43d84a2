import nibabel as nib
import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from custom.data import Image, read_image
from custom.errors import InputError
from custom.transforms import LoadT1d
from custom.transforms.registration import GRID, agreement, register, resample, template, without_noisy_air


def test_a_known_pose_is_recovered():
    pose = nib.affines.from_matvec(0.9 * Rotation.from_euler("xz", [14, -7], degrees=True).as_matrix(), [30, -50, 80])
    volume = np.pad(template().image, 6).transpose(1, 2, 0)[::-1]
    stored = np.array([[0, 0, 1, -6], [-1, 0, 0, 101], [0, 1, 0, -6], [0, 0, 0, 1]])  # to the template's voxels
    voxels, score = register(Image(900 * volume[..., None], pose @ GRID @ stored))
    landmarks = np.array([[25, 48, 48, 1], [48, 80, 48, 1], [60, 30, 70, 1]]).T
    assert np.abs(stored @ voxels @ landmarks - landmarks).max() < 1
    assert score > 0.9


def test_bright_noise_in_the_air_is_cleared_and_the_head_is_kept():
    head = np.pad(template().image, 8)
    inside = ndimage.binary_fill_holes(head > 0)
    noisy = np.where(inside, head, head.max() * np.random.default_rng(0).beta(2, 2, head.shape))
    plain, cleared = (without_noisy_air(Image(one[..., None], GRID)).array[..., 0] for one in (head, noisy))
    assert np.array_equal(plain, head)
    assert not cleared[~ndimage.binary_dilation(inside, iterations=5)].any()
    assert abs(cleared - head)[ndimage.binary_erosion(inside, iterations=3)].max() < 0.03 * head.max()


def test_the_brain_outline_alone_earns_no_agreement():
    image, brain = template()
    assert abs(agreement(brain * np.random.default_rng(0).normal(1, 0.1, brain.shape))) < 0.15
    assert agreement(image[:, ::-1]) < 0.4


def test_a_scan_that_is_no_head_is_refused():
    with pytest.raises(InputError, match="--prepared"):
        register(Image(np.ones((20, 20, 20, 1), np.float32), np.eye(4)))


def test_prepared_scans_do_not_depend_on_their_axis_order(tmp_path):
    volume = np.pad(np.random.default_rng(0).uniform(1, 2, (10, 14, 12)), 2).astype(np.float32)
    upright = nib.Nifti1Image(volume, np.diag([2, 2, 2, 1]))
    nib.save(upright, tmp_path / "ras.nii")
    nib.save(upright.as_reoriented([[2, 1], [0, -1], [1, 1]]), tmp_path / "psr.nii")
    load = LoadT1d({"shape": [1, 16, 16, 16]}, prepared=True)
    first, second = (load({"image": tmp_path / name})["image"] for name in ("ras.nii", "psr.nii"))
    torch.testing.assert_close(first, second, atol=1e-4, rtol=0)
    assert first[first != 0].mean().abs() < 1e-4
    assert first[first != 0].std() == pytest.approx(1, abs=0.01)


def test_a_real_head_registers_with_its_white_matter_on_the_templates(real_data):
    from nilearn.datasets import load_mni152_gm_template, load_mni152_wm_template

    image = read_image(sorted((real_data / "ixi_t1" / "images").iterdir())[0])
    aligned = resample(image.array[..., 0], register(image)[0], (96,) * 3)
    grey, white = (
        aligned[resample(file.get_fdata(dtype=np.float32), np.linalg.inv(file.affine) @ GRID, (96,) * 3) > 0.9]
        for file in (load_mni152_gm_template(), load_mni152_wm_template())
    )
    assert np.quantile(white, 0.25) > np.median(grey)
