"""What is known of a study beside its masks: from its table, its headers or its reader."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from custom.heart.measures import body_surface


@dataclass(frozen=True)
class Given:
    """Stated facts. They take the place of what measuring would find or assume."""

    phases: Mapping[str, int] = field(default_factory=dict)  # the cine's 0-based frames of "ED" and "ES"
    height: float | None = None  # cm
    weight: float | None = None  # kg
    confirmed: frozenset[str] = frozenset()  # flags that a reader has looked into: they stay listed, and blank nothing
    rejected: bool = False  # the reader has found the study unusable

    @property
    def surface(self) -> float:
        """The body's surface in m², or NaN."""
        return body_surface(self.height, self.weight)

    @property
    def notes(self) -> list[str]:
        refused = self.height and self.weight and math.isnan(self.surface)
        return ["The height and weight are no person's in cm and kg, so nothing is indexed."] if refused else []
