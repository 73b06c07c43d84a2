"""What a run's scores are about, and the warnings that follow from it."""

from collections.abc import Sized
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass
class About:
    """Becomes `about` in `metrics.json`. No warning names a subject, since model cards repeat them."""

    bundle: str
    part: str = ""
    subjects: int = 0
    synthetic: bool = False
    trained_on: int | None = None
    ensemble: int | None = None
    seen_in_training: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def as_metrics(self) -> dict[str, Any]:
        warnings = ["The data are synthetic: these scores show function, never accuracy."] * self.synthetic
        if self.seen_in_training:
            warnings.append(
                f"This model was trained or pretrained on {len(self.seen_in_training)} of these subjects, so scores "
                "on them are too hopeful. metrics.json lists them under about.seen_in_training."
            )
        known = {key: value for key, value in asdict(self).items() if value is not None}
        return known | {"warnings": warnings + self.warnings}


def failures(errors: Sized) -> list[str]:
    """The warning about failed subjects, if any failed."""
    return [f"{len(errors)} subjects have no result: see errors.csv."] if errors else []
