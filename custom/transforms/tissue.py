"""Grey matter in a T1-weighted brain."""

import numpy as np
from scipy import ndimage

_COARSE = 24  # voxels a side, on which the smooth bias field is estimated


def without_bias(cube: np.ndarray, brain: np.ndarray) -> np.ndarray:
    """`cube` divided by its bias field, which N4 (Tustison et al., 2010) estimates inside `brain`."""
    import SimpleITK as sitk

    image, shrink = sitk.GetImageFromArray(cube.astype(np.float32)), [max(len(cube) // _COARSE, 1)] * 3
    tissue = sitk.GetImageFromArray((brain & (cube > 0.5 * np.median(cube[brain]))).astype(np.uint8))
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.SetNumberOfWorkUnits(1)  # several would sum in a varying order
    n4.SetMaximumNumberOfIterations([25, 25])
    n4.Execute(sitk.Shrink(image, shrink), sitk.Shrink(tissue, shrink))
    return cube / np.exp(sitk.GetArrayFromImage(n4.GetLogBiasFieldAsImage(image)))


def grey_matter(cube: np.ndarray, brain: np.ndarray) -> np.ndarray:
    """Each voxel's share of grey matter, from where it lies between the intensities of fluid, grey and white."""
    cube = cube - min(cube[brain].min(), 0)  # a z-scored scan has no logarithm
    corrected = without_bias(cube, brain)
    # The mask's rim holds bone and fat.
    inner = ndimage.binary_erosion(brain, iterations=max(len(cube) // 48, 1))
    values = corrected[inner if inner.sum() > 100 else brain]
    means = np.quantile(values, [0.03, 0.4, 0.85])
    for _ in range(10):
        kinds = np.searchsorted((means[1:] + means[:-1]) / 2, values)
        means = np.array([np.median(values[kinds == k]) if (kinds == k).any() else means[k] for k in range(3)])
    return (np.interp(corrected, means, [0, 1, 0]) * brain).astype(np.float32)
