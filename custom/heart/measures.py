"""The one table of measures. The result tables, the pages, the DICOM report and MoViD's signs are all made from it."""

import math
from typing import NamedTuple

Range = tuple[float, float]
ANY: Range = (-math.inf, math.inf)


class Measure(NamedTuple):
    """A column of `measurements.csv`.

    `needs` names what must be sound for it to be right. A `Reason` that spoils one of these words leaves it blank:
    the outlines of the `lv`, the `rv` or the `wall`, the wall's `segments`, the RV's in systole (`rv_stroke`),
    a whole `beat`, its `rate`, its `filling`
    phase, and a ventricle's finely timed curve (`lv_curve`, `rv_curve`). Of the `long_axes`, they are the LV in the
    `2ch`, in the `4ch` or in each view of a `mean`, the left atrium (`la`), the right (`ra`) and the `tricuspid` valve.
    """

    structure: str  # one of `STRUCTURES`
    words: str  # as under a heading that names the structure
    unit: str
    needs: str
    code: str  # its concept in DICOM, as a scheme and pydicom's name for it; empty if it is not exported
    short: str = ""  # for a narrow column, if `words` is too long
    possible: Range = ANY  # what any heart can have

    @property
    def title(self) -> str:
        """As in "LV ejection fraction"."""
        return "Heart rate" if self.unit == "/min" else f"{_OWNERS[self.structure]} {self.words}"

    @property
    def heading(self) -> str:
        """As in "LV EF (%)"."""
        return f"{_OWNERS[self.structure]} {self.short or self.words} ({self.unit})"

    @property
    def of_long_axes(self) -> bool:
        return "long_axes" in self.needs.split()

    @property
    def indexed(self) -> bool:
        """Whether it grows with the body, and so has a second column per square metre of its surface."""
        return self.unit in ("ml", "g", "l/min")

    def impossible(self, value: float, surface: float = math.nan) -> bool:
        """If the body's `surface` is known, the least that is possible is per square metre, up to a small adult's."""
        scale = min(surface, 1.5) if self.indexed and not math.isnan(surface) else 1
        return value < self.possible[0] * scale or value > self.possible[1]


_OWNERS = {"lv": "LV", "myocardium": "LV", "rv": "RV", "la": "LA", "ra": "RA"}
_EJECTION, _FILLING = "DCM.PeakEjectionRate", "DCM.PeakFillingRate"
_LV_EF, _RV_EF = "LN.LeftVentricularEjectionFractionByMR", "LN.RightVentricularEjectionFractionByMR"
_TAPSE = "LN.TricuspidAnnularPlaneSystolicExcursionTAPSE"
_SEGMENTS, _BIPLANE = "lv wall segments", "long_axes 2ch 4ch"
MEASURES = {
    "lv_edv_ml": Measure("lv", "end-diastolic volume", "ml", "lv beat", "LN.LeftVentricularEDVolume", "EDV", (20, 700)),
    "lv_esv_ml": Measure("lv", "end-systolic volume", "ml", "lv beat", "LN.LeftVentricularESVolume", "ESV"),
    "lv_sv_ml": Measure("lv", "stroke volume", "ml", "lv beat", "SCT.StrokeVolume"),
    "lv_ef": Measure("lv", "ejection fraction", "%", "lv beat", _LV_EF, "EF", (3, 93)),
    "lv_co_l_min": Measure("lv", "cardiac output", "l/min", "lv beat rate", "SCT.CardiacOutput"),
    "lv_per_ml_s": Measure("lv", "peak ejection rate", "ml/s", "lv beat lv_curve", _EJECTION),
    "lv_pfr_ml_s": Measure("lv", "peak filling rate", "ml/s", "lv beat lv_curve filling", _FILLING),
    "rv_edv_ml": Measure(
        "rv", "end-diastolic volume", "ml", "rv beat", "LN.RightVentricularEDVolume", "EDV", (20, 700)
    ),
    "rv_esv_ml": Measure("rv", "end-systolic volume", "ml", "rv rv_stroke beat", "LN.RightVentricularESVolume", "ESV"),
    "rv_sv_ml": Measure("rv", "stroke volume", "ml", "rv rv_stroke beat", "SCT.RightVentricularStrokeVolume"),
    "rv_ef": Measure("rv", "ejection fraction", "%", "rv rv_stroke beat", _RV_EF, "EF", (10, 90)),
    "rv_co_l_min": Measure(
        "rv", "cardiac output", "l/min", "rv rv_stroke beat rate", "SCT.RightVentricularCardiacOutput"
    ),
    "rv_per_ml_s": Measure("rv", "peak ejection rate", "ml/s", "rv rv_stroke beat rv_curve", _EJECTION),
    "rv_pfr_ml_s": Measure("rv", "peak filling rate", "ml/s", "rv rv_stroke beat rv_curve filling", _FILLING),
    "lv_mass_g": Measure("myocardium", "mass", "g", "lv wall", "LN.LeftVentricleMass", possible=(15, 600)),
    "max_wall_mm": Measure("myocardium", "thickest segment", "mm", _SEGMENTS, ""),
    "gcs_pct": Measure(
        "myocardium", "circumferential strain", "%", f"{_SEGMENTS} beat", "DCM.CircumferentialLagrangianStrain"
    ),
    "grs_pct": Measure("myocardium", "radial strain", "%", f"{_SEGMENTS} beat", "DCM.RadialLagrangianStrain"),
    "heart_rate_bpm": Measure("lv", "heart rate", "/min", "beat rate", "LN.HeartRate"),
    "gls_pct": Measure("lv", "longitudinal strain", "%", "long_axes mean", "DCM.LongitudinalLagrangianStrain", "GLS"),
    "mapse_mm": Measure("lv", "mitral descent (MAPSE)", "mm", "long_axes mean", "DCM.ExcursionDistance", "MAPSE"),
    "tapse_mm": Measure("rv", "tricuspid descent (TAPSE)", "mm", "long_axes 4ch tricuspid", _TAPSE, "TAPSE"),
    "lv_edv_biplane_ml": Measure("lv", "end-diastolic volume, biplane", "ml", _BIPLANE, "", "EDV, biplane"),
    "lv_esv_biplane_ml": Measure("lv", "end-systolic volume, biplane", "ml", _BIPLANE, "", "ESV, biplane"),
    "lv_ef_biplane": Measure("lv", "ejection fraction, biplane", "%", _BIPLANE, "", "EF, biplane"),
    "la_max_ml": Measure("la", "largest volume", "ml", f"{_BIPLANE} la", "DCM.LeftAtrialESVolume"),
    "la_min_ml": Measure("la", "smallest volume", "ml", f"{_BIPLANE} la", "DCM.LeftAtrialEDVolume"),
    "la_ef": Measure("la", "emptying fraction", "%", f"{_BIPLANE} la", "", "EF"),
    "ra_max_cm2": Measure("ra", "largest area", "cm²", "long_axes 4ch ra", ""),
}
# These lead every table, and are what a study is first judged by.
MAIN = ("lv_edv_ml", "lv_esv_ml", "lv_ef", "rv_edv_ml", "rv_esv_ml", "rv_ef", "lv_mass_g")

SOURCE = (
    "Petersen et al., J Cardiovasc Magn Reson 2017, doi:10.1186/s12968-017-0327-9: 804 healthy white adults aged 45 "
    "to 74, with papillary muscles counted as cavity."
)
# The ranges of healthy men and women in `SOURCE`, by column.
NORMAL: dict[str, tuple[Range, Range]] = {
    "lv_edv_ml": ((109, 218), (88, 161)),
    "lv_esv_ml": ((39, 97), (31, 68)),
    "lv_sv_ml": ((59, 132), (49, 100)),
    "lv_ef": ((48, 69), (51, 70)),
    "rv_edv_ml": ((124, 248), (85, 168)),
    "rv_esv_ml": ((47, 123), (27, 77)),
    "rv_sv_ml": ((62, 131), (48, 99)),
    "rv_ef": ((45, 65), (47, 68)),
    "lv_mass_g": ((64, 141), (46, 93)),
    "la_max_ml": ((37, 108), (33, 93)),
    "lv_mass_g_m2": ((35, 71), (28, 56)),  # two standard deviations about the abstract's means
}


def normal_ranges(sex: str | None, age: float | None) -> dict[str, Range]:
    """By column. Without the sex, each range spans those of both; a child has none."""
    if age is not None and age < 18:
        return {}
    return {
        name: {"male": men, "female": women}.get(sex or "", (min(men[0], women[0]), max(men[1], women[1])))
        for name, (men, women) in NORMAL.items()
    }


def body_surface(height: float | None, weight: float | None) -> float:
    """Mosteller's area in m² from cm and kg, or NaN unless both are a person's. A height under 3 is in metres."""
    if not height or not weight:
        return math.nan
    centimetres = height * 100 if height < 3 else height
    # The body mass index gives inches away, and most pounds of the heavy.
    human = 40 <= centimetres <= 250 and 7 <= weight / (centimetres / 100) ** 2 <= 90
    return math.sqrt(centimetres * weight / 3600) if human else math.nan
