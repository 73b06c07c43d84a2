"""A beating heart in closed form, from which the phantom's pictures, masks and true volumes all come.

The left ventricle's axis is z, from the base at 0 to the apex below, and the right ventricle lies towards -x. Every
surface is `r(angle) * sqrt(1 - (z / length)^2)`, so it encloses two thirds of its basal area times its length.
"""

from dataclasses import dataclass

import numpy as np

DISEASES = ("hypertrophy", "dilation", "infarct", "rv_dilation")
RV, MYOCARDIUM, LV = 1, 2, 3
_DENSITY = 1.05  # of muscle, g/ml


@dataclass(frozen=True)
class Heart:
    """Sizes at end-diastole, in millimetres."""

    disease: str | None
    radius: float
    wall: float
    length: float
    rv_width: float
    shortening: float  # share of the radius lost at end-systole

    @classmethod
    def draw(cls, disease: str | None, scale: float, random: np.random.Generator) -> "Heart":
        radius, wall, rv_width, shortening = {
            None: (26, 8, 27, 0.36),
            "hypertrophy": (22, 16, 26, 0.42),
            "dilation": (35, 7, 25, 0.13),
            "infarct": (28, 8, 27, 0.34),
            "rv_dilation": (25, 8, 42, 0.34),
        }[disease] * random.uniform(0.94, 1.06, 4)
        return cls(disease, radius * scale, wall, 72 * scale, rv_width * scale, shortening)

    def _scar(self, angle: np.ndarray) -> np.ndarray:
        """1 in the infarct's sector, which all three long-axis planes cut, falling to 0 outside it."""
        return np.clip(3 * np.cos(angle - np.pi / 4) - 1, 0, 1) * (self.disease == "infarct")

    def _surfaces(self, angle: np.ndarray, squeeze: np.ndarray) -> tuple[np.ndarray, ...]:
        """Basal radii of the endocardium, the epicardium and the RV's free wall, and the inner and outer lengths."""
        scar = self._scar(angle)
        inner = self.radius * (1 - self.shortening * squeeze * (1 - scar))
        wall = self.wall * (1 - 0.35 * scar)
        length = self.length * (1 - 0.3 * self.shortening * squeeze)
        # The wall thickens as the cavity shrinks, since muscle keeps its volume.
        muscle = (self.radius + wall) ** 2 * (self.length + self.wall) - self.radius**2 * self.length
        outer = np.sqrt((muscle + inner**2 * length) / (length + self.wall))
        emptying = 0.2 if self.disease == "rv_dilation" else 0.45
        free_wall = outer + self.rv_width * (1 - emptying * squeeze) * np.maximum(-np.cos(angle), 0) ** 0.7
        return inner, outer, free_wall, length, length + self.wall

    def labels(self, points: np.ndarray, squeeze: np.ndarray) -> np.ndarray:
        """(3, ...) points and (T,) contractions from 0 to 1, to uint8 (..., T) labels."""
        x, y, z = points[..., None].astype(np.float32)
        inner, outer, free_wall, inner_length, outer_length = self._surfaces(np.arctan2(y, x), squeeze)
        square = np.where(z < 0, x**2 + y**2, np.inf)
        inside_lv = square < inner**2 * (1 - (z / inner_length) ** 2)
        taper = 1 - (z / outer_length) ** 2
        return (square < free_wall**2 * taper).astype(np.uint8) + (square < outer**2 * taper) + inside_lv

    def lesion(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Where the disease lies in `labels`; nowhere in a healthy heart."""
        if self.disease == "infarct":
            return (labels == MYOCARDIUM) & (self._scar(np.arctan2(points[1], points[0]))[..., None] > 0.5)
        return labels == {"hypertrophy": MYOCARDIUM, "dilation": LV, "rv_dilation": RV, None: 255}[self.disease]

    def measurements(self) -> dict[str, float]:
        """The true values of the columns of measurements.csv."""
        angle = np.linspace(0, 2 * np.pi, 720, endpoint=False)[:, None]
        inner, outer, free_wall, inner_length, outer_length = self._surfaces(angle, np.array([0.0, 1.0]))

        def millilitres(radius: np.ndarray, length: np.ndarray) -> np.ndarray:
            return 2 / 3 * np.pi * np.mean(radius**2, axis=0) * length / 1000

        lv, epicardium = millilitres(inner, inner_length), millilitres(outer, outer_length)
        values: dict[str, float] = {}
        for name, (full, empty) in {"lv": lv, "rv": millilitres(free_wall, outer_length) - epicardium}.items():
            values |= {f"{name}_edv_ml": full, f"{name}_esv_ml": empty, f"{name}_ef": 100 * (1 - empty / full)}
        return values | {"lv_mass_g": _DENSITY * (epicardium - lv)[0]}
