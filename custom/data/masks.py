"""A scan's outlines, checked against its grid."""

import itertools
from dataclasses import replace

import numpy as np
from nibabel import orientations
from scipy import ndimage

from custom.data.image import Image
from custom.data.segments import is_nrrd, merge_segments, uncropped
from custom.data.subject import Scan
from custom.data.volumes import read_image
from custom.errors import InputError
from custom.heart.structures import LONG_AXES, LV, STRUCTURES


def read_masks(scan: Scan, image: Image) -> dict[int, np.ndarray]:
    """Each outlined frame's uint8 (X, Y, Z) mask on `image`'s grid, by 0-based frame.

    A frame with nothing drawn on it is not outlined. Where a mask states its `labels`, they become `STRUCTURES`.
    """
    outlines = {}
    frames = image.array.shape[3]
    for mask in scan.get("masks", []):
        drawn, named = merge_segments(mask, read_image(mask["source"]))
        array = _on_grid(drawn, image, cropped=is_nrrd(mask))
        array = _relabel(array, drawn.name, None if named or mask.get("either_order") else mask.get("labels"))
        array = _lv_third(array) if mask.get("either_order") and not named else array
        if named and scan.get("view") not in LONG_AXES:  # only a long axis has atria
            array = array * (array <= LV)
        first = 0
        if array.shape[3] == 1 and frames > 1:
            if "frame" not in mask:
                raise InputError(
                    f"{drawn.name} outlines one frame, but {image.name} has {frames}. "
                    "Say which in a column mask_frame (counted from 1), or give a 4D mask."
                )
            if not 0 <= (first := mask["frame"]) < frames:
                raise InputError(f"{drawn.name} is said to outline frame {first + 1}, but {image.name} has {frames}.")
        elif array.shape[3] != frames:
            raise InputError(
                f"{drawn.name} has {array.shape[3]} frames, but {image.name} has {frames}. "
                "Save the mask with every frame, leaving those without outlines empty."
            )
        for frame in np.flatnonzero(array.any(axis=(0, 1, 2))):
            outlines[first + int(frame)] = np.ascontiguousarray(array[..., frame])
    return dict(sorted(outlines.items()))


def _on_grid(mask: Image, image: Image, cropped: bool) -> np.ndarray:
    """The mask's voxels in the image's order. The same grid stored with flipped or swapped axes will do.

    It may be `cropped` to a part of that grid.
    """
    if image.stored_affine is not None and not np.allclose(mask.spacing, image.spacing, rtol=0.01):
        image = replace(image, affine=image.stored_affine)  # the mask has lost its size as the scan had
    array, affine, shape = mask.array, mask.affine, image.array.shape
    if shape[2] == 1 and array.shape[2:] == (shape[3], 1):  # (X, Y, T)
        array = array.swapaxes(2, 3)
    apart = []
    for grid in _grids(image):
        order = orientations.io_orientation(np.linalg.solve(grid, affine))
        turned = orientations.apply_orientation(array, order)
        if turned.shape[:3] == shape[:3]:
            corners = np.array([[*corner, 1] for corner in itertools.product(*((0, n - 1) for n in shape[:3]))]).T
            places = affine @ orientations.inv_ornt_aff(order, array.shape) @ corners
            if np.abs(np.linalg.solve(grid, places) - corners).max() < 0.5:
                return turned
            apart.append(np.linalg.norm(grid @ corners - places, axis=0).max())
    if cropped and not apart and (whole := uncropped(replace(mask, array=array), shape, _grids(image))) is not None:
        return whole
    # Without a believable place, only the order of the voxels is left to go by.
    if mask.placed and image.placed and apart:
        difference = f"their voxels lie up to {apart[0]:.1f} mm apart"
    elif array.shape[:3] != shape[:3] or (mask.placed and image.placed):
        difference = f"it has shape {mask.array.shape[:3]}, the image {shape[:3]}"
    elif np.isclose(mask.spacing, image.spacing, rtol=0.01)[np.array(shape[:3]) > 1].all():
        return array
    else:
        difference = (
            f"its voxels measure {mask.spacing.round(2).tolist()} mm, the image's {image.spacing.round(2).tolist()}"
        )
    raise InputError(f"{mask.name} is on another grid than {image.name}: {difference}. Resample the mask to the image.")


def _grids(image: Image) -> list[np.ndarray]:
    """Our affine for the image, and the one that ITK and 3D Slicer may use if its header holds two or none."""
    if image.header is None or "qform_code" not in image.header:
        return [image.affine]
    if image.header["qform_code"]:
        return [image.affine, image.header.get_qform()]
    return [image.affine] if image.header["sform_code"] else [image.affine, np.diag([*image.spacing * (-1, -1, 1), 1])]


def _relabel(array: np.ndarray, name: str, labels: dict[str, int] | None) -> np.ndarray:
    whole = np.rint(array)
    if whole.min() < 0 or whole.max() > 255 or np.abs(array - whole).max() > 0.01:
        raise InputError(
            f"{name} is not a mask: its values ({array.min():g} to {array.max():g}) "
            "are not whole numbers from 0 to 255. Check the path, or resample it by nearest neighbour."
        )
    values = whole.astype(np.uint8)
    if labels is None:
        return values
    lookup = np.full(256, 255, np.uint8)
    lookup[[0, *labels.values()]] = [0, *(STRUCTURES[structure] for structure in labels)]
    relabelled = lookup[values]
    if relabelled.max() == 255:
        raise InputError(
            f"{name} has the value {values[relabelled == 255][0]}, but its labels are {labels}. Correct the mask."
        )
    return relabelled


def _lv_third(array: np.ndarray) -> np.ndarray:
    """With 1 and 3 swapped, if it is 1 that the myocardium lies around."""
    in_plane = ndimage.generate_binary_structure(2, 1)[..., None]
    frame = array[..., np.count_nonzero(array, axis=(0, 1, 2)).argmax()]
    rims = (frame[ndimage.binary_dilation(frame == value, in_plane) & (frame != value)] for value in (1, 3))
    first, third = (np.count_nonzero(rim == 2) / max(rim.size, 1) for rim in rims)
    return np.array([0, 3, 2, 1, *range(4, 256)], np.uint8)[array] if first > third else array
