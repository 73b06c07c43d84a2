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

    def volumes(self, squeeze: np.ndarray) -> dict[str, np.ndarray]:
        """Each structure's true millilitres (T,) at these contractions."""
        angle = np.linspace(0, 2 * np.pi, 720, endpoint=False)[:, None]
        inner, outer, free_wall, inner_length, outer_length = self._surfaces(angle, squeeze)

        def millilitres(radius: np.ndarray, length: np.ndarray) -> np.ndarray:
            return 2 / 3 * np.pi * np.mean(radius**2, axis=0) * length / 1000

        lv, epicardium = millilitres(inner, inner_length), millilitres(outer, outer_length)
        return {"lv": lv, "myocardium": epicardium - lv, "rv": millilitres(free_wall, outer_length) - epicardium}

    def segments(self, squeeze: float) -> tuple[np.ndarray, np.ndarray]:
        """The true thickness (16,) in the AHA segments, and the mid-wall line's length (3,) at their levels, in mm.

        The anterior wall lies towards -y. The levels end where the cavity has a tenth of its basal area.
        """
        angle = -np.pi / 2 - np.radians(np.arange(360) + 0.5)
        inner, outer, _, inner_length, outer_length = self._surfaces(angle, np.array(squeeze))
        depth = ((np.arange(90) + 0.5) / 90 * np.sqrt(0.9) * inner_length)[:, None]
        inner, outer = (
            inner * np.sqrt(1 - (depth / inner_length) ** 2),
            outer * np.sqrt(1 - (depth / outer_length) ** 2),
        )
        middle = (inner + outer) / 2
        speed = np.hypot(middle, np.gradient(middle, angle, axis=1))
        levels = ((outer - inner) * middle / speed).reshape(3, 30, 360).mean(1)
        sectors = [np.roll(rays, 180 // n).reshape(n, -1).mean(1) for rays, n in zip(levels, (6, 6, 4), strict=True)]
        return np.concatenate(sectors), 2 * np.pi * speed.reshape(3, -1).mean(1)

    def measurements(self) -> dict[str, float]:
        """The true values of the columns of measurements.csv that need no timing."""
        volumes = self.volumes(np.array([0.0, 1.0]))
        values: dict[str, float] = {}
        for side in ("lv", "rv"):
            full, empty = volumes[side]
            values |= {f"{side}_edv_ml": full, f"{side}_esv_ml": empty, f"{side}_ef": 100 * (1 - empty / full)}
            values[f"{side}_sv_ml"] = full - empty
        (relaxed, wide), (thickened, narrow) = self.segments(0), self.segments(1)
        values["gcs_pct"] = 100 * (narrow.sum() / wide.sum() - 1)
        values["grs_pct"] = 100 * (thickened.sum() / relaxed.sum() - 1)
        return values | {"lv_mass_g": _DENSITY * volumes["myocardium"][0], "max_wall_mm": relaxed.max()}
