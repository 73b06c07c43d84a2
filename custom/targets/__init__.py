"""What a model predicts, and all that depends on its kind: strata, encoding, the loss's last term and the scores."""

from collections.abc import Mapping
from typing import Any

from custom.targets.base import EncodeTargetd, Target
from custom.targets.classes import ClassTarget
from custom.targets.numbers import NumberTarget

__all__ = ["ClassTarget", "EncodeTargetd", "NumberTarget", "Target", "choose_target", "target_of"]


def choose_target(classes: Any, column: str | None = None) -> Target:
    """The number in `column` if one is named, else the `classes` from `infer_classes`."""
    return NumberTarget(column, classes) if column else ClassTarget(classes)


def target_of(metrics: Mapping[str, Any]) -> Target:
    """The target that a run's metrics.json describes."""
    return NumberTarget(metrics["target"]["name"]) if "target" in metrics else ClassTarget(metrics["classes"])
