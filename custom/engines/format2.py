"""The two transforms that a MoViD of format 2 names. It outlines with its own weights, and keeps no masks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
from monai.transforms import Transform

from custom.data.digests import file_stamp
from custom.data.image import Image
from custom.data.outlines import as_view, is_long_axis, slices_last
from custom.data.subject import Scan
from custom.data.views import UNNAMED, read_cine, scans_of
from custom.engines.heart_signs import HeartSignsd
from custom.engines.segmentation import HeartInferer
from custom.errors import InputError
from custom.heart.given import Given
from custom.heart.signs import SIZES, format_2_signs, study_signs
from custom.heart.structures import LONG_AXES
from custom.networks.cine.unet import SliceUNet
from custom.results.outlined import pack
from custom.transforms.hearts import Original, network_frames
from custom.transforms.masks import RestoreMaskd
from custom.weights.adaptation import describe_segmenter
from custom.weights.storage import read_weights

# Such a model was fitted and validated on values that these flags left standing.
_LEARNED_WITH = frozenset({"doubtful_base", "unequal_strokes"})


@lru_cache(maxsize=1)
def _loaded(stamp: tuple, device: str) -> tuple[SliceUNet, set[str]]:
    """The network, and the long axes of which it has learned masks."""
    state = read_weights(stamp[0])
    learned, found = state.pop("long_axes", torch.zeros(4)), describe_segmenter(state) or {}
    network = SliceUNet(found["size"], context=found["context"])
    network.load_state_dict(state)
    return network.to(device).eval(), {view for view, yes in zip((*LONG_AXES, UNNAMED), learned, strict=True) if yes}


class MeasureHeartd(Transform):
    """After `LoadViewsd`: outline the views' cines with the file `weights`, and measure each by itself."""

    def __init__(
        self, views: Sequence[str], weights: str, spacing: float, device: str = "cpu", precision: str = "auto"
    ) -> None:
        self.views, self.weights, self.spacing = views, weights, spacing
        self.inferer, self.device = HeartInferer((96, 96, 1), precision=precision, poses=4), device

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        places = dict(zip(self.views, data["placement"][:, :2].long().tolist(), strict=True))
        found: dict[str, float] = {}
        notes: list[str] = []
        for index in sorted({index for index, _ in places.values() if index >= 0}):
            slices = {view: number for view, (scan, number) in places.items() if scan == index}
            signs, reasons = self._measure(scans_of(data), index, slices, data.get("phases", {}))
            found, notes = found | {name: float(value) for name, value in signs.items()}, notes + reasons
        return {**data, "_found": found, "outlines": pack([]), "unmeasured": " ".join(dict.fromkeys(notes))}

    def _measure(
        self, scans: Sequence[Scan], index: int, slices: dict[str, int], stated: Mapping[str, int]
    ) -> tuple[dict[str, float], list[str]]:
        network, long_axes = _loaded(file_stamp(self.weights), self.device)
        view = scans[index].get("view")
        if view in LONG_AXES and view not in long_axes:
            return {}, [f"The segmenter has not learned the view {view}."]
        image, phases = _telling_frames(scans, index, {} if view in LONG_AXES else stated)
        try:
            frames = network_frames(slices_last(image.array, image), image, self.spacing)
        except InputError as error:
            return {}, [str(error).replace(image.name, "The scan")]
        sample: Any = {"pred": self.inferer(frames[None].to(self.device), network)}
        sample["original"] = Original(scans[index], image, {}, ())
        voxels = RestoreMaskd(steady_frames=True)(sample)["pred"].movedim(0, 3).numpy()
        if view is None and is_long_axis(image, voxels):
            if UNNAMED not in long_axes.intersection(slices):
                return {}, ["The scan shows no short axis of a heart, and its view is not stated."]
            view = LONG_AXES[0]
        given = Given(phases, confirmed=_LEARNED_WITH)
        return study_signs([as_view(voxels, image, view)], given, {k: (view, z) for k, z in slices.items()})


def _telling_frames(scans: Sequence[Scan], index: int, stated: Mapping[str, int]) -> tuple[Image, Mapping[str, int]]:
    """A cine, and its phases as far as they are known. Where both are known, only those two frames."""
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


class IndexToBodyd(HeartSignsd):
    """Make `signs` of what `MeasureHeartd` found, with the sizes per square metre of body surface."""

    def __init__(self, views: Sequence[str]) -> None:
        super().__init__(views, format_2_signs(views))

    def measure(self, outlined: Any, data: Mapping[str, Any], given: Given) -> tuple[dict[str, float], list[str]]:
        found, surface = data["_found"], given.surface
        return found | {f"{name}_m2": found[name] / surface for name in SIZES if name in found}, []
