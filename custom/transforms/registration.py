"""Affine registration of a T1-weighted head to the MNI152 template that nilearn ships."""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from custom.data.image import Image
from custom.errors import InputError

SIDE = 96
# 2 mm voxels in a cube around the template's brain.
GRID = np.array([[2.0, 0, 0, -95], [0, 2, 0, -112], [0, 0, 2, -90], [0, 0, 0, 1]])
LEAST_AGREEMENT = 0.4  # good fits reach 0.6 to 0.8; one that is 16 mm off, or back to front, 0.2 to 0.35
_CROWN = 55.0  # mm from the top of the scalp down to where the cap's centre is found
_CAP_CENTRE = np.array([0.0, -4.0, 55.0])  # of that cap, in the template
_NOISE_MM, _TISSUE_ROUGHNESS = 3.0, 0.6  # over this distance, tissue is less than this share as rough as noise


class Template(NamedTuple):
    """On `GRID`."""

    image: np.ndarray
    brain: np.ndarray


def resample(array: np.ndarray, voxels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`array` on a grid of `shape`, whose indices `voxels` (4, 4) takes to the array's. Shrinking blurs first."""
    steps = np.linalg.norm(voxels[:3, :3], axis=1)
    blurred = ndimage.gaussian_filter(array, np.sqrt(np.maximum(steps**2 - 1, 0)) / 2.355)
    return ndimage.affine_transform(blurred, voxels, output_shape=shape, order=1, mode="grid-constant")


@cache
def template() -> Template:
    from nilearn.datasets import load_mni152_template

    file = load_mni152_template(resolution=1)
    image = resample(file.get_fdata(dtype=np.float32), np.linalg.inv(file.affine) @ GRID, (SIDE,) * 3)
    return Template(image, ndimage.binary_fill_holes(ndimage.binary_closing(image > 0.2, iterations=2)))


def agreement(aligned: np.ndarray) -> float:
    """How well an unmasked scan on `GRID` shows the template's anatomy: the correlation of their details, 0 to 1.

    Only voxels 8 mm and more inside the brain count, so the brain's outline cannot raise it.
    """
    image, brain = template()
    deep = ndimage.binary_erosion(brain, iterations=4)
    coverage = ndimage.gaussian_filter(deep.astype(np.float32), 6) + 1e-6
    details = [
        (ndimage.gaussian_filter(volume, 1.5) - ndimage.gaussian_filter(volume * deep, 6) / coverage)[deep]
        for volume in (image, aligned)
    ]
    return float(np.corrcoef(details)[0, 1]) if details[1].std() > 0 else 0.0


def without_noisy_air(image: Image) -> Image:
    """The scan with dark air, if it has bright noise there, as an MP2RAGE has wherever it finds no signal.

    Such noise changes from one voxel to the next by far more than tissue does, which tells the head from it.
    """
    volume = image.array[..., 0]
    faces = np.concatenate([np.take(volume, [0, -1], axis).ravel() for axis in range(3)])
    black, white = np.quantile(volume[::2, ::2, ::2], [0.001, 0.99])
    low, high = np.quantile(faces, [0.25, 0.75])
    if (low + high) / 2 - black < 0.25 * (white - black) or high - low < 0.1 * (white - black):
        return image
    roughness = np.abs(volume - ndimage.uniform_filter(volume, 3))
    air = np.concatenate([np.take(roughness, [0, -1], axis).ravel() for axis in range(3)]).mean()
    smooth = ndimage.gaussian_filter(roughness, np.maximum(_NOISE_MM / image.spacing, 1)) < _TISSUE_ROUGHNESS * air
    parts, count = ndimage.label(smooth)
    if not count:
        return image
    head = ndimage.binary_fill_holes(parts == np.bincount(parts.ravel())[1:].argmax() + 1)
    head = ndimage.distance_transform_edt(~head, image.spacing) <= _NOISE_MM
    return replace(image, array=np.where(head, volume - black, 0).astype(np.float32)[..., None])


def register(image: Image) -> tuple[np.ndarray, float]:
    """The (4, 4) matrix from `GRID`'s voxels to the scan's, and the `agreement` that it reaches."""
    volume, to_scan = image.array[..., 0], np.linalg.inv(image.affine)
    if min(np.array(volume.shape) * image.spacing) < 90 or volume.min() == volume.max():
        raise InputError(
            f"{image.name} cannot be registered to MNI152: it is blank, or spans under 90 mm. "
            "Give a whole-head T1 scan, or set --prepared true for scans that are already aligned."
        )
    # Only the top of the head is a landmark: how much neck a scan holds varies.
    start = np.eye(4)
    start[:3, 3] = _cap_centre(image) - _CAP_CENTRE
    wide = GRID @ _shift(-16)
    moving = resample(volume, to_scan @ start @ wide, (SIDE + 32,) * 3)
    moving = np.clip(moving / (np.quantile(moving[moving > moving.mean()], 0.99) or 1), 0, 1)
    best: tuple[np.ndarray, float] = (np.eye(4), -1.0)
    for nod in (0, -20, 20, -40):
        voxels = to_scan @ start @ _optimise(_to_itk(moving, wide), np.radians(nod)) @ GRID
        best = max(best, (voxels, agreement(resample(volume, voxels, (SIDE,) * 3))), key=lambda found: found[1])
        if best[1] > LEAST_AGREEMENT + 0.15:
            break
    if best[1] < LEAST_AGREEMENT:
        raise InputError(
            f"{image.name} failed to register to MNI152: its agreement with the template is {best[1]:.2f}, under "
            f"{LEAST_AGREEMENT}. Check that it is a T1 head with a true orientation, or set --prepared true for "
            "scans that are already aligned."
        )
    return best


def _shift(voxels: float) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, 3] = voxels
    return matrix


def _cap_centre(image: Image) -> np.ndarray:
    steps = np.maximum(np.round(4 / image.spacing), 1).astype(int)
    coarse = ndimage.uniform_filter(image.array[:: steps[0], :: steps[1], :: steps[2], 0], 3)
    points = (np.argwhere(coarse > coarse.mean()) * steps) @ image.affine[:3, :3].T + image.affine[:3, 3]
    return points[points[:, 2] > np.quantile(points[:, 2], 0.999) - _CROWN].mean(0)


def _to_itk(array: np.ndarray, grid: np.ndarray) -> Any:
    """Both images have RAS axes, so ITK's own convention never enters."""
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(array.T.astype(np.float32))
    image.SetSpacing(np.diag(grid)[:3].tolist())
    image.SetOrigin(grid[:3, 3].tolist())
    return image


def _optimise(moving: Any, nod: float) -> np.ndarray:
    """A (4, 4) map from the template's millimetres to the moving image's: rigid first, then affine."""
    import SimpleITK as sitk

    image, brain = template()
    # The template has no skull. A rim of its dark background matches the fluid and bone around a real brain.
    fixed, region = _to_itk(image, GRID), _to_itk(ndimage.binary_dilation(brain, iterations=2), GRID) > 0

    def fit(transform: Any, shrink: list[int], step: float) -> None:
        method = sitk.ImageRegistrationMethod()
        method.SetNumberOfWorkUnits(1)  # several would sum in a varying order
        method.SetMetricAsMattesMutualInformation(32)
        method.SetMetricFixedMask(region)
        method.SetMetricSamplingStrategy(method.REGULAR)
        method.SetMetricSamplingPercentagePerLevel([min(factor**3 / 64, 1) for factor in shrink], seed=1)
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(
            step, 0.02, 100, relaxationFactor=0.7, gradientMagnitudeTolerance=1e-8
        )
        method.SetOptimizerScalesFromPhysicalShift()
        method.SetShrinkFactorsPerLevel(shrink)
        method.SetSmoothingSigmasPerLevel([0.7 * factor for factor in shrink])
        method.SetInitialTransform(transform, inPlace=True)
        method.Execute(fixed, moving)

    rigid, affine = sitk.Similarity3DTransform(), sitk.AffineTransform(3)
    rigid.SetCenter(_CAP_CENTRE.tolist())
    rigid.SetRotation((1, 0, 0), nod)
    rigid.SetScale(0.9)  # the template is larger than most brains
    try:
        fit(rigid, [4], 3.0)
        affine.SetCenter(rigid.GetCenter())
        affine.SetMatrix(rigid.GetMatrix())
        affine.SetTranslation(rigid.GetTranslation())
        fit(affine, [3, 2], 1.0)
    except RuntimeError:  # the images slid apart, which the agreement will show
        pass
    matrix = np.eye(4)
    matrix[:3, :3] = np.reshape(affine.GetMatrix(), (3, 3))
    matrix[:3, 3] = affine.TransformPoint((0, 0, 0))
    return matrix
