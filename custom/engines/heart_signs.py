"""Measuring a classifier's subjects, with the segmentation bundle's own steps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform

from custom.data.image import Image
from custom.data.outlines import as_view, given_of, is_long_axis, slices_last
from custom.data.recipe import file_stamp
from custom.data.subject import Scan
from custom.data.views import LEVELS, UNNAMED, read_cine, scans_of
from custom.engines.segmentation import HeartInferer
from custom.errors import InputError
from custom.heart.direction import apex_first
from custom.heart.given import Given
from custom.heart.reasons import FLAGS, GAPS
from custom.heart.signs import SIZES, heart_signs, list_signs, slice_signs
from custom.heart.structures import LONG_AXES, LV
from custom.heart.study import examine
from custom.networks.cine.discriminant import append_signs, read_signs
from custom.transforms.hearts import Original, network_frames
from custom.transforms.masks import RestoreMaskd
from custom.weights.segmenter import Segmenter


@lru_cache(maxsize=1)
def _loaded(stamp: tuple[str, int, int, int], device: str) -> Segmenter:
    """Not kept in the transform, whose content names its cache."""
    segmenter = Segmenter.read(stamp[0])
    segmenter.network.to(device).eval()
    return segmenter


class MeasureHeartd(Transform):
    """After `LoadViewsd`: outline the views' cines, and append their `list_signs` to `image` as one more channel.

    Also adds `unmeasured`, which says why signs are absent. Volumes are not indexed yet: see `IndexToBodyd`.

    Args:
        views: as given to `LoadViewsd`.
        weights: the file of a `Segmenter`. Long axes that it has not learned are not measured.
        spacing: its pixel size in mm.
    """

    def __init__(
        self, views: Sequence[str], weights: str, spacing: float, device: str = "cpu", precision: str = "auto"
    ) -> None:
        self.views, self.weights, self.spacing = views, weights, spacing
        self.inferer, self.device = HeartInferer((96, 96, 1), precision=precision, poses=4), device
        self.postprocessing = RestoreMaskd(steady_frames=True)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        places = dict(zip(self.views, data["placement"][:, :2].long().tolist(), strict=True))
        found: dict[str, float] = {}
        notes: list[str] = []
        for index in sorted({index for index, _ in places.values() if index >= 0}):
            slices = {view: number for view, (own, number) in places.items() if own == index}
            signs, reasons = self._measure(scans_of(data), index, slices, data.get("phases", {}))
            found, notes = found | signs, notes + reasons
        values = [(found.get(sign.name, math.nan), sign.logarithmic) for sign in list_signs(self.views)]
        # The floor is for a wall so even that its spread is nil.
        scaled = torch.tensor([np.log(np.maximum(value, 0.01)) if log else value for value, log in values])
        return {**data, "image": append_signs(data["image"], scaled), "unmeasured": " ".join(dict.fromkeys(notes))}

    def _measure(
        self, scans: Sequence[Scan], index: int, slices: dict[str, int], stated: Mapping[str, int]
    ) -> tuple[dict[str, float], list[str]]:
        """The signs of one cine and of its views' `slices`, and why any are absent."""
        scan, segmenter = scans[index], _loaded(file_stamp(self.weights), self.device)
        view = scan.get("view")
        if view in LONG_AXES and view not in segmenter.long_axes:
            return {}, [f"The segmenter has learned no masks of the view {view}."]
        image, phases = _telling_frames(scans, index, {} if view in LONG_AXES else stated)
        try:
            frames = network_frames(slices_last(image.array, image), image, self.spacing)
        except InputError as error:  # the image branch can still read it
            return {}, [str(error).replace(image.name, "The scan")]
        probabilities = self.inferer(frames[None].to(self.device), segmenter.network)
        voxels = self.postprocessing({"pred": probabilities, "original": Original(scan, image, {}, ())})["pred"]
        voxels = voxels.movedim(0, 3).numpy()
        masks = slices_last(voxels, image)
        if view is None and is_long_axis(image, voxels):
            if UNNAMED not in segmenter.long_axes.intersection(slices):
                return {}, ["The scan shows no short axis of a heart, and its view is not stated."]
            view = LONG_AXES[0]
        findings = examine([as_view(voxels, image, view)], Given(phases))
        whole = not set(slices).isdisjoint(LEVELS) and masks.shape[2] > 1
        notes = [reason.text for name, reason in FLAGS.items() if findings.reasons.get(name) and view not in LONG_AXES]
        chosen = [findings.row[key] - 1 for key in ("ed_frame", "es_frame")]
        if np.isnan(chosen).any() or "wrong_size" in findings.reasons:
            return {}, notes or [FLAGS["empty_mask"].text]
        pair, spacing = masks[..., chosen], slices_last(image.spacing, image).tolist()
        signs = heart_signs(findings) if whole else {}
        notes += [GAPS[name].text for name in ("no_septum", "few_rings") if whole and name in findings.reasons]
        if not math.isnan(signs.get("lv_ef", math.nan)):
            slices |= {name: number for name, number in _levels(pair).items() if name in slices}
        for name, number in slices.items():
            own = slice_signs(pair[:, :, number], spacing)
            signs |= {f"{name}_{key}": value for key, value in own.items()}
            if np.isnan(list(own.values())).any():
                notes.append(f"The {name} slice has no closed ring of myocardium, or the picture cuts the heart.")
        return signs, notes


def _telling_frames(scans: Sequence[Scan], index: int, stated: Mapping[str, int]) -> tuple[Image, Mapping[str, int]]:
    """A cine, and its phases as far as they are known. Where both are, its other frames are not worth outlining."""
    cine = read_cine(scans, index)
    stills = [still["phase"] for still in cine.stills]
    if "phase" in cine.scan:
        stated = {phase: stills.index(phase) for phase in stills}
    elif set(stated) != {"ED", "ES"} and set(stills) == {"ED", "ES"}:
        image, phases = _telling_frames(scans, scans.index(cine.stills[0]), {})
        if image.array.shape[:3] == cine.image.array.shape[:3]:
            return image, phases
    if set(stated) != {"ED", "ES"} or not all(0 <= frame < cine.image.array.shape[3] for frame in stated.values()):
        return cine.image, stated
    pair = cine.image.array[..., [stated["ED"], stated["ES"]]]
    return replace(cine.image, array=pair, frame_seconds=None, beat_seconds=None), {"ED": 0, "ES": 1}


def _levels(pair: np.ndarray) -> dict[str, int]:
    """The slices of a whole heart (X, Y, Z, 2) that stand for the levels, however far the stack goes on beyond it."""
    inside = np.flatnonzero((pair[..., 0] == LV).any((0, 1)))[:: -1 if apex_first(pair) else 1]
    return {name: int(inside[round(share * (len(inside) - 1))]) for name, share in LEVELS.items()}


class IndexToBodyd(Transform):
    """Add the sizes per square metre of body surface to what `MeasureHeartd` appended, if height and weight are known.

    It is a step of its own because cached transforms never see the covariates.
    """

    def __init__(self, views: Sequence[str]) -> None:
        self.names = [sign.name for sign in list_signs(views)]

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image, given = data["image"], given_of(data)
        signs = read_signs(image[-1], len(self.names))
        sizes, indexed = ([self.names.index(name + unit) for name in SIZES] for unit in ("", "_m2"))
        signs[indexed] = signs[sizes] - math.log(given.surface)
        notes = " ".join(filter(None, [data["unmeasured"], *given.notes]))
        return {**data, "image": append_signs(image[:-1], signs), "unmeasured": notes}
