"""What a model predicts, and all that depends on its kind: strata, encoding, the loss's last term and the scores."""

from custom.targets.base import EncodeTargetd, Target
from custom.targets.classes import ClassTarget

__all__ = ["ClassTarget", "EncodeTargetd", "Target"]
