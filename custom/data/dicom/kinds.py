"""What an image shows, by the standard's attributes and the vendors' habits."""

import re
from functools import lru_cache
from typing import NamedTuple

from custom.data.dicom.attributes import Attributes

FLOW = "a flow measurement"
NO_SIZE = "no pixel size"
_INVERSION, _TAGGED, _MAP = "an inversion recovery", "tagged", "a map, or a step towards one"
_CAPTURES = "1.2.840.10008.5.1.4.1.1.7."
_GE_COMPONENTS = (1, 2, 3)  # phase, real and imaginary; 0 is the magnitude

# Words of ImageType, FrameType, AcquisitionContrast, ScanningSequence and ScanOptions.
_NOT_MAGNITUDE = re.compile(r"[PRI](_(FFE|SE|IR|TFE))?|PHASE( MAP)?|REAL|IMAGINARY|FAT")
_CONTRASTS = {
    "a localiser": r"LOCALIZER",
    FLOW: r"VELOCITY( MAP)?|FLOW_ENCODED|(\w_)?PCA|MAG|PHASE CONTRAST.*|VASCPC.*",
    _INVERSION: r"(\w_)?IR(_GEMS)?|PSIR|STIR|FLUID_ATTENUATED",
    _TAGGED: r"TAG(GED|GING)?(_GEMS)?|C?SPAMM",
    _MAP: r"(?!PHASE).*MAP|DIFFUSION|ADC",
    "a perfusion series": r"PERFUSION",
}
# Words of a description. The ventricle's inflow and outflow are a view, and "post perfusion" is a time.
_HARMLESS = re.compile(r"(in|out)flow|\b(in|out) flow|flow ?comp|\b(pre|post|before|after) ?(perf|lge|mde|flow)")
_DESCRIBED = {
    "flow": r"flow|venc|\bpc\b|phase contrast",
    "perfusion": r"perf(?!orm)",
    "tagging": r"\b(tags?|grid|dense|f?senc)\b|tagg|spamm",
    "mapping": r"molli|sasha|\bmaps?\b|mapping",
    "inversion recovery": r"\b(ir|psir|lge|mde|ti ?scout|look ?locker|cine ?ir)\b",
}


class Kind(NamedTuple):
    """Of the images that could serve, the least in this order are used."""

    component: bool  # phase, real or imaginary, where the magnitude is wanted
    unusable: str  # why it cannot be part of a cine, or ""
    doubt: str  # a weaker sign, which counts only against a study's cines that are free of it
    derivation: int  # 0 original, 1 derived, 2 also secondary: made after the examination


def kind_of(image: Attributes, placed: bool, sized: bool) -> Kind:
    """`placed` and `sized` say whether the image's position and orientation, and its pixel size, can be used."""
    words = image.words("FrameType") or image.words("ImageType")
    others = [image.words(name) for name in ("AcquisitionContrast", "ScanningSequence", "ScanOptions")]
    others.append(image.words("ImageType")[2:3])  # what all of an enhanced file's frames have in common
    secondary = words[1:2] == ("SECONDARY",) or f"{image.text('SOPClassUID')}.".startswith(_CAPTURES)
    component, unusable = _by_words(words + image.words("ComplexImageComponent"), sum(others, ()))
    if (image.number("SamplesPerPixel") or 1) != 1 or image("PhotometricInterpretation") == "PALETTE COLOR":
        unusable = "a colour picture"
    elif not sized and (secondary or "ImageOrientationPatient" not in image):
        unusable = NO_SIZE
    elif not placed:
        unusable = "no usable position or orientation"
    elif (
        image.number("VelocityEncodingMaximumValue", "GEVelocityEncoding")
        or image("PhaseContrast") == "YES"
        or re.search(r"_v\d", image.text("SequenceName", "PulseSequenceName"))
    ):
        unusable = FLOW
    elif image("InversionRecovery") == "YES" or image("PhilipsPrepulseType") == "INV":
        unusable = _INVERSION
    elif image("Tagging") in ("GRID", "LINE") or image.number("TagSpacingFirstDimension"):
        unusable = _TAGGED
    elif image("T2Preparation") == "YES":
        unusable = _MAP
    # Some scanners leave an inversion time in every header, and some name the protocol after the whole examination.
    doubt = _INVERSION if image.number("InversionTime", "InversionTimes") else _described(image.text("ProtocolName"))
    return Kind(
        component=component or image("GEImageType") in _GE_COMPONENTS,
        unusable=unusable or _described(image.text("SeriesDescription")),
        doubt=doubt if sized else NO_SIZE,
        derivation=2 if secondary else int(words[:1] == ("DERIVED",)),
    )


def sequence_of(image: Attributes) -> tuple[str, bool]:
    """The family of the pulse sequence: its name's first letters, and whether its flip angle is a spoiled echo's."""
    name = re.match(r"\W*([a-z]*)", image.text("SequenceName", "PulseSequenceName").lower())
    return name[1] if name else "", 0 < (image.number("FlipAngle") or 0) < 25


@lru_cache(maxsize=1024)
def _by_words(words: tuple[str, ...], others: tuple[str, ...]) -> tuple[bool, str]:
    found = (reason for reason, pattern in _CONTRASTS.items() for word in words + others if re.fullmatch(pattern, word))
    return any(map(_NOT_MAGNITUDE.fullmatch, words)), next(found, "")


@lru_cache(maxsize=1024)
def _described(description: str) -> str:
    spaced = re.sub(r"[^a-z]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", description).lower())
    text = _HARMLESS.sub(" ", spaced)
    return next((f"described as {name}" for name, pattern in _DESCRIBED.items() if re.search(pattern, text)), "")
