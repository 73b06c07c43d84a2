"""A subject's regional measures from FreeSurfer's tables, as the network's input."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from monai.transforms import Transform

from custom.data.layouts.freesurfer import measure_key
from custom.data.remarks import remark
from custom.data.subject import Subject
from custom.errors import InputError

# The best first. The estimated intracranial volume comes from a registration that often fails, so the volume of the
# brain with its ventricles is preferred.
_HEAD_SIZES = ("supratentorialvol", "brainsegvol", "intracranialvol", "brainsegvolnotvent")
_CORTEX = re.compile("^[lr]h.*(thickness|area|volume)$")  # FreeSurfer writes 0 for a region that it did not find
_MOST_GAPS = 0.1  # of a subject's measures


def describe_measures(subjects: Sequence[Subject]) -> dict[str, Any]:
    """The `measures` that most subjects have and that vary, the one that stands for `head_size`, and the `shape`."""
    rows = [subject.get("measures", {}) for subject in subjects]
    counts = Counter(name for row in rows for name, value in row.items() if value is not None)
    usual = {measure_key(name): name for name, count in counts.items() if 2 * count > len(rows)}
    head_size = next((usual[key] for key in _HEAD_SIZES if key in usual), None)
    measures = [name for _, name in sorted(usual.items()) if len({row.get(name) for row in rows} - {None}) > 1]
    if not measures:
        raise InputError("dataset_dir has no tables from asegstats2table or aparcstats2table whose measures vary.")
    if head_size is None and any(map(_power, measures)):
        print("The tables have no SupraTentorialVol, BrainSegVol or eTIV, so volumes cannot allow for head size.")
    return {"shape": [1, len(measures)], "measures": measures, "head_size": head_size}


def _power(name: str) -> float:
    """How a measure grows with the head's volume."""
    key = measure_key(name)
    kind = key.rpartition("_")[2] if key.startswith(("lh_", "rh_")) else "volume"
    return {"volume": 1, "area": 2 / 3}.get(kind, 0)


class LoadMeasuresd(Transform):
    """Adds `image` (1, M): the measures that `inputs` lists, found by name, with −1 for a gap.

    Volumes and areas are scaled to a head size of one litre. That size itself and the thicknesses stay as they are.
    """

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        self.names, self.head_size = inputs["measures"], inputs["head_size"]
        self.powers = {name: 0 if name == self.head_size else _power(name) for name in self.names}

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if "measures" not in data:
            raise InputError("this model reads FreeSurfer's tables, not scans. Give a folder of those tables.")
        given = {measure_key(name): value for name, value in data["measures"].items()}
        if absent := [name for name in (*self.names, self.head_size) if name and measure_key(name) not in given]:
            raise InputError(f"no table gives its {_some(absent)}. Add the row, the column or the table.")
        head = given[measure_key(self.head_size)] if self.head_size else 1e6
        if not head:
            raise InputError(f"its {self.head_size} is missing, by which volumes allow for head size. Fill it in.")
        values = {name: given[measure_key(name)] for name in self.names}
        gaps = [name for name, value in values.items() if value is None or (not value and _CORTEX.search(name))]
        if len(gaps) > _MOST_GAPS * len(values):
            raise InputError(
                f"it has no value of {_some(gaps)}, which is too many gaps. Fill them in, or leave it out."
            )
        if gaps:
            remark(f"the training subjects' usual value stands in for its {_some(gaps)}")
        scaled = [-1 if name in gaps else value * (1e6 / head) ** self.powers[name] for name, value in values.items()]
        return {**data, "image": torch.tensor([scaled], dtype=torch.float32)}


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more measures" if names[3:] else "")
