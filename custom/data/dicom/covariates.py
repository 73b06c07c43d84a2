"""What a header says of the patient, the scanner and an X-ray's projection, spelt one way."""

import re
from functools import lru_cache

from custom.data.dicom.attributes import Attributes

RADIOGRAPHS = ("CR", "DX", "MG", "RG")
FRONTAL = ("PA", "AP", "frontal")

_AGE_UNITS = {"Y": 1, "M": 12, "W": 52.18, "D": 365.25}
_VENDORS = {
    "Siemens": r"siemens",
    "Philips": r"philips",
    "GE": r"^(g ?e|gems|gehc)\b|^ge(health|medical)|general electric",
    "Canon": r"canon|toshiba",
    "United Imaging": r"^uih\b|united imaging",
    "Fujifilm": r"^fuji",
    "Hitachi": r"hitachi",
    "Agfa": r"^agfa",
    "Carestream": r"carestream|kodak",
    "Konica Minolta": r"konica",
}
_PROJECTIONS = {
    "decubitus": r"\b[lr]ld\b|decub",
    "oblique": r"\b[lr][lap]o\b|obliq",
    "lateral": r"\b(ll|rl|lat|profil)\b|lateral|seitlich",
    "PA": r"\bp ?a\b|posteri?or? ?anterior",
    "AP": r"\ba ?p\b|anteri?or? ?posterior",
}


def covariates_of(image: Attributes) -> dict[str, str | float]:
    values: dict[str, str | float] = {}
    born, scanned = image.text("PatientBirthDate"), image.text("StudyDate")
    if age := re.fullmatch(r"(\d+)([YMWD]?)", image.text("PatientAge").upper()):
        values["age"] = round(int(age[1]) / _AGE_UNITS[age[2] or "Y"], 2)
    elif re.fullmatch(r"\d{16}", born + scanned) and 0 < (years := (int(scanned) - int(born)) // 10_000) < 110:
        values["age"] = float(years)
    if (sex := image.text("PatientSex")) in ("M", "F"):
        values["sex"] = sex
    if height := image.number("PatientSize"):
        values["height"] = round(height * 100 if height < 3 else height, 1)
    if weight := image.number("PatientWeight"):
        values["weight"] = weight
    if maker := image.text("Manufacturer"):
        values["vendor"] = _vendor(maker)
    if model := image.text("ManufacturerModelName"):
        values["scanner"] = model
    if field := image.number("MagneticFieldStrength"):
        tesla = field / 10_000 if field > 100 else field  # old scanners write gauss
        values["field_strength"] = round(tesla * 2) / 2 if tesla > 1.3 else round(tesla, 2)  # 2.89 T is sold as 3
    if image("Modality") in RADIOGRAPHS and (projection := _projection(image)):
        values["projection"] = projection
    return values


@lru_cache(maxsize=256)
def _vendor(maker: str) -> str:
    known = (name for name, pattern in _VENDORS.items() if re.search(pattern, _spaced(maker)))
    return next(known, " ".join(maker.split()))


def _projection(image: Attributes) -> str:
    """By the attributes made for it, else by the description, else by the directions of the film's edges."""
    if image("Modality") == "MG":
        return image.text("ViewPosition")
    coded = [Attributes(item).text("CodeMeaning") for item in image("ViewCodeSequence") or ()]
    described = [image.text(name) for name in ("SeriesDescription", "AcquisitionDeviceProcessingDescription")]
    for text in map(_spaced, (image.text("ViewPosition"), *coded, *described)):
        found = [name for name, pattern in _PROJECTIONS.items() if re.search(pattern, text)]
        if len(found) == 1 or {"decubitus", "oblique"} & {*found[:1]}:  # "PA and lateral" names a study, not a film
            return found[0]
    edges = {word[:1] for word in image.words("PatientOrientation")}
    return "lateral" if edges & {"A", "P"} else "frontal" if edges & {"L", "R"} else ""


def _spaced(text: str) -> str:
    return re.sub(r"[^a-z]+", " ", text.lower()).strip()
