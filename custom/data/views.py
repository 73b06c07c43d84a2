"""A subject's cines, and which of their slices stands for which view."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from custom.data.image import Image
from custom.data.subject import Scan, Subject
from custom.data.volumes import read_image
from custom.data.voxels import require_voxel_size
from custom.errors import InputError
from custom.heart.direction import apex_first, true_normal
from custom.heart.structures import LEVELS, LONG_AXES

UNNAMED = "cine"  # a single slice whose view nothing tells
VIEWS = (*LEVELS, *LONG_AXES, UNNAMED)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cine:
    """A scan over time. `stills` are the ED and ES files of its view, which may hold the outlines.

    `files` are what its frames were read from, each with its own axes: the scan, or else the stills.
    """

    scan: Scan
    image: Image
    stills: Sequence[Scan] = ()
    files: Sequence[tuple[Scan, Image]] = ()

    def planes(self, array: np.ndarray) -> np.ndarray:
        """A view of (X, Y, Z, ...) voxels as (slices, H, W, ...)."""
        return np.moveaxis(array, self.image.slice_axis, 0)

    @property
    def slices(self) -> int:
        return self.image.array.shape[self.image.slice_axis]

    @property
    def pixel_size(self) -> np.ndarray:
        return np.delete(self.image.spacing, self.image.slice_axis)

    def views(self) -> dict[str, int]:
        """The slice that stands for each view."""
        view = self.scan.get("view")
        if view in LONG_AXES:
            return {view: self.slices // 2}
        if self.slices == 1:
            return {"mid" if view == "sax" else UNNAMED: 0}
        if self.slices <= 3:
            levels = dict(zip(LEVELS if self.slices == 3 else ("basal", "mid"), range(self.slices), strict=True))
        else:
            levels = {name: round(share * (self.slices - 1)) for name, share in LEVELS.items()}
        return {name: self.slices - 1 - index for name, index in levels.items()} if self._apex_first else levels

    def all_slices(self) -> list[int]:
        """In the file's order; reversed where only the anatomy can tell the base, and finds it last."""
        return list(range(self.slices))[:: -1 if self._normal is None and self._apex_first else 1]

    @property
    def _normal(self) -> np.ndarray | None:
        return true_normal(self.image.affine[:3, self.image.slice_axis]) if self.image.placed else None

    @cached_property
    def _apex_first(self) -> bool:
        pictures = self.planes(self.image.array), self.pixel_size
        return self.scan.get("view") not in LONG_AXES and apex_first(normal=self._normal, pictures=pictures)


def scans_of(data: Mapping[str, Any]) -> list[Scan]:
    """A subject's scans, or the one that MONAI Label names."""
    return data["scans"] if "scans" in data else [Scan(source=str(data["image"]), stem="image")]


def read_cine(scans: Sequence[Scan], index: int) -> Cine:
    """The cine that starts at `scans[index]`. A still is joined with the other stills of its view."""
    scan = scans[index]
    stills = [other for other in scans if "phase" in other and other.get("view") == scan.get("view")]
    if "phase" in scan:
        images = [read_image(still["source"]) for still in stills]
        if len({image.array.shape for image in images}) > 1:
            raise InputError(f"{images[0].name} and {images[-1].name} differ in shape. Give frames of one cine.")
        image = replace(require_voxel_size(images[0]), array=np.concatenate([one.array for one in images], axis=3))
        files = list(zip(stills, images, strict=True))
        return Cine(Scan(**{**scan, "masks": []}), image, stills, files)  # type: ignore[typeddict-item]
    image = stored = read_image(scan["source"])
    if image.array.shape[3] == 1:
        stacked = 1 < image.array.shape[2] <= 20 and image.spacing[2] >= max(5, 2 * image.spacing[0])
        if stacked and scan.get("view") not in LONG_AXES:
            raise InputError(
                f"{image.name} has {image.array.shape[2]} slices {image.spacing[2]:.3g} mm apart and no time axis. "
                "Give the cine, as (x, y, slice, time)."
            )
        image = replace(image, array=image.array.swapaxes(2, 3))
    return Cine(scan, require_voxel_size(image), stills, [(scan, stored)])


def cine_indices(scans: Sequence[Scan]) -> list[int]:
    """The scans that are cines; for a view that has only its ED and ES frames, the first of them."""
    indices = [index for index, scan in enumerate(scans) if "phase" not in scan]
    for index, scan in enumerate(scans):
        if all(scans[other].get("view") != scan.get("view") for other in indices):
            indices.append(index)
    return sorted(indices, key=lambda index: "view" not in scans[index])


def find_views(scans: Sequence[Scan], views: Sequence[str]) -> Iterator[tuple[int, Cine, dict[str, int]]]:
    """For each cine that gives some of `views`: its place in `scans`, the cine, and those views' slices."""
    wanted, seen, spare = set(views), set(), None
    for index in cine_indices(scans):
        view = scans[index].get("view")
        possible = {view} if view in LONG_AXES else set(LEVELS) if view else {*LEVELS, UNNAMED}
        if not possible & wanted and (view or len(wanted) < len(views)):
            seen.add(view or UNNAMED)
            continue
        cine = read_cine(scans, index)
        offered = cine.views()
        seen |= set(offered)
        if found := {name: offered[name] for name in views if name in wanted and name in offered}:
            wanted -= set(found)
            yield index, cine, found
        elif spare is None and (UNNAMED in offered or list(views) == [UNNAMED]):
            spare = index, cine
    if len(wanted) < len(views):
        return
    if spare is None:
        raise InputError(
            f"Its scans give the views {', '.join(sorted(seen)) or 'none'}, but the model reads {', '.join(views)}. "
            "Give a cine of one of those, or set views when training."
        )
    index, cine = spare
    name = next((name for name in ("mid", "4ch") if name in views), views[0])
    logger.warning("%s is read as the view %s. A table with a column for each view says which.", cine.image.name, name)
    yield index, cine, {name: cine.views().get("mid", 0)}


def infer_views(cohort: Sequence[Subject], views: Sequence[str] | str | None = None) -> list[str]:
    """The views that a model of this cohort reads: `views` if given, else all that its scans give."""
    if views is not None:
        names = [name.strip().lower() for name in (views.split(",") if isinstance(views, str) else map(str, views))]
        names = [level for name in names for level in (LEVELS if name == "sax" else [name])]
        if not names or not set(names) <= set(VIEWS):
            raise InputError(f"views is {views!r}: choose from {', '.join(VIEWS)}, or sax for the first three.")
        return list(dict.fromkeys(names))
    readable = [subject["scans"] for subject in cohort if "error" not in subject]
    cines = [(scans, index) for scans in readable for index in cine_indices(scans)]
    found = {scans[index].get("view") for scans, index in cines}
    for kind in ("sax", None):
        # Only the voxels tell a stack from a single slice; a few scans speak for the rest.
        for scans, index in islice((cine for cine in cines if cine[0][cine[1]].get("view") == kind), 5):
            try:
                offered = set(read_cine(scans, index).views())
            except InputError:  # listed with the others when the subjects are read
                continue
            found |= offered - {UNNAMED} if any("view" in scan for scan in scans) else offered
    return [name for name in VIEWS if name in found] or list(LEVELS)
