"""The one table of measures. The result tables, the pages, the DICOM report and MoViD's signs are all made from it."""

import math
from typing import NamedTuple


class Measure(NamedTuple):
    """A column of `measurements.csv`.

    `needs` names what must be sound for it to be right. A `Reason` that spoils one of these words leaves it blank:
    the outlines of the `lv`, the `rv` or the `wall`, the wall's `segments`, a whole `beat`, its `rate`, its `filling`
    phase, and a ventricle's finely timed curve (`lv_curve`, `rv_curve`).
    """

    structure: str  # one of `STRUCTURES`
    words: str  # as under a heading that names the structure
    unit: str
    needs: str
    possible: tuple[float, float] = (-math.inf, math.inf)  # what any heart can have
    short: str = ""  # for a narrow column, if `words` is too long

    @property
    def title(self) -> str:
        """As in "LV ejection fraction"."""
        return f"{_OWNERS[self.structure]} {self.words}"

    @property
    def heading(self) -> str:
        """As in "LV EF (%)"."""
        return f"{_OWNERS[self.structure]} {self.short or self.words} ({self.unit})"

    @property
    def indexed(self) -> bool:
        """Whether it grows with the body, and so has a second column per square metre of its surface."""
        return self.unit in ("ml", "g", "l/min")

    def impossible(self, value: float) -> bool:
        return value < self.possible[0] or value > self.possible[1]


_OWNERS = {"lv": "LV", "myocardium": "LV", "rv": "RV", "la": "LA", "ra": "RA"}
MEASURES = {
    "lv_edv_ml": Measure("lv", "end-diastolic volume", "ml", "lv beat", (20, 700), "EDV"),
    "lv_esv_ml": Measure("lv", "end-systolic volume", "ml", "lv beat", short="ESV"),
    "lv_sv_ml": Measure("lv", "stroke volume", "ml", "lv beat"),
    "lv_ef": Measure("lv", "ejection fraction", "%", "lv beat", (3, 93), "EF"),
    "lv_co_l_min": Measure("lv", "cardiac output", "l/min", "lv beat rate"),
    "lv_per_ml_s": Measure("lv", "peak ejection rate", "ml/s", "lv beat lv_curve"),
    "lv_pfr_ml_s": Measure("lv", "peak filling rate", "ml/s", "lv beat lv_curve filling"),
    "rv_edv_ml": Measure("rv", "end-diastolic volume", "ml", "rv beat", (20, 700), "EDV"),
    "rv_esv_ml": Measure("rv", "end-systolic volume", "ml", "rv beat", short="ESV"),
    "rv_sv_ml": Measure("rv", "stroke volume", "ml", "rv beat"),
    "rv_ef": Measure("rv", "ejection fraction", "%", "rv beat", (10, 90), "EF"),
    "rv_co_l_min": Measure("rv", "cardiac output", "l/min", "rv beat rate"),
    "rv_per_ml_s": Measure("rv", "peak ejection rate", "ml/s", "rv beat rv_curve"),
    "rv_pfr_ml_s": Measure("rv", "peak filling rate", "ml/s", "rv beat rv_curve filling"),
    "lv_mass_g": Measure("myocardium", "mass", "g", "lv wall", (15, 600)),
    "max_wall_mm": Measure("myocardium", "thickest segment", "mm", "lv wall segments"),
    "gcs_pct": Measure("myocardium", "circumferential strain", "%", "lv wall segments beat"),
    "grs_pct": Measure("myocardium", "radial strain", "%", "lv wall segments beat"),
    "heart_rate_bpm": Measure("lv", "heart rate", "/min", "beat rate"),
}
# These lead every table, and are what a study is first judged by.
MAIN = ("lv_edv_ml", "lv_esv_ml", "lv_ef", "rv_edv_ml", "rv_esv_ml", "rv_ef", "lv_mass_g")


def body_surface(height: float | None, weight: float | None) -> float:
    """Mosteller's area in m² from cm and kg, or NaN unless both are a person's. A height under 3 is in metres."""
    if not height or not weight:
        return math.nan
    centimetres = height * 100 if height < 3 else height
    # The body mass index gives inches away, and most pounds of the heavy.
    human = 40 <= centimetres <= 250 and 7 <= weight / (centimetres / 100) ** 2 <= 90
    return math.sqrt(centimetres * weight / 3600) if human else math.nan
