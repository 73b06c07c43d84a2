"""What a column means, by its heading as people spell it and by its values."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

# As `letters` leaves them, so without accents.
BODY_WORDS = {
    "age": "age|alter|edad|idade|eta|leeftijd|alder|ika|wiek|vek|yas|eletkor|varsta|usia|umur|возраст|вік|年[龄齢齡]",
    "height": "height|hgt|ht(?=cm|in|m$)|stature|patientsize|(?:korper|koerper)?gr(?:o|oe)sse|taille|talla"
    "|estatura|altura|altezza|statura|lengte|langd|pituus|wzrost|vyska|рост|身[高長]",
    "weight": "weight|wgt|wt(?=kg|lb)|bodymass|(?:korper|koerper|lichaams)?gewicht|poids|peso|vikt"
    "|vekt|vægt|paino|waga|hmotnost|вес|массатела|[体體]重",
    "sex": "sex[eo]?|gender|geschlecht|geslacht|genero|genre|sesso|kon|køn|kjønn|sukupuoli|płec|pohlavi|cinsiyet|пол"
    "|性[别別]",
}
# A heading is one of these words among neutral ones. Any other word leaves it open, as in "age at onset", "tumour
# site" or "wall motion", which may be the diagnosis.
_CATEGORIES = {
    "site": "site|cent(?:er|re|ro)|zentrum|standort|hospital|hopital|clinic|klinik|institut(?:e|ion)?|facility|campus"
    "|lab(?:oratory)?|country|dataset|datasource|batch|sitio|centrum|krankenhaus|ziekenhuis|ospedale|clinica"
    "|einrichtung|etablissement|osrodek|центр|中心|[医病]院|施設",
    "scanner": "scanner|machine|station|equipment|(?:mri?|ct|imaging|scan|xray)(?:device|system|unit)|detector",
    "vendor": "vendor|manufacturers?|hersteller|make|brand",
    "field strength": "(?:magnetic|b0)?field(?:strength)?|tesla|b0|magnet(?:strength)?",
    "coil": "(?:head|body|rf|receiver?|transmit)?coil(?:channels|elements)?",
    "protocol": "protocol|(?:pulse)?sequence|software|(?:convolution|recon(?:struction)?)kernel|eyes?status"
    "|phaseencoding(?:direction)?|filetype|missingviews",
    "projection": "view(?:position)?|projection|appa|paap|portable",
    "sex": f"{BODY_WORDS['sex']}|(?:is)?(?:fe)?male",
    "ancestry": "race|ethnic(?:ity)?|raceethnicity|ancestry",
    "handedness": "handedness",
}
_MEASURES = {
    "age": f"{BODY_WORDS['age']}|yearsold",
    "body size": f"(?:body)?(?:{BODY_WORDS['height']}|{BODY_WORDS['weight']})|bmi|bodymassindex|bsa|bodysurfacearea",
    "education": "educ(?:ation|at)?|schooling",
    "head motion": "(?:head)?(?:motion|movement)|fd(?:power|jenkinson)?|framewise(?:displacement)?|dvars|relrms",
    "acquisition": "(?:voxel|pixel)(?:size|spacing)|slice(?:thickness|spacing|step|gap)|resolution|fov|fieldofview"
    "|matrix(?:size|width|height)?|slices|frames|volumes|timepoints|serieslength|scan(?:length|duration)|tr|te"
    "|(?:repetition|echo|inversion)time|flipangle|kvp|t?snr",
}
_SETTING = "scan(?:ning)?|imag(?:e|ing)|mri?|fmri|xray|cxr|acq(?:uisition)?|study|exam|visit|baseline"
_BEFORE = (
    f"{_SETTING}|patients?|subjects?|participants?|pat|pt|subj|demo|recruit(?:ing|ment)|enroll?(?:ing|ment)|referring"
    "|collection|clinical|medical|research|trial|data|source|biological|reported|interview|scanner|device|func|anat"
    "|mean|median|max|avg|average|rms|abs|rel|perc|num(?:ber)?|years|yrs|name|of"
)
_AFTER = (
    f"{_SETTING}|at|of|in|id|code|no|nr|num(?:ber)?|name|type|model|make|vendor|manufacturer|site|version|used|group"
    "|band|cat(?:egory)?|level|location|birth|enroll?ment|recruitment|inclusion|mean|median|max|avg|rms"
    r"|years?|yrs?|y|months?|weeks?|days?|mm|cm|kg|lbs?|ms|sec|[mtxz]|mf|\d"
    "|mos?|inch(?:es)?|ft|feet|pounds|st|stones?|jahren?|monaten?|en|ans|mois|anos|meses|anni|mesi|см|кг"
)
_HEADINGS = {
    meaning: re.compile(f"(?:{_BEFORE}){{0,3}}n?(?:{words})(?:{_AFTER}){{0,4}}")
    for meaning, words in (_CATEGORIES | _MEASURES).items()
}
_OF_THE_DISEASE = re.compile("onset|diagnos|death|symptom|tumou?r|lesion|loss|gain|change")
_VALUES = {
    "sex": re.compile(r"[mf]|(fe)?male|(wo)?man"),
    "projection": re.compile(r"(ap|pa)\b.{0,12}|ll|rl|lat(eral)?|frontal|(antero|postero).?(posterior|anterior)"),
    "vendor": re.compile(r"(siemens|philips|ge|general electric|canon|toshiba|hitachi|fujifilm|agfa|bruker)\b.*"),
    "field strength": re.compile(r"(0\.55|1[.,]5|3|7)([.,]0)? ?t(esla)?"),
}
_PERSONAL = re.compile(
    "(?:patients?|subjects?|participants?|pat|pt)?"
    "(?:(?:first|last|full|given|family|middle|maiden|sur|fore|nach|vor)?names?|initials|nom|prenom|apellidos?|dob|born"
    "|mrn|ssn|(?:tele)?phone(?:no|number)?|(?:home|street)?address|post(?:al)?code|zip(?:code)?)"
    "|.*(?:surname|birth(?:date|day)|ofbirth|geburts(?:datum|tag)|email).*"
)
_PERSON = (
    "patient(?:en|e|s)?|subjects?|participants?|person|individual|proband(?:en)?|teilnehmer|pa[cz]iente|sujet|pat|subj"
)
_PERSONS_ID = re.compile(
    f"(?:{_PERSON})(?:id|uid|identifier|no|nr|num|number|nummer|code|key|#|(?:full)?name)?|(?:id|no|nr|numero)(?:de|du)?(?:{_PERSON})"
    f"|(?:{_PERSON})?(?:mrn|ssn|fullname)|medicalrecord(?:no|number)?|nhs(?:no|number)|pid|pt(?:id|no)|rid|eid|name"
)
_NUMBERED = re.compile(r".*(?:id|identifier|no|nr|num|number|nummer|code|key|index|#)|(?:unnamed|record|nhs).*")
_STUDY_DATE = re.compile(f"(?:{_SETTING}|cmr|untersuchungs)?(?:date|datum)(?:of(?:{_SETTING}))?")
_TIMED = re.compile(
    r"date|datum|time|day|week|month|year|hour|order|zeit|(?:^|_)tag|jour|heure|fecha|hora|(?:^|_)(?:dia|data)(?:_|$)"
    "|giorno|дата|日期|日付"
)

MEANINGS = tuple(_HEADINGS)


def meaning_of(heading: str, values: Collection[object] = ()) -> str | None:
    """Which of the demographic and acquisition `MEANINGS` a column has, if any. `values` are its distinct ones."""
    word = letters(re.sub(r"(?<=.)[(\[].*[)\]]", "", heading))  # brackets hold a unit or a key to the codes
    texts = [str(value).casefold() for value in values if str(value).casefold() not in ("unknown", "other")]
    if _OF_THE_DISEASE.search(heading.lower()):
        return None
    if is_numbering(heading) and any(re.match(r"[^.]*\d{5}", text) for text in texts):
        return None  # so long a hospital number is a patient's, even if it recurs
    by_name = (meaning for meaning, pattern in _HEADINGS.items() if pattern.fullmatch(word))
    by_value = (meaning for meaning, pattern in _VALUES.items() if texts[1:] and all(map(pattern.fullmatch, texts)))
    return next(by_name, None) or next(by_value, None)


def is_coded(meaning: str | None) -> bool:
    """Whether numbers with this meaning stand for categories."""
    return meaning in _CATEGORIES


def is_personal(heading: str) -> bool:
    """Whether the heading is that of a name, a birth date or a way to reach someone."""
    return bool(_PERSONAL.fullmatch(letters(heading)))


def names_person(heading: str) -> bool:
    """Whether the heading is that of a person's own ID or full name, such as MRN or PatientNo."""
    return bool(_PERSONS_ID.fullmatch(letters(heading)))


def is_numbering(heading: str) -> bool:
    """Whether the heading ends in a word such as ID, number or code, as "hospital number" does."""
    return bool(_NUMBERED.fullmatch(letters(heading)))


def is_study_date(heading: str) -> bool:
    """Whether the heading is that of the day of the scan, and not of a birth, an onset or a first visit."""
    return bool(_STUDY_DATE.fullmatch(word := letters(heading))) and "baseline" not in word


def is_timed(heading: str) -> bool:
    """Whether the heading speaks of a date, a time or a day's number."""
    return bool(_TIMED.search(heading.casefold()))


@lru_cache(maxsize=2**14)
def letters(heading: str) -> str:
    """Without accents, spaces and punctuation, so that `PatientAge` is "patient's age"."""
    return re.sub(r"[^\w#%]|_", "", unicodedata.normalize("NFKD", heading).casefold())
