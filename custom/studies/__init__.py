"""Cross-validation and ablation: workflows that run bundles."""

from custom.studies.ablation import Ablation
from custom.studies.cross_validation import CrossValidation

__all__ = ["Ablation", "CrossValidation"]
