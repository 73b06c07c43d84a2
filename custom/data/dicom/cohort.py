"""A DICOM archive as a cohort: a subject for each study, read from headers alone."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from custom.data.dicom.choice import choose_cines, choose_film, choose_volume
from custom.data.dicom.headers import looks_like_dicom, redact
from custom.data.dicom.series import parallel_groups, short_hash, why_not_cine
from custom.data.dicom.studies import Study, index_studies
from custom.data.layouts.folders import files_under
from custom.data.subject import VIEWS, Scan, SeriesRow, Subject, add_error
from custom.data.tables.dates import read_days
from custom.data.tables.text import read_table
from custom.errors import InputError

_MOST_NAMED = 3  # of a folder's unreadable files


def read_series_table(path: str | Path) -> dict[str, str]:
    """The views that a user's copy of series.csv gives, by the series' key."""
    table = read_table(path, expected={"series", "view"})
    if not {"series", "view"} <= set(table.columns):
        raise InputError(f"series_table {path} needs the columns series and view. Start from the check's series.csv.")
    views = table["view"].str.lower()
    choices = (*VIEWS, "ignore", "uncertain")
    if wrong := [(number, view) for number, view in views.items() if view not in (*choices, "")]:
        raise InputError(*(f"{path}, row {n}: view is {v!r}. Write one of {', '.join(choices)}." for n, v in wrong))
    return {
        key.lower(): view for key, view in zip(table["series"], views, strict=True) if view not in ("", "uncertain")
    }


def read_dicom_cohort(files: Sequence[Path], views: Mapping[str, str]) -> list[Subject]:
    """The studies among DICOM files. `views` overrides what geometry says of a series."""
    studies, lost = index_studies(files)
    counts = Counter(study.patient for study in studies)
    accessions = Counter((study.patient, study.accession) for study in studies)
    subjects = []
    for study in studies:
        name = patient = _pseudonym(study)
        if study.patient and counts[study.patient] > 1:
            distinct = study.accession and accessions[study.patient, study.accession] == 1
            name = f"{patient}_{study.accession if distinct else short_hash(study.uid)}"
        subject = Subject(subject=name, patient=patient, scans=[], covariates={})
        if study.accession:
            subject["accession"] = study.accession
        subject["scans"] = choose_film(study) if study.films else choose_cines(study, views)
        _annotate(subject, study)
        subject["series"] = _rows(study)
        subject["uncertain"] = study.uncertain
        for problem in study.problems:
            add_error(subject, f"Study {name}: {redact(problem, study.private)}")
        subjects.append(subject)
    for folder, problems in lost.items():
        name = f"unreadable_{short_hash(str(folder))}"
        subjects.append(subject := Subject(subject=name, patient=name, scans=[], covariates={}, series=[]))
        for problem in problems[:_MOST_NAMED]:
            add_error(subject, f"No file in its folder can be read: {problem}. Copy the folder again, or remove it.")
    return sorted(subjects, key=lambda subject: subject["subject"])


def read_dicom_folder(folder: Path, view: str | None, subject: Subject, views: Mapping[str, str]) -> list[Scan]:
    """The scans in a folder that a table names: a study's cines, the cine of one `view`, a film or a still volume.

    `subject` is given the notes, and the covariates that its row lacks.
    """
    studies = index_studies([file for file in files_under(folder) if looks_like_dicom(file)])[0]
    if len(studies) != 1:
        raise InputError(f"the folder holds {len(studies)} DICOM studies. Name a file, or the folder of one study.")
    (study,) = studies
    cines = [one for one in study.series if not why_not_cine(one)]
    if view and len(parallel_groups(cines)) == 1:
        views = {one.key: view for one in cines} | dict(views)
    if study.films:
        scans = choose_film(study)
    elif cines or not (scans := choose_volume(study)):
        scans = [scan for scan in choose_cines(study, views) if view in (None, scan.get("view"))]
    if study.problems:
        raise InputError(redact(" ".join(study.problems), study.private))
    if not scans:
        raise InputError(f"no cine in the folder is certainly the {view}. Name the folder of that series alone.")
    _annotate(subject, study)
    return scans


def _annotate(subject: Subject, study: Study) -> None:
    """Covariates come from the images that are used, and from the short axis before the other views."""
    for header in study.used:
        if "date" not in subject and (day := read_days([header.visit[:8]]).get(header.visit[:8])):
            subject["date"] = day
        for name, value in header.covariates:
            if subject["covariates"].get(name) is None:
                subject["covariates"][name] = value
    if notes := [redact(note, study.private) for note in study.notes]:
        subject["notes"] = [*subject.get("notes", []), *notes]


def _rows(study: Study) -> list[SeriesRow]:
    return [
        SeriesRow(
            number=one.number,
            description=redact(one.first.header.description, study.private),
            slices=len(one.slices),
            frames=max(map(len, one.slices)),
            view=one.view,
            note="; ".join(dict.fromkeys(one.notes)),
            series=one.key,
        )
        for one in ([] if study.films else study.series)
    ]


def _pseudonym(study: Study) -> str:
    """The patient's ID, unless there is none or it spells out the name or birth date."""
    if not study.patient:
        return f"study_{short_hash(study.uid)}"
    header = max((frame.header for frame in study.frames), key=lambda header: len(header.private))
    names = [word for word in header.private if word.isalpha()]
    spelled = len(names) > 1 and all(word.casefold() in header.patient.casefold() for word in names[:2])
    dated = any(len(word) == 8 and word.isdigit() and word in header.patient for word in header.private[-1:])
    return hidden_id(header.patient) if spelled or dated else header.patient


def hidden_id(patient: str) -> str:
    return f"patient_{short_hash(patient.casefold())}"
