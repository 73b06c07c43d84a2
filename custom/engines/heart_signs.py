"""MoViD's anatomy: outline a subject's heart as `segment` does, and measure the signs that the network classifies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform

from custom.data.digests import file_stamp
from custom.data.meanings import meaning_of
from custom.data.names import safe_name
from custom.data.outlines import given_of
from custom.data.views import scans_of
from custom.errors import InputError, root_cause
from custom.heart.given import Given
from custom.heart.signs import describe_sign, study_signs
from custom.heart.structures import LONG_AXES
from custom.results.edits import corrected
from custom.results.outlined import Outlined, pack, unpack
from custom.results.review import Review
from custom.runs.segmenter import Segmenter, find_segmenter, views_of


def use_anatomy(setting: Any, views: Sequence[str], segmenter: str | None) -> bool:
    """Whether the model gets an anatomy branch. By default it does if the `segmenter` knows one of its views."""
    known = views_of(find_segmenter(segmenter))
    possible = any((view if view in LONG_AXES else "sax") in known for view in views)
    if setting and not possible:
        raise InputError(
            f"anatomy is true, but the segmenter knows {', '.join(known)} only. Train one on outlines of your views "
            "and name it with --segmenter, or leave anatomy out."
        )
    return possible and setting is not False


@lru_cache(maxsize=1)
def _opened(bundle: str, stamps: tuple, device: str, precision: str) -> Segmenter:
    """The segmenter, opened once. The transform must not hold it, since the cache's key is a hash of the transform."""
    return Segmenter(bundle, device, precision)


class OutlineHeartd(Transform):
    """After `LoadViewsd`: add `outlines`, the packed masks that the bundle `segmenter` draws on the subject's scans.

    If it can draw none, `unmeasured` says why. The image branch still reads such a subject.
    """

    def __init__(self, segmenter: str | None, device: str = "cpu", precision: str = "auto") -> None:
        self.segmenter, self.device, self.precision = find_segmenter(segmenter), device, precision
        files = [Path(self.segmenter, "configs", "inference.json"), *sorted(Path(self.segmenter).glob("models/*.*"))]
        self.stamps = tuple(map(file_stamp, map(str, files)))

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        segmenter = _opened(self.segmenter, self.stamps, self.device, self.precision)
        read = data["placement"][:, 0].tolist()  # as cines, even those that are stored as (x, y, time)
        scans = [scan | {"cine": True} if index in read else scan for index, scan in enumerate(scans_of(data))]
        subject: Any = {"subject": data.get("subject", ""), "scans": scans, "phases": data.get("phases", {})}
        try:
            return {**data, "outlines": pack(segmenter.outline(subject)), "unmeasured": ""}
        except (InputError, RuntimeError) as error:  # MONAI wraps what a transform raises
            if not isinstance(cause := root_cause(error), InputError):
                raise
            return {**data, "outlines": pack([]), "unmeasured": str(cause)}


class HeartSignsd(Transform):
    """After `OutlineHeartd`: add `signs` (M,), NaN where one is absent, and say why in `unmeasured`.

    It is not cached, since it needs the height and weight, and a reader's corrections.

    Args:
        views: as given to `LoadViewsd`.
        names: those of the signs, in the order of the network's weights.
        folder: the results, in which a reader's masks and choices take the place of the model's and the table's.
    """

    def __init__(self, views: Sequence[str], names: Sequence[str], folder: str | None = None) -> None:
        self.views, self.names, self.folder = views, names, folder

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        outlined, given = unpack(data["outlines"]), given_of(data)
        if self.folder and "subject" in data:
            place = Path(self.folder) / safe_name(data["subject"])
            outlined = [corrected(place, scan) for scan in outlined]
            given = Review.read(place).overrule(given)
        if meaning_of(data.get("target_column", "")) == "body size":  # indexed volumes would give it away
            given = replace(given, height=None, weight=None)
        found, notes = self.measure(outlined, data, given)
        values = [(found.get(name, math.nan), describe_sign(name).logarithmic) for name in self.names]
        # The floor is for a wall so even that its spread is nil.
        signs = torch.tensor([np.log(np.maximum(value, 0.01)) if log else value for value, log in values]).float()
        reasons = " ".join(dict.fromkeys(filter(None, [data["unmeasured"], *notes, *given.notes])))
        return {**data, "signs": signs, "unmeasured": reasons}

    def measure(
        self, outlined: Sequence[Outlined], data: Mapping[str, Any], given: Given
    ) -> tuple[dict[str, float], list[str]]:
        """The signs by name, and why any are absent."""
        if not outlined:
            return {}, []
        views, slices, notes = {scan.stem: scan.as_view() for scan in outlined}, {}, []
        for name, (index, number) in zip(self.views, data["placement"][:, :2].long().tolist(), strict=True):
            if index < 0:
                continue
            if (view := views.get(scans_of(data)[index]["stem"])) is None:
                notes.append(f"The segmenter has not learned the view {name}.")
                continue
            slices[name] = view.kind, number
        long_axes = [name for name in LONG_AXES if slices.pop(name, None)]
        found, reasons = study_signs(list(views.values()), given, slices, long_axes)
        return found, notes + reasons
