"""A subject's outlined frames in our label convention, with the slices along the third axis."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from custom.data.body import body_of
from custom.data.image import Image
from custom.data.masks import read_masks
from custom.data.subject import Cohort, Mask, Scan, Subject, add_error, warn_left_out
from custom.data.volumes import read_image
from custom.data.voxels import require_voxel_size
from custom.errors import InputError
from custom.heart.given import Given
from custom.heart.shapes import wall_share
from custom.heart.structures import LONG_AXES, STRUCTURES, VENTRICLES
from custom.heart.view import View

LONG_AXIS = "long_axis"  # marks a training item that is for the long-axis network


def scans_of(data: Mapping[Any, Any], views: str | Sequence[str] | None = None) -> list[Scan]:
    """A subject's scans of these views or of no stated one; or the scan of MONAI Label's `{"image", "label"}` paths.

    If just one view is asked for, a scan of no stated view is taken to be it.
    """
    if "scans" not in data:
        masks = [Mask(source=data["label"])] if isinstance(data.get("label"), str) else []
        return [Scan(source=str(data["image"]), stem="image", masks=masks)]
    views = [views] if isinstance(views, str) else views
    scans = [scan for scan in data["scans"] if not views or scan.get("view", views[0]) in views]
    if not scans:
        raise InputError(f"No scan has one of the views {list(views or [])}. Change --views.")
    if views and len(views) == 1:
        return [scan | {"view": views[0]} for scan in scans]
    return scans


def with_named_views(subject: Subject, known: Iterable[str] = LONG_AXES) -> Subject:
    """A scan of no stated view gets the long axis that its file's name holds, as p1_4ch does, if that is `known`."""

    def named(scan: Scan) -> Scan:
        found = {
            f"{digit}ch" for digit in re.findall(r"(?<![a-z\d])(?:lax?)?([234])ch(?![a-z\d])", scan["stem"].lower())
        }
        return scan | {"view": found.pop()} if "view" not in scan and len(found) == 1 and found <= {*known} else scan

    return subject | {"scans": [named(scan) for scan in subject["scans"]]}


def outlined_scans(scans: Sequence[Scan]) -> list[Scan]:
    """The scans with masks. A cine whose outlined frames are also stored by themselves is left out, as a repeat."""
    masked = [scan for scan in scans if scan.get("masks")]
    single = {scan.get("view") for scan in masked if "phase" in scan}
    return [scan for scan in masked if "phase" in scan or scan.get("view") not in single]


def read_scan(scan: Scan) -> Image:
    """A long-axis view has one slice, so its third axis is time."""
    cine = (scan.get("view") in LONG_AXES or scan.get("cine", False)) and "phase" not in scan
    return require_voxel_size(read_image(scan["source"], cine=cine))


def slices_last(array: np.ndarray, image: Image) -> np.ndarray:
    """Voxels, or the spacing, with the axis across the slices third. Doing it again undoes it."""
    order = [0, 1, 2]
    order[2], order[image.slice_axis] = image.slice_axis, 2
    return array[order] if array.ndim == 1 else array.transpose(*order, *range(3, array.ndim))


def as_view(voxels: np.ndarray, image: Image, kind: str | None = None, **facts: Any) -> View:
    """Labels (X, Y, Z, T) in `image`'s voxel order, ready to be measured."""
    affine = image.affine[:, [*slices_last(np.arange(3), image), 3]]
    timing: Any = {"frame_seconds": image.frame_seconds, "beat_seconds": image.beat_seconds}
    return View(slices_last(voxels, image), affine, kind, placed=image.placed, **timing, **facts)


def given_of(subject: Mapping[str, Any]) -> Given:
    """What a cohort's row says that measuring needs."""
    body = body_of(subject.get("covariates", {}))
    return Given(subject.get("phases", {}), body.height, body.weight)


def is_long_axis(image: Image, voxels: np.ndarray) -> bool:
    """Whether a scan of no stated view shows a long axis, by its position or by its labels in `image`'s order."""
    return as_view(voxels, image).is_long_axis(slices_last(image.array, image))


def check_labels(labels: Any) -> dict[str, int]:
    """The setting `labels`: each outlined structure's value in the user's masks."""
    given = {str(name).lower(): value for name, value in labels.items()} if isinstance(labels, Mapping) else {}
    values = [value for value in given.values() if isinstance(value, int) and 0 < value < 256]
    if not given or set(given) - set(STRUCTURES) or len(set(values)) != len(given):
        raise InputError(
            f"labels is {labels!r}. Give each structure its own value from 1 to 255, "
            "as in --labels \"{'lv': 1, 'myocardium': 2, 'rv': 3}\"."
        )
    return given


def read_outlines(scan: Scan, image: Image, labels: Mapping[str, int]) -> dict[int, np.ndarray]:
    """Each outlined frame's mask, slices last. `labels` applies to masks whose layout fixes no convention."""
    if scan.get("view") not in LONG_AXES:  # a further value in a stack's mask is more likely a slip than an atrium
        labels = {name: value for name, value in labels.items() if name in VENTRICLES}
    masks: Any = [{"labels": dict(labels), **mask} for mask in scan.get("masks", [])]
    outlines = {frame: slices_last(mask, image) for frame, mask in read_masks({**scan, "masks": masks}, image).items()}
    for mask in outlines.values():
        _check_anatomy(mask, masks[0])
    return outlines


def _check_anatomy(mask: np.ndarray, source: Mask) -> None:
    """In any view the myocardium lies around the LV. Where it is another pair, the labels mean something else."""
    mask = mask[ndimage.find_objects((mask > 0).view(np.uint8))[0]]
    mask = np.pad(mask, ((1, 1), (1, 1), (0, 0)))
    present = [name for name, value in VENTRICLES.items() if (mask == value).any()]
    shares = {
        (inner, outer): float(np.nanmean(wall_share(mask == VENTRICLES[inner], mask == VENTRICLES[outer])))
        for inner in present
        for outer in present
        if inner != outer
    }
    inner, outer = max(shares, key=shares.__getitem__, default=("lv", "myocardium"))
    if shares.get((inner, outer), 0) > max(0.7, shares.get(("lv", "myocardium"), 0) + 0.25):
        labels = source["labels"]
        mended = {"lv": labels[inner], "myocardium": labels[outer]}
        others = {value for name, value in labels.items() if name in VENTRICLES} - set(mended.values())
        mended |= dict(zip(["rv"], others, strict=False)) | {name: labels[name] for name in labels.keys() - VENTRICLES}
        raise InputError(
            f"{source['source']} was read with the labels {labels}, but its {labels[outer]} lies around its "
            f'{labels[inner]} as myocardium does around the LV. If so, set --labels "{mended}".'
        )


def outlined_subjects(cohort: Sequence[Subject], long_axes: bool = False) -> list[Subject]:
    """The subjects that have a mask, and those with a problem still to report. `long_axes` reads files' names too."""
    kept = Cohort(left_out=getattr(cohort, "left_out", {}))
    cohort = [with_named_views(subject) for subject in cohort] if long_axes else cohort
    kept += [subject for subject in cohort if "error" in subject or outlined_scans(subject["scans"])]
    if not kept:  # reported like any other problem, so that the data check can still describe the scans
        problem = "No subject has a mask. Add a column `mask` to the table, or STEM_gt.nii.gz beside each scan."
        kept += [{**subject, "problems": [problem], "error": problem} for subject in cohort]
    elif bare := [s["subject"] for s in cohort if "error" not in s and not outlined_scans(s["scans"])]:
        kept.leave_out("it has no mask", bare)
        warn_left_out("it has no mask", bare)
    return kept


def outlined_views(subjects: Sequence[Subject], views: str | Sequence[str] | None = None) -> list[str]:
    """The views that have masks. A scan of no stated view counts as short-axis."""
    return sorted(
        {scan.get("view", "sax") for subject in subjects for scan in outlined_scans(scans_of(subject, views))}
    )


def by_network(subjects: Sequence[Subject], views: str | Sequence[str] | None, long_axes: bool) -> list[Any]:
    """The training items. With `long_axes`, a subject's outlined long axes are an item apart from its other scans."""
    items: list[Any] = []
    for subject in subjects:
        scans = [] if "error" in subject or not long_axes else outlined_scans(scans_of(subject, views))
        planes = [scan for scan in scans if scan.get("view") in LONG_AXES]
        if others := [scan for scan in scans if scan not in planes]:
            items.append(subject | {"scans": others} if planes else subject)
        if planes:
            items.append({**subject, "scans": planes, LONG_AXIS: True})
        elif not others:
            items.append(subject)
    return items


def learned_views(items: Sequence[Any], views: str | Sequence[str] | None) -> list[str]:
    """The views that these training items teach the bundle's main network."""
    return outlined_views([item for item in items if LONG_AXIS not in item], views)


def known_views(trained_views: Sequence[str], long_axes: bool) -> list[str]:
    """The views that a bundle outlines, with either of its networks."""
    if not isinstance(long_axes, bool):
        raise InputError(f"long_axes is {long_axes!r}, but must be true or false.")
    return list(dict.fromkeys([*trained_views, *LONG_AXES * long_axes]))


def of_trained_views(subjects: Sequence[Subject], trained_views: Sequence[str], views: Any) -> list[Subject]:
    """The subjects with only the scans that are to be outlined. One that has none has an error."""
    kept = []
    for subject in (with_named_views(subject, trained_views) for subject in subjects):
        try:
            asked = [] if "error" in subject else scans_of(subject, views)
        except InputError as error:
            asked = []
            add_error(subject, str(error))
        scans = [scan for scan in asked if "view" not in scan or scan["view"] in trained_views]
        if asked and not scans:
            add_error(subject, other_weights(trained_views, {scan["view"] for scan in asked}))
        kept.append(subject | {"scans": scans} if scans else subject)
    return kept


def untrained_views(subjects: Sequence[Subject], trained_views: Sequence[str], views: Any) -> list[str]:
    """A warning, if the subjects have views that get no mask."""
    given = {scan["view"] for subject in subjects for scan in subject["scans"] if "view" in scan}
    unseen = {view for view in given - set(trained_views) if not views or view in views}
    return [other_weights(trained_views, unseen)] * bool(unseen)


def other_weights(trained_views: Iterable[str], wanted: Iterable[str]) -> str:
    """Why these views get no masks, and the way to get them."""
    return (
        f"These weights know {', '.join(trained_views)} only, so no {', '.join(sorted(wanted))} masks are drawn. "
        "The starter weights of this release know sax, 2ch, 3ch and 4ch. For weights that do know a view, "
        "set trained_views."
    )
