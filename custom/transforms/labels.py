"""Class names as targets."""

from collections.abc import Mapping
from typing import Any

import torch
from monai.transforms import Transform

from custom.data.classes import Classes


class EncodeLabeld(Transform):
    """Adds `target`: the index of the subject's `label` among the classes, or -1 without one."""

    def __init__(self, classes: Classes) -> None:
        self.indices = {name: index for index, name in enumerate(classes["names"])}

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {**data, "target": torch.tensor(self.indices.get(data.get("label", ""), -1))}
