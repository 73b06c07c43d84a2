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
    values = _in_units(outputs["signs"], names).tolist()
    ranges = _in_units(outputs["anatomy_ranges"].mT, names).mT.clamp(min=0)

    logits = outputs["logits"]
    first, *others = (logits - outputs.get("operating_point", torch.ones(1)).log()).argsort(descending=True).tolist()
    described = outputs["anatomy_ranges"].flatten(1).any(1)  # false for a class of under five people
    second = next((index for index in others if described[index]), others[0])
    ranges[~described] = torch.nan
    scale = 1 / float(outputs["calibration"][RECORD.index("temperature")]) if "calibration" in outputs else 1.0
    evidence = scale * evidence_for(first, outputs)[second] * described[first]
    images = scale * float(outputs["image_share"][first] - outputs["image_share"][second])
    reasons = [
        {"measurement": names[index], "value": values[index], "evidence": float(evidence[index])}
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
    return {
        "anatomy.csv": [{"subject": subject, **dict(zip(names, values, strict=True)), "notes": notes}],
        "explanations.csv": [call | reason for reason in reasons],
    }


def number_rows(
    subject: str, outputs: Mapping[str, Tensor], notes: str, names: Sequence[str]
) -> dict[str, list[dict[str, Any]]]:
    """The same for a number. The `evidence` adds up to the prediction, and the `rest` is mostly the usual value."""
    values = dict(zip(names, _in_units(outputs["signs"], names).tolist(), strict=True))
    evidence = outputs["unit"] * outputs["anatomy_evidence"]
    order = [index for index in evidence.abs().argsort(descending=True).tolist() if outputs["anatomy_used"][index]]
    parts = {names[index]: float(evidence[index]) for index in order}
    parts[IMAGES] = float(outputs["unit"] * outputs["image_share"])
    parts[REST] = float(outputs["logits"]) - sum(parts.values())
    return {
        "anatomy.csv": [{"subject": subject, **values, "notes": notes}],
        "explanations.csv": [
            {"subject": subject, "measurement": name, "value": values.get(name), "evidence": part}
            for name, part in parts.items()
        ],
    }


def evidence_for(called: int, outputs: Mapping[str, Any]) -> Any:
    """(K, M): what each sign adds to the log odds of the class `called` against each class."""
    weights, offsets = outputs["anatomy_weights"], outputs["anatomy_offsets"]
    return (weights[called] - weights) * (offsets[called] + offsets) / 2


def _in_units(signs: Tensor, names: Sequence[str]) -> Tensor:
    """Signs (..., M) as a clinician reads them. The network takes some as logarithms."""
    return signs.exp().where(torch.tensor([describe_sign(name).logarithmic for name in names]), signs)
