"""3D Slicer's segmentations: segments with names, in layers, cut to their extent."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from custom.data.formats import open_volume
from custom.data.image import Image
from custom.data.names import suffix_of
from custom.data.subject import Mask, files_of
from custom.errors import InputError
from custom.heart.structures import EPICARDIUM, OTHER, STRUCTURES, VENTRICLES, structure_named

_PAINTED = ("la", "ra", EPICARDIUM, "myocardium", "rv", "lv")  # in this order, so that a cavity is cut out of its wall


def is_nrrd(mask: Mask) -> bool:
    return suffix_of(files_of(mask)[0]) in (".nrrd", ".nhdr")


def note_segments(mask: Mask) -> None:
    """Give a mask with named segments its `labels`, which tell the scores what it outlines."""
    with suppress(InputError):  # listed when it is read
        found = {structure_named(name) for name, _, _ in _segments(mask)}
        found |= {"myocardium"} if EPICARDIUM in found else set()
        if found & VENTRICLES.keys():
            mask["labels"] = {name: value for name, value in STRUCTURES.items() if name in found}


def merge_segments(mask: Mask, image: Image) -> tuple[Image, bool]:
    """The layers as one, and whether its values are now `STRUCTURES`, as they are if the segments' names say so."""
    if not (segments := _segments(mask)):
        return image, False
    layered = any(layer for _, layer, _ in segments)
    structures = [structure_named(name) for name, _, _ in segments]
    named = bool(set(structures) - {None})
    if named and None in structures:
        raise InputError(
            f"{image.name} has the segment {segments[structures.index(None)][0]!r}, whose name is no known structure. "
            "Name it LV, myocardium or RV, or delete it."
        )
    if named and (set(structures) <= {OTHER, "la", "ra"} or (EPICARDIUM in structures and "lv" not in structures)):
        names = ", ".join(name for name, _, _ in segments)
        raise InputError(f"{image.name} has the segments {names}, but none of a ventricle's cavity. Outline the LV.")
    if max(layer for _, layer, _ in segments) >= image.array.shape[3]:
        raise InputError(f"{image.name} names more layers than it holds. Save it again.")
    merged = np.zeros_like(image.array[..., :1] if layered else image.array)
    order = sorted(range(len(segments)), key=lambda n: (*_PAINTED, OTHER, None).index(structures[n]))
    for n in (n for n in order if structures[n] != OTHER):
        _, layer, value = segments[n]
        drawn = image.array[..., [layer]] if layered else image.array
        # Unnamed segments keep their values; in layers, where those repeat, they count from 1 as Slicer exports them.
        label = STRUCTURES.get(str(structures[n]), STRUCTURES["myocardium"]) if named else n + 1 if layered else value
        merged[drawn == value if value else drawn > 0] = label or 1
    return replace(image, array=merged), named


def uncropped(mask: Image, shape: Sequence[int], grids: Sequence[np.ndarray]) -> np.ndarray | None:
    """The voxels of a mask that covers a part of one of `grids`, or more than it, on the whole grid."""
    drawn = np.argwhere(mask.array)
    for grid in grids:
        steps = np.linalg.solve(grid, mask.affine)[:3]
        whole = np.rint(steps).astype(int)
        aligned = np.abs(steps - whole)[:, :3].max() < 1e-3 and (np.abs(whole[:, :3]).sum(0) == 1).all()
        places = drawn[:, :3] @ whole[:, :3].T + whole[:, 3]
        if aligned and np.abs(steps - whole).max() < 0.1 and ((places >= 0) & (places < shape[:3])).all():
            array = np.zeros((*shape[:3], mask.array.shape[3]), np.float32)
            array[*places.T, drawn[:, 3]] = mask.array[*drawn.T]
            return array
    return None


def _segments(mask: Mask) -> list[tuple[str, int, int | None]]:
    """Each segment's name, layer and value. Before Slicer 4.11 each had a layer of its own, and no value."""
    fields = open_volume(Path(files_of(mask)[0])).fields if is_nrrd(mask) else {}
    numbers = sorted(int(match[1]) for key in fields if (match := re.fullmatch(r"Segment(\d+)_Name", key)))

    def whole(key: str) -> int | None:
        return int(fields[key]) if fields.get(key, "").isdecimal() else None

    segments = []
    for n in numbers:
        layer, value = whole(f"Segment{n}_Layer"), whole(f"Segment{n}_LabelValue")
        segments.append((fields[f"Segment{n}_Name"], n if layer is value is None else layer or 0, value))
    return segments
