"""Cardiac scans as a segmenter takes them: slices last, intensities scaled, pixels of one size."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from torch import Tensor
from torch.nn import functional

from custom.data.image import Image
from custom.data.outlines import (
    check_labels,
    outlined_scans,
    read_outlines,
    read_scan,
    scans_of,
    slices_last,
)
from custom.data.subject import Scan
from custom.errors import InputError
from custom.heart.structures import LONG_AXES, STRUCTURES, VENTRICLES

MAX_FIELD_MM = 1500
MIN_FIELD_MM = 30


@dataclass(frozen=True)
class Original:
    """A scan as it was read, which travels with its sample so that the mask can return to its grid."""

    scan: Scan
    image: Image
    outlines: dict[int, np.ndarray]  # the true masks by frame, slices last
    structures: tuple[str, ...]  # what those masks outline


def scale_frames(frames: np.ndarray, percentiles: Sequence[float] = (1, 99)) -> Tensor:
    """(X, Y, Z, T) to (T, X, Y, Z), each frame's percentiles at 0 and 1. Padding with the lowest value is ignored."""
    scaled = torch.empty(frames.shape[3], *frames.shape[:3])
    for index in range(len(scaled)):
        frame = frames[..., index]
        sample = frame[::2, ::2].ravel("K")
        values = sample[sample > sample.min()]
        low, high = np.percentile(values, percentiles) if len(values) else (sample[0], sample[0])
        low = low if high > low else sample.min()
        scaled[index] = torch.from_numpy((frame - np.float32(low)) / np.float32(high - low or 1))
    return scaled.clamp_(0, 1.5)


def resample_plane(frames: Tensor, size: Sequence[int]) -> Tensor:
    """Resample frames (T, X, Y, Z) to `size` pixels over the same field of view, averaging any much finer pixels."""
    fine = frames.shape[1] > 1.5 * size[0] or frames.shape[2] > 1.5 * size[1]
    return functional.interpolate(frames.movedim(3, 1), tuple(size), mode="bilinear", antialias=fine).movedim(1, 3)


def _field_mm(image: Image) -> np.ndarray:
    field = slices_last(np.multiply(image.array.shape[:3], image.spacing), image)[:2]
    if field.max() > MAX_FIELD_MM or field.min() < MIN_FIELD_MM:
        raise InputError(
            f"{image.name} says that its slices measure {field[0]:.4g} x {field[1]:.4g} mm, outside the limits of "
            f"{MIN_FIELD_MM} to {MAX_FIELD_MM} mm. Correct the voxel size or its unit in the header."
        )
    return field


def network_frames(frames: np.ndarray, image: Image, spacing: float, scale: bool = True) -> Tensor:
    """Make the network's input (T, x, y, Z), with pixels of `spacing` mm, from `frames` (X, Y, Z, T) of `image`."""
    size = np.rint(_field_mm(image) / spacing).astype(int).tolist()
    return resample_plane(scale_frames(frames) if scale else torch.from_numpy(frames).movedim(3, 0), size)


class LoadOutlinesd(Transform):
    """Add `_outlined`: the outlined frames at the scan's resolution, from which `RandHeartPatchd` cuts patches.

    Args:
        spacing: the network's pixel size in mm. Only scans with much finer pixels are resampled here.
        labels: the masks' values of `rv`, `myocardium` and `lv`, where the layout doesn't fix them.
        views: the views to use; all if not given.
    """

    def __init__(
        self,
        spacing: float,
        labels: Mapping[str, int] = VENTRICLES,
        views: str | Sequence[str] | None = None,
    ) -> None:
        self.spacing, self.labels, self.views = spacing, check_labels(labels), views

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        stacks = []
        for scan in outlined_scans(scans_of(data, self.views)):
            image = read_scan(scan)
            for frame, mask in read_outlines(scan, image, self.labels).items():
                planes = slices_last(image.array, image)[..., [frame]]
                stacks.append(self._stack(planes, mask, _field_mm(image)) | {"view": scan.get("view", "sax")})
        if not stacks:
            raise InputError("No frame is outlined. Give a mask that is not empty, or leave this subject out.")
        return {**data, "_outlined": stacks}

    def _stack(self, frame: np.ndarray, mask: np.ndarray, field: np.ndarray) -> dict[str, Any]:
        image, labels = scale_frames(frame), torch.from_numpy(mask.copy()).movedim(2, 0)
        if (field / mask.shape[:2]).min() < self.spacing / 1.5:
            size = np.rint(field / self.spacing).astype(int).tolist()
            image = resample_plane(image, size)
            labels = functional.interpolate(labels[None], size, mode="nearest-exact")[0]
        inside = np.argwhere(mask.any(2))
        return {
            "image": image[0].movedim(2, 0).half().contiguous(),
            "mask": labels.contiguous(),
            "spacing": (field / labels.shape[1:]).tolist(),
            "centre": ((inside.min(0) + inside.max(0) + 1) / 2 / mask.shape[:2] * field).tolist(),
            "structures": np.stack([(mask == label).any((0, 1)) for label in VENTRICLES.values()], axis=1).tolist(),
        }


class LoadHeartd(Transform):
    """Read a subject's scans for segmenting. `SplitScansd` then makes a sample of each.

    A sample has `image` (T, X, Y, Z), with the frames as channels, and `original`. Given only `{"image": path}`, it
    returns that one sample, and needs no `SplitScansd`.

    Args:
        spacing: the network's pixel size in mm.
        slice_spacing: the network's slice distance in mm; slices stay as they are if not given.
        views: the views to use; all if not given.
        labels: read the true masks too, with these values of `rv`, `myocardium` and `lv` where the layout fixes none.
        outlined_only: keep just the outlined frames.
        scale: false leaves the intensities to an inferer that scales them itself.
    """

    def __init__(
        self,
        spacing: float,
        slice_spacing: float | None = None,
        views: str | Sequence[str] | None = None,
        labels: Mapping[str, int] | None = None,
        outlined_only: bool = False,
        scale: bool = True,
    ) -> None:
        self.spacing, self.slice_spacing, self.views, self.scale = spacing, slice_spacing, views, scale
        self.labels, self.outlined_only = None if labels is None else check_labels(labels), outlined_only

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        scans = scans_of(data, self.views)
        outlined = outlined_scans(scans) if self.labels else []
        samples = [self._sample(scan, scan in outlined) for scan in (outlined if self.outlined_only else scans)]
        if self.labels and not any(sample["original"].outlines for sample in samples):
            raise InputError("No frame is outlined. Give a mask that is not empty, or leave this subject out.")
        if "scans" in data:
            return {**data, "_samples": samples}
        image = samples[0]["original"].image
        meta = {"spatial_shape": image.array.shape[:3], "original_affine": image.affine, "affine": image.affine}
        return {**data, **samples[0], "image_meta_dict": meta}

    def _sample(self, scan: Scan, with_masks: bool) -> dict[Hashable, Any]:
        image = read_scan(scan)
        outlines: dict[int, np.ndarray] = {}
        structures: list[str] = []
        if with_masks and self.labels:
            outlines = read_outlines(scan, image, self.labels)
            # People outline different chambers in a long axis, so one that they drew nowhere is not scored.
            drawn = {name for name, label in STRUCTURES.items() if any(label in mask for mask in outlines.values())}
            scored = drawn if scan.get("view") in LONG_AXES else VENTRICLES
            structures = [name for name in scan["masks"][0].get("labels", self.labels) if name in scored]
        frames = slices_last(image.array, image)
        if self.outlined_only and outlines:
            frames, outlines = frames[..., list(outlines)], dict(enumerate(outlines.values()))
        resampled = network_frames(frames, image, self.spacing, self.scale)
        if self.slice_spacing and frames.shape[2] > 1:
            depth = max(round(frames.shape[2] * image.spacing[image.slice_axis] / self.slice_spacing), 1)
            size = resampled.shape[1:3]
            resampled = functional.interpolate(resampled.flatten(1, 2), depth, mode="linear").unflatten(1, size)
        return {"image": resampled, "original": Original(scan, image, outlines, tuple(structures))}


class SplitScansd(Transform):
    """Make one sample for each scan that `LoadHeartd` read."""

    def __call__(self, data: Mapping[Hashable, Any]) -> list[dict[Hashable, Any]]:
        return [{**data, **sample} for sample in data.get("_samples", [{}])]
