"""Grey matter in a T1-weighted brain."""

import numpy as np

_COARSE = 24  # voxels a side, on which the smooth bias field is estimated
# Where pure fluid, grey and white lie among a brain's intensities. Fitted clusters jump between scans of one head.
_TISSUES = (0.03, 0.4, 0.8)


def without_bias(cube: np.ndarray, brain: np.ndarray) -> np.ndarray:
    """`cube` divided by its bias field, which N4 (Tustison et al., 2010) estimates inside `brain`."""
    import SimpleITK as sitk

    image, shrink = sitk.GetImageFromArray(cube.astype(np.float32)), [max(len(cube) // _COARSE, 1)] * 3
    tissue = sitk.GetImageFromArray((brain & (cube > 0.3 * np.median(cube[brain]))).astype(np.uint8))
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.SetNumberOfWorkUnits(1)  # several would sum in a varying order
    n4.SetMaximumNumberOfIterations([60, 40])
    n4.SetBiasFieldFullWidthAtHalfMaximum(0.3)
    n4.SetConvergenceThreshold(1e-5)
    n4.Execute(sitk.Shrink(image, shrink), sitk.Shrink(tissue, shrink))
    return cube / np.exp(sitk.GetArrayFromImage(n4.GetLogBiasFieldAsImage(image)))


def grey_matter(cube: np.ndarray, brain: np.ndarray) -> np.ndarray:
    """Each voxel's share of grey matter, from where it lies between the intensities of fluid, grey and white."""
    cube = cube - min(cube[brain].min(), 0)  # a z-scored scan has no logarithm
    corrected = without_bias(cube, brain)
    return (np.interp(corrected, np.quantile(corrected[brain], _TISSUES), [0, 1, 0]) * brain).astype(np.float32)
