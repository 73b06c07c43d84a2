"""A heart's main findings beside those of each class's training patients: what stands out, and what speaks for what."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from custom.heart.measures import MEASURES, normal_ranges
from custom.heart.signs import describe_sign

# In a class's standard deviations from its mean: further out, a heart is not of that class.
_FAR_FROM_A_DISEASE, _FAR_FROM_THE_CONTROLS = 6, 4
# Nobody is called healthy without these, if nearly all the healthy training patients had them.
_NEEDED = ("lv_ef", "rv_ef", "lv_mass_g")
_NEARLY_ALL = 0.8
_WORTH_SAYING = 0.3  # of evidence, in log odds
_UNUSUAL = 1.5  # standard deviations; a value nearer to a class's mean is not said to be high or low for it
_MOST_REASONS = 4


class Term(NamedTuple):
    """How a sign is put to a clinician."""

    title: str
    unit: str
    error: float  # about the SD of outlining alone, on the sign's scale. A small class may spread less by chance.
    digits: int = 0
    factor: float = 1


class Finding(NamedTuple):
    """One thing that a cardiologist asks of a heart. The first of its `signs` that was measured answers it."""

    ill: int  # 1 if high values are the diseased ones, and -1 if low ones are
    limit: float  # the controls' standard deviations to that side, beyond which a heart is not called healthy
    signs: dict[str, Term]


def _of_views(of_slice: str | None, of_long_axis: str | None, term: Term) -> dict[str, Term]:
    """The signs of single views that stand in for a measure of the whole heart."""
    places = {f"{view}_{of_slice}": place for view, place in (("mid", "mid slice"), ("cine", "slice")) if of_slice}
    places |= {f"{view}_{of_long_axis}": view for view in ("4ch", "2ch", "3ch") if of_long_axis}
    return {sign: term._replace(title=f"{term.title} in the {place}") for sign, place in places.items()}


def _measured(name: str, error: float = 0.07) -> dict[str, Term]:
    """The signs that one of `MEASURES` gives. A size is better per square metre of the body, so that comes first."""
    title, unit = MEASURES[name].title.replace(", biplane", " (biplane)"), MEASURES[name].unit
    if not MEASURES[name].indexed:
        return {name: Term(title, unit, error)}
    return {f"{name}_m2": Term(title, f" {unit}/m²", error), name: Term(title, f" {unit}", error)}


_LV_FUNCTION = {
    **_measured("lv_ef", 3),
    **_measured("lv_ef_biplane", 5),
    **_of_views("lv_area_change", "cavity_change", Term("LV fractional area change", "%", 0.05, factor=100)),
}
_RV_FUNCTION = {
    **_measured("rv_ef", 5),
    **_of_views("rv_area_change", "rv_change", Term("RV fractional area change", "%", 0.07, factor=100)),
}
_LV_SIZE = {
    **_measured("lv_edv_ml"),
    **_measured("lv_edv_biplane_ml"),
    **_of_views("lv_ed_cm2", "cavity_ed_cm2", Term("LV end-diastolic area", " cm²", 1.5)),
}
_BALANCE = {
    "rv_over_lv_ed": Term("RV-to-LV volume ratio", "", 0.07, 2),
    **_of_views("rv_share_ed", None, Term("RV's share of both cavities", "%", 0.03, factor=100)),
    **_of_views(None, "rv_over_lv", Term("RV-to-LV area ratio", "", 0.07, 2)),
}
_THICKNESS = {
    "wall_max_ed_mm": Term("Greatest wall thickness", " mm", 0.08, 1),
    **_of_views("wall_ed_mm", "thickness_ed_mm", Term("Wall thickness", " mm", 0.7, 1)),
}
_UNEVEN = Term("Regional variation in wall thickening", " mm", 0.3, 1)
FINDINGS = (
    Finding(-1, 2, _LV_FUNCTION),
    Finding(-1, 2, _RV_FUNCTION),
    Finding(1, 2.5, _LV_SIZE),
    Finding(1, 2.5, _measured("rv_edv_ml")),
    Finding(1, 2.5, _BALANCE),
    Finding(1, 2.5, _measured("lv_mass_g")),
    Finding(1, 2.5, _THICKNESS),
    Finding(1, 3, {"thickening_sd_mm": _UNEVEN, **_of_views("thickening_sd_mm", None, _UNEVEN)}),
)


@dataclass(frozen=True)
class Comparison:
    """One heart against the K classes of a trained model. Classes are given by their place in `classes`."""

    names: Sequence[str]  # of the M signs
    signs: np.ndarray  # (M,), NaN where absent, and as logarithms where `describe_sign` says so
    classes: Sequence[str]
    ranges: np.ndarray  # (K, M, 2): each class's mean ± 2 SD on that scale; zeros where the model has none
    shares: np.ndarray  # (K, M): the share of each class's training patients in whom the sign was measured
    control: int | None  # the healthy class

    @cached_property
    def findings(self) -> dict[int, Finding]:
        """By the place of the sign that answers each."""
        known = np.isfinite(self.signs) & self.ranges.any((0, 2))
        places = {name: place for place, name in enumerate(self.names) if known[place]}
        answers = ((next((places[name] for name in one.signs if name in places), None), one) for one in FINDINGS)
        return {place: finding for place, finding in answers if place is not None}

    @cached_property
    def deviations(self) -> np.ndarray:
        """(K, M): in each class's standard deviations from its mean; NaN where it has none."""
        spreads = np.diff(self.ranges)[..., 0] / 4
        return (self.signs - self.ranges.mean(2)) / np.where(spreads > 0, spreads, np.nan)

    def objection(self, called: int) -> str | None:
        """Why this heart cannot be given the class that it is nearest to, if there is a reason."""
        name, healthy = self.classes[called], called == self.control
        standing_out = [text for place in self.findings if (text := self._standing_out(place, called))]
        if standing_out:
            return f"the heart fits no class. It is nearest to {name}, but these stand out: {'; '.join(standing_out)}"
        absent = np.isnan(self.signs) & (self.shares[called] >= _NEARLY_ALL)
        lacking = [MEASURES[sign].title for sign in compress(self.names, absent) if sign in _NEEDED]
        if healthy and lacking:
            return f"the heart is nearest to {name}, but that call needs what was not measured: {', '.join(lacking)}"
        return None

    def reasons(self, order: Sequence[int], evidence: np.ndarray) -> dict[str, list[str]]:
        """Sentences `for` and `against` the class `order[0]`. The others follow it from the likeliest down.

        `evidence` (K, M) is what each sign adds to its log odds against each class.
        """
        called, *rivals = (k for k in order if k == order[0] or self.ranges[k].any())
        if not rivals or not self.ranges[called].any():
            return {"for": [], "against": []}
        # A reason must be seen in the ranges that are printed beside it, and not only in the model's weights.
        nearer = np.abs(self.deviations[called]) < np.abs(self.deviations)
        unusual, against = np.abs(self.deviations) > _UNUSUAL, {}
        for place in self.findings:
            contrary = evidence[rivals[0], place] < -_WORTH_SAYING and not nearer[rivals[0], place]
            better = [k for k in rivals if abs(self.deviations[k, place]) <= 2 < abs(self.deviations[called, place])]
            if unusual[called, place] and (contrary or better):
                against[place] = self._sentence(place, called, rivals[0] if contrary else better[0])
        supporting: dict[int, str] = {}
        # What is abnormal comes first, and then what tells the heart from the other diseases.
        for rival in [k for k in rivals if k == self.control] * 2 + rivals * _MOST_REASONS:
            left = [p for p in self.findings if p not in supporting | against and (nearer & unusual)[rival, p]]
            if left and evidence[rival, best := left[evidence[rival, left].argmax()]] > _WORTH_SAYING:
                supporting[best] = self._sentence(best, rival, called)
        return {"for": list(supporting.values())[:_MOST_REASONS], "against": list(against.values())}

    def _standing_out(self, place: int, called: int) -> str | None:
        finding, error, healthy = self.findings[place], self._term(place).error, called == self.control
        usual = self.ranges[called, place]
        deviation = self.deviations[called, place] * min(np.ptp(usual) / 4 / error, 1)
        far = abs(deviation) > (_FAR_FROM_THE_CONTROLS if healthy else _FAR_FROM_A_DISEASE)
        if far or (healthy and finding.ill * deviation > finding.limit):
            return f"{self._value(place)} ({self.classes[called]} has {self._range(place, called)})"
        # A few odd controls must not widen health to an ejection fraction that is surely reduced.
        if healthy and self.names[place] in ("lv_ef", "rv_ef"):
            low, high = normal_ranges(None, None)[self.names[place]]
            if self.signs[place] + error < low < usual.mean():
                return f"{self._value(place)} (healthy adults have {low} to {high})"
        return None

    def _term(self, place: int) -> Term:
        return self.findings[place].signs[self.names[place]]

    def _sentence(self, place: int, unlike: int, like: int) -> str:
        side = "high" if self.deviations[unlike, place] > 0 else "low"
        usual = [f"{self.classes[k]} ({self._range(place, k)})" for k in (unlike, like)]
        return f"{self._value(place)} is {side} for {usual[0]}, and more like {usual[1]}."

    def _value(self, place: int) -> str:
        term = self._term(place)
        return f"{term.title} {self._number(place, self.signs[place])}{term.unit}"

    def _range(self, place: int, of_class: int) -> str:
        return " to ".join(self._number(place, end, least=0) for end in self.ranges[of_class, place])

    def _number(self, place: int, value: float, least: float = -math.inf) -> str:
        term = self._term(place)
        plain = math.exp(value) if describe_sign(self.names[place]).logarithmic else value
        return f"{term.factor * max(plain, least):z.{term.digits}f}"
