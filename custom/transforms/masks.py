"""From a segmenter's probabilities to masks on the scan's own grid."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.transforms import Transform

from custom.data.outlines import slices_last
from custom.heart.outlining.masks import draw_masks


class RestoreMaskd(Transform):
    """Turn `pred`, probabilities (T, classes, X, Y, Z), into uint8 labels (T, X, Y, Z) in the file's voxel order.

    Also adds each frame's `uncertainty`. `draw_masks` explains that, and the two arguments.
    """

    def __init__(self, remove_islands: bool = True, steady_frames: bool = False) -> None:
        self.remove_islands, self.steady_frames = remove_islands, steady_frames

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        image, probabilities = data["original"].image, data["pred"].flatten(0, -5)  # with a batch axis or without
        shape, pixel_mm = slices_last(image.array, image).shape, slices_last(image.spacing, image)[0]
        steady_frames = self.steady_frames and len(probabilities) == shape[3]  # not a choice of outlined frames
        masks, uncertainty = draw_masks(probabilities, shape[:3], pixel_mm, self.remove_islands, steady_frames)
        pred = torch.from_numpy(slices_last(masks, image)).movedim(3, 0)
        return {**data, "pred": pred, "uncertainty": torch.tensor(uncertainty)}
