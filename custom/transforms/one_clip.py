"""Every slice and view of a subject as a sample of its own."""

from collections.abc import Mapping
from typing import Any

from monai.transforms import RandomizableTransform

from custom.data.datasets import SubjectDataset


class RandClipd(RandomizableTransform):
    """Keep one of the clips in `image` (V, H, W, T), so that subjects with any number of them share a batch."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        drawn = self.R.randint(len(data["image"]))
        return {**data, **{key: data[key][drawn : drawn + 1] for key in ("image", "placement") if key in data}}


def count_clips(dataset: SubjectDataset) -> int:
    """How many clips the subjects have together: the length of an epoch."""
    return sum(len(dataset.prepared(index)["image"]) for index in range(len(dataset)))
