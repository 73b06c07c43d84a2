"""The heart's structures, the views that show them, and the names that people give them."""

import re

RV, MYOCARDIUM, LV, LA, RA = range(1, 6)
VENTRICLES = {"rv": RV, "myocardium": MYOCARDIUM, "lv": LV}
STRUCTURES = VENTRICLES | {"la": LA, "ra": RA}  # each one's value in our masks
WORDS = {"rv": "RV cavity", "myocardium": "LV myocardium", "lv": "LV cavity", "la": "left atrium", "ra": "right atrium"}
COLOURS = {"rv": "#56b4e9", "myocardium": "#00b884", "lv": "#ff7f2a", "la": "#e561d0", "ra": "#d9c300"}  # of outlines
LONG_AXES = ("2ch", "3ch", "4ch")
LEVELS = {"basal": 0.13, "mid": 0.45, "apical": 0.77}  # of the way from a stack's first slice to its last
OF_VIEW = {
    "sax": ("rv", "myocardium", "lv"),
    "2ch": ("myocardium", "lv", "la"),
    "3ch": ("rv", "myocardium", "lv", "la"),
    "4ch": ("rv", "myocardium", "lv", "la", "ra"),
}
EPICARDIUM, OTHER = "epicardium", "other"  # the LV with its wall, and what lies outside the heart's chambers

_CAVITY = "(cavity|cav|c|blood|bloodpool|pool|bp|endo|endocardium|endocardial|lumen|chamber)?"
_NAMES = {
    "lv": f"lv{_CAVITY}|endo(cardium)?",
    "rv": f"rv{_CAVITY}",
    "myocardium": "(lv)?(myo|myocard|myocardium)(lv)?|lvm|mlv|(lv)?wall|lvmuscle",
    EPICARDIUM: "(lv)?epi(cardium|cardial)?",
    "la": "(la|leftatrium|atriumleft)(cavity)?",
    "ra": "(ra|rightatrium|atriumright)(cavity)?",
    OTHER: "background|.*(scribbles|atri|aort|pulmonary|cava|liver|lung).*|ao|pa|rv(myo.*|wall|epi.*)",
}


def structure_named(name: str) -> str | None:
    """One of `STRUCTURES`, `EPICARDIUM` or `OTHER`; None for a name that says nothing, such as Segment_1."""
    word = re.sub(r"[^a-z]", "", re.sub(r"\(.*\)|\b(of|the|heart)\b", "", name.lower().replace("_", " ")))
    for side in ("left", "right"):
        word = re.sub(f"{side}ventric(le|ular)|ventricle{side}", f"{side[0]}v", word)
    return next((structure for structure, pattern in _NAMES.items() if re.fullmatch(pattern, word)), None)
