"""The rows of `anatomy.csv` and `explanations.csv`: what was measured of a heart, and how that counted."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from custom.heart.signs import describe_sign
from custom.networks.calibration import RECORD

# Two further rows of an explanation: the image branch's evidence, and what calibration and an ensemble's models add.
IMAGES, REST = "images", "rest"


def sign_rows(
    subject: str, outputs: Mapping[str, Tensor], notes: str, names: Sequence[str], classes: Sequence[str]
) -> dict[str, list[dict[str, Any]]]:
    """One subject's rows, from a `MoViDNet`'s outputs. The `evidence` adds up to the log odds against the runner-up."""
    signs = [describe_sign(name) for name in names]
    logarithmic = torch.tensor([sign.logarithmic for sign in signs])
    values = torch.where(logarithmic, outputs["signs"].exp(), outputs["signs"]).tolist()
    ranges = torch.where(logarithmic[:, None], outputs["anatomy_ranges"].exp(), outputs["anatomy_ranges"]).clamp(min=0)

    logits = outputs["logits"]
    first, *others = (logits - outputs.get("operating_point", torch.ones(1)).log()).argsort(descending=True).tolist()
    described = outputs["anatomy_ranges"].flatten(1).any(1)  # a class of under five people is not
    second = next((index for index in others if described[index]), others[0])
    ranges[~described] = torch.nan
    scale = 1 / float(outputs["calibration"][RECORD.index("temperature")]) if "calibration" in outputs else 1.0
    weights, offsets, share = (outputs[key] for key in ("anatomy_weights", "anatomy_offsets", "image_share"))
    evidence = scale * (weights[first] - weights[second]) * (offsets[first] + offsets[second]) / 2
    evidence *= described[first]
    images = scale * float(share[first] - share[second])
    reasons = [
        {"measurement": signs[index].name, "value": values[index], "evidence": float(evidence[index])}
        | {
            f"{end}_{name}": limit
            for name, limits in zip(classes, ranges[:, index].tolist(), strict=True)
            for end, limit in zip(("low", "high"), limits, strict=True)
        }
        for index in evidence.argsort(descending=True).tolist()
        if outputs["anatomy_used"][index]
    ]
    rest = float(logits[first] - logits[second] - evidence.sum()) - images
    reasons += [
        {"measurement": name, "value": None, "evidence": part} for name, part in ((IMAGES, images), (REST, rest))
    ]
    call = {"subject": subject, "prediction": classes[first], "rather_than": classes[second]}
    measured = {sign.name: value for sign, value in zip(signs, values, strict=True)}
    return {
        "anatomy.csv": [{"subject": subject, **measured, "notes": notes}],
        "explanations.csv": [call | reason for reason in reasons],
    }
