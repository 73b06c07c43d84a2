"""For a number that MoViD predicts: what was measured of each heart, how that counted, and when it gives no answer."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from custom.heart.signs import describe_sign

_FAR, _MOST_FAR = 4, 0.25  # standard deviations, and the share of a heart's measurements that may lie so far out


def number_rows(
    subject: str, outputs: Mapping[str, Tensor], notes: str, names: Sequence[str]
) -> dict[str, list[dict[str, Any]]]:
    """The subject's rows of `anatomy.csv` and `explanations.csv`. The `evidence` adds up to the prediction.

    The row `images` is the image branch's. The `rest` is mostly the training subjects' usual value.
    """
    logarithmic = torch.tensor([describe_sign(name).logarithmic for name in names])
    values = dict(zip(names, outputs["signs"].exp().where(logarithmic, outputs["signs"]).tolist(), strict=True))
    evidence, prediction = outputs["unit"] * outputs["anatomy_evidence"], float(outputs["logits"])
    order = [index for index in evidence.abs().argsort(descending=True).tolist() if outputs["anatomy_used"][index]]
    parts = {names[index]: float(evidence[index]) for index in order}
    parts["images"] = float(outputs["unit"] * outputs["image_share"])
    parts["rest"] = prediction - sum(parts.values())
    return {
        "anatomy.csv": [{"subject": subject, **values, "notes": notes}],
        "explanations.csv": [
            {"subject": subject, "measurement": name, "value": values.get(name), "evidence": part}
            for name, part in parts.items()
        ],
    }


def unlike_training_hearts(sample: Mapping[str, Any], answer: Mapping[str, Any]) -> str | None:
    """The check that declines a heart with no measurement, or with many far outside the training hearts'."""
    outputs = sample["pred"]
    if "anatomy_ranges" not in outputs or not outputs["anatomy_ranges"].any():  # the images alone decide
        return None
    if not (used := outputs["anatomy_used"].bool()).any():
        return f"nothing that the model needs could be measured. {sample['unmeasured']}".rstrip(". ")
    if (far := int((outputs["anatomy_scores"][used].abs() >= _FAR - 1e-3).sum())) > _MOST_FAR * used.sum():
        return f"the heart is unlike the training data: {far} of its measurements lie far outside that range"
    return None
