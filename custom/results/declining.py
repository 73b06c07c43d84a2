"""The one way in which a subject gets no answer: a check gives a reason.

A check sees a sample, with the network's outputs as `pred`, and the answer that would be given. It never sees the
truth. `results/bundles.py` lists each bundle's checks.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

Check = Callable[[Mapping[str, Any], Mapping[str, Any]], str | None]

_FAR = 3  # times the range of the training scans; another scanner's lie nearer


def doubted_on_reading(sample: Mapping[str, Any], answer: Mapping[str, Any]) -> str | None:
    """A transform may give its reason as the sample's `doubt`."""
    return sample.get("doubt")


def no_heartbeat(sample: Mapping[str, Any], answer: Mapping[str, Any]) -> str | None:
    """The reader's doubts of a cine, unless the model was itself trained on scans that are no heartbeats."""
    return sample.get("doubt") if sample["pred"].get("cines_only", True) else None


def prepared_otherwise(reasons: Sequence[str], sample: Mapping[str, Any], answer: Mapping[str, Any]) -> str | None:
    """What MedIDL's `familiarity` finds. Each of its measures has one of the `reasons`, and the furthest one speaks."""
    if sample["pred"].get("unfamiliar_preparation", 0) <= 1:
        return None
    return f"the scan is unlike the training data: {reasons[sample['pred']['unfamiliar_measures'].abs().argmax()]}"


def another_kind_of_scan(sample: Mapping[str, Any], answer: Mapping[str, Any]) -> str | None:
    """What the network's `Familiarity` finds."""
    if sample["pred"].get("foreign"):
        return "the scan is unlike the training data: another kind of picture, or turned or inverted"
    if sample["pred"].get("unfamiliarity", 0) > _FAR:
        return "the scan is unlike the training data: its values, or their roughness, lie far outside that range"
    return None
