"""A DICOM archive as a cohort: a subject for each study, read from headers alone."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from custom.data.dicom.headers import DamagedFile, Frame, Header, looks_like_dicom, read_frames, redact
from custom.data.dicom.pixels import source_of
from custom.data.dicom.series import Series, gather_series, short_hash, stack, why_not_cine
from custom.data.dicom.views import TOWARDS_APEX, name_views, parallel_groups
from custom.data.layouts.folders import files_under
from custom.data.subject import VIEWS, Scan, SeriesRow, Subject, add_error
from custom.data.tables.text import read_table
from custom.errors import InputError

_RADIOGRAPHS = ("CR", "DX", "MG")
_MEND = "Run the check, set the views in its series.csv, and pass that as --series_table."


@dataclass
class _Study:
    header: Header
    frames: list[Frame] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


def read_series_table(path: str | Path) -> dict[str, str]:
    """The views that a user's copy of series.csv gives, by the series' key."""
    table = read_table(path, expected={"series", "view"})
    if not {"series", "view"} <= set(table.columns):
        raise InputError(f"series_table {path} needs the columns series and view. Start from the check's series.csv.")
    views = table["view"].str.lower()
    choices = (*VIEWS, "ignore", "uncertain")
    if wrong := [(number, view) for number, view in views.items() if view not in (*choices, "")]:
        raise InputError.listing(
            [f"{path}, row {n}: view is {v!r}. Write one of {', '.join(choices)}." for n, v in wrong]
        )
    return {
        key.lower(): view for key, view in zip(table["series"], views, strict=True) if view not in ("", "uncertain")
    }


def read_dicom_cohort(files: Sequence[Path], views: Mapping[str, str]) -> list[Subject]:
    """The studies among DICOM files. `views` overrides what geometry says of a series."""
    studies = _index(files)
    counts = Counter(study.header.patient for study in studies)
    accessions = Counter((study.header.patient, study.header.accession) for study in studies)
    subjects = []
    for study in studies:
        header = study.header
        name = patient = _pseudonym(header)
        if header.patient and counts[header.patient] > 1:
            distinct = header.accession and accessions[header.patient, header.accession] == 1
            name = f"{patient}_{header.accession if distinct else short_hash(header.study)}"
        subject = Subject(subject=name, patient=patient, scans=[], covariates=dict(header.covariates), series=[])
        if header.accession:
            subject["accession"] = header.accession
        if header.modality in _RADIOGRAPHS:
            _add_radiograph(subject, study)
        else:
            _add_cines(subject, study, views)
        subjects.append(subject)
    return sorted(subjects, key=lambda subject: subject["subject"])


def read_dicom_folder(folder: Path, view: str | None, views: Mapping[str, str]) -> list[Scan]:
    """The scans in a folder that a table names: a study's cines, the cine of one `view`, or a still volume."""
    studies = _index([file for file in files_under(folder) if looks_like_dicom(file)])
    if len(studies) != 1:
        raise InputError(f"the folder holds {len(studies)} DICOM studies. Name a file, or the folder of one study.")
    series = gather_series(studies[0].frames)
    if len(series) == 1 and len(series[0].slices) > 1 and max(map(len, series[0].slices)) == 1:
        return [Scan(source=source_of(stack(series, TOWARDS_APEX)), stem="volume")]
    if view and len(parallel_groups(cines := [one for one in series if not why_not_cine(one)])) == 1:
        views = {one.key: view for one in cines} | dict(views)
    subject = Subject(subject=_pseudonym(studies[0].header), patient="", scans=[], covariates={})
    _add_cines(subject, studies[0], views)
    if "error" in subject:
        raise InputError(subject["error"])
    if scans := [scan for scan in subject["scans"] if view in (None, scan.get("view"))]:
        return scans
    raise InputError(f"no cine in the folder is certainly the {view}. Name the folder of that series alone.")


def _index(files: Sequence[Path]) -> list[_Study]:
    studies: dict[tuple[str, str], _Study] = {}
    neighbours: dict[Path, dict[tuple[str, str], _Study]] = defaultdict(dict)
    unreadable = []
    for file in tqdm(files, "Reading DICOM headers", unit="file", leave=False, disable=None, delay=2):
        try:
            content = read_frames(file)
        except DamagedFile as error:
            unreadable.append((file, f"{file} cannot be read: it is {error}. Copy it again, or remove it."))
            continue
        if content:
            header, frames = content
            key = header.patient, header.study
            study = neighbours[file.parent][key] = studies.setdefault(key, _Study(header))
            study.frames += frames
    if unreadable and not studies:
        raise InputError.listing([problem for _, problem in unreadable])

    # A file that cannot say whose it is counts against the studies that lie nearest to it.
    for folder in list(neighbours) if unreadable else ():
        for parent in folder.parents:
            neighbours[parent / "*"] |= neighbours[folder]
    for file, problem in unreadable:
        folders = (file.parent, *(parent / "*" for parent in file.parents))
        nearest = next(neighbours[folder] for folder in folders if neighbours.get(folder))
        for study in nearest.values():
            study.unreadable.append(redact(problem, {word for s in nearest.values() for word in s.header.private}))
    return list(studies.values())


def _pseudonym(header: Header) -> str:
    """The patient's ID, unless there is none or it spells out the name or birth date."""
    if not header.patient:
        return f"study_{short_hash(header.study)}"
    names = [word for word in header.private if word.isalpha()]
    spelled = len(names) > 1 and all(word.casefold() in header.patient.casefold() for word in names[:2])
    dated = any(len(word) == 8 and word.isdigit() and word in header.patient for word in header.private[-1:])
    return hidden_id(header.patient) if spelled or dated else header.patient


def hidden_id(patient: str) -> str:
    return f"patient_{short_hash(patient.casefold())}"


def _add_radiograph(subject: Subject, study: _Study) -> None:
    first = min(study.frames, key=lambda frame: (frame.header.series_number, frame.order))
    subject["scans"] = [Scan(source=source_of([[first]]), stem="image")]
    if (count := len({frame.header.instance for frame in study.frames})) > 1:
        subject["notes"] = [f"the first of its {count} radiographs is used; a table can name another"]
    header = first.header
    for problem in study.unreadable + [f"{header.path} {header.damage}. Copy it again."] * bool(header.damage):
        add_error(subject, f"Study {subject['subject']}: {redact(problem, header.private)}")


def _add_cines(subject: Subject, study: _Study, views: Mapping[str, str]) -> None:
    series = gather_series(study.frames)
    for one in series:
        reason = why_not_cine(one)
        if one.key in views:
            one.decide(views[one.key], reason if views[one.key] == "ignore" else "")
        elif reason:
            one.decide("ignore", reason)
    name_views([one for one in series if one.view != "ignore"])

    groups: dict[str | None, list[Series]] = {view: [one for one in series if one.view == view] for view in VIEWS}
    uncertain = [one for one in series if one.view == "uncertain"]
    if not any(groups.values()) and len(parallel_groups(uncertain)) == 1:
        groups[None] = uncertain  # a study's only cine is taken as a loose file is, with no view claimed
        uncertain[0].notes.append("the only cine, so it is used although its view is uncertain")
    problems = []
    for view, members in groups.items():
        try:
            subject["scans"] += [_scan(view, members)] if members else []
        except InputError as error:
            problems.append(f"in the {view or 'only'} cine, {error}")
    if not subject["scans"] and not problems:
        reasons = ", ".join(sorted({note for one in series for note in one.notes})) or "set to ignore"
        lack = f"the views of its {len(uncertain)} cines are uncertain" if uncertain else "it has no cine"
        problems.append(f"{lack} ({reasons}). {_MEND}")

    private = study.header.private
    for problem in [*study.unreadable, *problems]:
        add_error(subject, f"Study {subject['subject']}: {redact(problem, private)}")
    subject["series"] = [
        SeriesRow(
            number=one.first.header.series_number,
            description=redact(one.first.header.description, private),
            slices=len(one.slices),
            frames=max(map(len, one.slices)),
            view=one.view,
            note="; ".join(dict.fromkeys(one.notes)),
            series=one.key,
        )
        for one in series
    ]
    subject["uncertain"] = [
        Scan(source=source_of([[one.middle]]), stem=f"series {one.first.header.series_number}") for one in uncertain
    ]
    used = [one for members in groups.values() for one in members if one.view != "ignore"]
    noted = [one for one in used if one.notes]
    if notes := [f"series {one.first.header.series_number}: {'; '.join(dict.fromkeys(one.notes))}" for one in noted]:
        subject["notes"] = notes


def _scan(view: str | None, members: list[Series]) -> Scan:
    if view not in ("sax", None):
        *earlier, last = members
        for one in earlier:
            one.decide("ignore", f"a {view} that was repeated")
        members = [last]
    elif len(parallel_groups(members)) > 1:
        raise InputError("the series are not parallel. Set all but one stack to ignore in the series_table.")
    for header in (header for one in members for header in one.damaged):
        raise InputError(f"{header.path} {header.damage}. Copy it again.")
    scan = Scan(source=source_of(stack(members, TOWARDS_APEX)), stem=view or "cine")
    if view:
        scan["view"] = view
    return scan
