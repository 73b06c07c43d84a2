"""Chooses which of a study's images are used, and records the notes and problems of that choice in the study."""

from collections.abc import Mapping

import numpy as np

from custom.data.dicom.covariates import FRONTAL
from custom.data.dicom.headers import Frame
from custom.data.dicom.pixels import source_of
from custom.data.dicom.series import Series, parallel_groups, why_not_cine
from custom.data.dicom.stacks import stack
from custom.data.dicom.studies import Study
from custom.data.dicom.views import TOWARDS_APEX, name_views
from custom.data.subject import VIEWS, Scan
from custom.errors import InputError

_MEND = "Run the check, set the views in its series.csv, and pass that as --series_table."
_CHEST = ("CHEST", "THORA", "LUNG", "HEART")


def choose_cines(study: Study, views: Mapping[str, str]) -> list[Scan]:
    """A scan for each view. `views` overrides what the headers say of a series."""
    series = study.series
    reasons = {one: why_not_cine(one) for one in series}
    clean = any(not reason and not one.first.kind.doubt for one, reason in reasons.items())
    for one, reason in reasons.items():
        if one.key in views:
            one.decide(views[one.key], reason if views[one.key] == "ignore" else "")
        elif reason := reason or (one.first.kind.doubt if clean else ""):
            one.decide("ignore", reason)
    apex = name_views([one for one in series if one.view != "ignore"])

    groups: dict[str | None, list[Series]] = {view: [one for one in series if one.view == view] for view in VIEWS}
    uncertain = [one for one in series if one.view == "uncertain"]
    study.uncertain = [Scan(source=source_of([[one.middle]]), stem=f"series {one.number}") for one in uncertain]
    if not any(groups.values()) and len(parallel_groups(uncertain)) == 1:
        groups[None] = uncertain  # a study's only cine is taken as a loose file is, with no view claimed
        uncertain[0].notes.append("the only cine, so it is used although its view is uncertain")
    scans = []
    for view, members in groups.items():
        try:
            scans += [_scan(view, members, apex)] if members else []
        except InputError as error:
            study.problems.append(f"in the {view or 'only'} cine, {error}")
    if not scans and not study.problems:
        why = ", ".join(sorted({note for one in series for note in one.notes})) or "set to ignore"
        lack = f"the views of its {len(uncertain)} cines are uncertain" if uncertain else "it has no cine"
        study.problems.append(f"{lack} ({why}). {_MEND}")

    used = [one for members in groups.values() for one in members if one.view != "ignore"]
    _record(study, used)
    # A lost file shows as a missing image, unless it held all of a stack's last slice, or a slice has lost them all.
    filed_by_slice = any(
        len(frames) > 1 and frames[0].header is frames[1].header and one.view in ("sax", "uncertain")
        for one in used
        if len({frames[0].header.path for frames in one.slices}) == len(one.slices)
        for frames in one.slices
    )
    many = len(study.unreadable) >= min((len(one.slices[0]) for one in used), default=0)
    _settle_unreadable(study, filed_by_slice or many or any(one.incomplete for one in used))
    return scans


def _scan(view: str | None, members: list[Series], apex: np.ndarray = TOWARDS_APEX) -> Scan:
    if view not in ("sax", None):
        last = min(reversed(members), key=lambda one: one.first.kind.derivation)
        for one in members:
            if one is not last:
                one.decide("ignore", f"a {view} that was repeated")
        members = [last]
    elif len(parallel_groups(members)) > 1:
        raise InputError("the series are not parallel. Set all but one stack to ignore in the series_table.")
    for header in (header for one in members for header in one.damaged):
        raise InputError(f"{header.path} {header.damage}")
    scan = Scan(source=source_of(stack(members, apex)), stem=view or "cine")
    if view:
        scan["view"] = view
    return scan


def choose_volume(study: Study) -> list[Scan]:
    """The still volume of a study that has no cine, such as a T1; none if there is none."""
    volumes = [one for one in study.series if len(one.slices) > 1 and max(map(len, one.slices)) == 1]
    if not volumes:
        return []

    def merit(one: Series) -> tuple[bool, bool, int]:
        return one.first.kind.unusable == "a localiser", one.first.kind.component, one.first.kind.derivation

    first, *others = [one for one in volumes if merit(one) == min(map(merit, volumes))]
    if others:
        numbers = ", ".join(str(one.number) for one in (first, *others))
        raise InputError(f"the folder holds several volumes (series {numbers}). Name the folder of one series.")
    scan = _scan(None, [first])
    _record(study, [first])
    _settle_unreadable(study, needed=True)  # it may have been the first or last slice
    return [scan | {"stem": "volume"}]


def _record(study: Study, used: list[Series]) -> None:
    study.used = [one.middle.header for one in used]
    for one in used:
        derived = ["derived images, as the study has no originals of them"] * bool(one.first.kind.derivation)
        if notes := dict.fromkeys(one.notes + derived):
            name = f"series {one.number}" if one.number else f"the {one.view or 'only'} series"
            study.notes.append(f"{name}: {'; '.join(notes)}")


def _settle_unreadable(study: Study, needed: bool) -> None:
    if needed or study.problems:
        study.problems[:0] = [f"{problem}. Copy it again, or remove it." for problem in study.unreadable]
    elif study.unreadable:
        more = f", as are {len(study.unreadable) - 1} more files" * (len(study.unreadable) > 1)
        study.notes.append(f"{study.unreadable[0]}, and is left out{more}; no image is seen to be missing")


def choose_film(study: Study) -> list[Scan]:
    """The chest's frontal film, as it is meant to be seen; of equals, the first."""

    def merit(film: Frame) -> tuple[int, ...]:
        header, projection = film.header, _projection(film)
        elsewhere = bool(header.body_part) and not any(word in header.body_part for word in _CHEST)
        facing = 0 if projection in FRONTAL or header.modality == "MG" else 2 if projection else 1
        return elsewhere, facing, header.raw, film.kind.derivation, projection == "AP", header.series_number

    film = min(study.films, key=lambda film: (merit(film), bool(film.header.damage), film.order))
    header, projection, count = film.header, _projection(film), len({f.header.instance for f in study.films})
    study.used = [header]
    if merit(film)[1] == 2:
        study.notes.append(f"it has no frontal film; the one that is used is {projection}")
    elif sum(merit(other)[:2] == merit(film)[:2] for other in study.films) > 1 and count > 1:
        study.notes.append(f"of its {count} radiographs, that of series {header.series_number} is used")
    if header.damage:
        study.problems.append(f"{header.path} {header.damage}")
    _settle_unreadable(study, needed=projection not in FRONTAL)
    return [Scan(source=source_of([[film]]), stem="image")]


def _projection(film: Frame) -> str:
    return str(dict(film.header.covariates).get("projection", ""))
