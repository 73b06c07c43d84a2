"""The heart's structures, and the names that people give them."""

import re

STRUCTURES = {"rv": 1, "myocardium": 2, "lv": 3}
EPICARDIUM, OTHER = "epicardium", "other"  # the LV with its wall, and what lies outside the ventricles

_CAVITY = "(cavity|cav|c|blood|bloodpool|pool|bp|endo|endocardium|endocardial|lumen|chamber)?"
_NAMES = {
    "lv": f"lv{_CAVITY}|endo(cardium)?",
    "rv": f"rv{_CAVITY}",
    "myocardium": "(lv)?(myo|myocard|myocardium)(lv)?|lvm|mlv|lvwall|lvmuscle",
    EPICARDIUM: "(lv)?epi(cardium|cardial)?",
    OTHER: "background|[lr]a(cavity)?|.*(atri|aort|pulmonary|cava|liver|lung).*|ao|pa|rv(myo.*|wall|epi.*)",
}


def structure_named(name: str) -> str | None:
    """One of `STRUCTURES`, `EPICARDIUM` or `OTHER`; None for a name that says nothing, such as Segment_1."""
    word = re.sub(r"[^a-z]", "", re.sub(r"\(.*\)|\b(of|the|heart)\b", "", name.lower().replace("_", " ")))
    for side in ("left", "right"):
        word = re.sub(f"{side}ventric(le|ular)|ventricle{side}", f"{side[0]}v", word)
    return next((structure for structure, pattern in _NAMES.items() if re.fullmatch(pattern, word)), None)
