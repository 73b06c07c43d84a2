"""Loads T1 volumes and X-rays for MedIDL."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import PIL.Image
import torch
from monai.transforms import Transform

from custom.data.image import Image
from custom.data.radiographs import read_radiograph
from custom.data.volumes import read_image
from custom.errors import InputError
from custom.transforms.borders import inside_borders
from custom.transforms.graphs import source_of
from custom.transforms.registration import SIDE, register, resample, template, without_noisy_air
from custom.transforms.tissue import grey_matter


def resized(picture: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Bicubic, with antialiasing."""
    return np.array(PIL.Image.fromarray(picture).resize((columns, rows), PIL.Image.Resampling.BICUBIC))


class LoadXRayd(Transform):
    """Sets `image` to (1, rows, columns) of the size in `inputs`, from 0 to 1.

    With `cut_borders` it shows only the `film`, whose top, bottom, left and right in the file's pixels are added.
    """

    def __init__(self, inputs: Mapping[str, Any], cut_borders: bool = False) -> None:
        self.size, self.cut_borders = list(inputs["shape"][1:]), cut_borders

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        picture = read_radiograph(source_of(data))
        rows, columns = inside_borders(picture) if self.cut_borders else (slice(0, length) for length in picture.shape)
        picture = resized(picture[rows, columns], *self.size)
        image = torch.from_numpy((picture - picture.min()) / (np.ptp(picture) or 1))[None]
        return {**data, "image": image, "film": torch.tensor([rows.start, rows.stop, columns.start, columns.stop])}


def central_slices(volume: np.ndarray) -> np.ndarray:
    """(3, side, side): a sagittal, a coronal and an axial slice through the ventricles of a cube in MNI space."""
    x, y, z = (round(share * len(volume)) for share in (0.46, 0.52, 0.54))
    return np.stack([volume[x], volume[:, y], volume[:, :, z]])


def rescaling(old: int, new: int) -> np.ndarray:
    """From the voxels of a cube of `new` a side to those of the same cube with `old`."""
    matrix = np.diag([old / new] * 3 + [1.0])
    matrix[:3, 3] = (old / new - 1) / 2
    return matrix


class LoadT1d(Transform):
    """Sets `image` to a cube (1, side, side, side): registered to MNI152, masked to the brain, and z-scored in it.

    Adds `to_scan`, the (4, 4) matrix from the cube's voxels to the file's; and, for the report, `alignment`, three
    slices before masking, and their `agreement` with the template.

    Args:
        inputs: from `describe_inputs`.
        prepared: the scans already share one space and are masked, so the cube is their whole field of view.
        grey: in place of z-scores, each voxel's share of grey matter, after bias correction.
    """

    def __init__(self, inputs: Mapping[str, Any], prepared: bool = False, grey: bool = False) -> None:
        self.side, self.prepared, self.grey = inputs["shape"][1], prepared, grey

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image, shape, checks = read_image(source_of(data)), (self.side,) * 3, {}
        volume = image.array[..., 0]
        if image.array.shape[3] > 1 or min(volume.shape) < 2:
            raise InputError(f"{image.name} has shape {image.array.shape}, but the modality t1 needs one 3D volume.")
        if self.prepared:
            voxels = self._field_of_view(image)
            brain = resample((volume != 0).astype(np.float32), voxels, shape) > 0.5
        else:
            image = without_noisy_air(image)
            volume, (standard, score) = image.array[..., 0], register(image)
            voxels = standard @ rescaling(SIDE, self.side)
            brain = resample(template().brain.astype(np.float32), rescaling(SIDE, self.side), shape) > 0.5
            slices = central_slices(resample(volume, standard, (SIDE,) * 3))
            grey = (255 * slices / np.quantile(slices, 0.98)).clip(0, 255).astype(np.uint8)
            checks = {"alignment": torch.from_numpy(grey), "agreement": torch.tensor(score)}
        cube = resample(volume, voxels, shape)
        if not brain.any() or not cube[brain].std():
            raise InputError(f"{image.name} is blank. Export it again.")
        if self.grey:
            cube = grey_matter(cube, brain)
        else:
            cube = np.where(brain, (cube - cube[brain].mean()) / cube[brain].std(), 0).astype(np.float32)
        return {**data, **checks, "image": torch.from_numpy(cube)[None], "to_scan": torch.from_numpy(voxels)}

    def _field_of_view(self, image: Image) -> np.ndarray:
        """An upright cube around the scan, so that the order of its axes makes no difference."""
        shape = np.array(image.array.shape[:3])
        step = (shape * image.spacing).max() / self.side
        grid = np.diag([step, step, step, 1.0])
        grid[:3, 3] = (image.affine @ [*(shape - 1) / 2, 1])[:3] - step * (self.side - 1) / 2
        return np.linalg.inv(image.affine) @ grid
