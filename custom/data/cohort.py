"""The one way from `dataset_dir` to subjects, whatever its layout."""

import difflib
import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from custom.data.classes import refuse_measures
from custom.data.dicom.cohort import read_series_table
from custom.data.finding import Search
from custom.data.names import modality_named
from custom.data.patients import tie_visits
from custom.data.segments import note_segments
from custom.data.sidecars import Sidecars
from custom.data.stated import obey_sidecars
from custom.data.subject import Cohort, Subject, add_error, add_note, warn_left_out
from custom.data.synthetic.phantom import default_phantom
from custom.data.tables.cells import category_key
from custom.data.target_column import mark_target
from custom.data.voxels import amend_header, has_own_size, parse_voxel_size
from custom.errors import InputError

logger = logging.getLogger(__name__)


def read_cohort(
    dataset_dir: str | Path | None,
    *,
    labelled: bool = False,
    lenient: bool = False,
    columns: Mapping[str, str] | None = None,
    keep_classes: Sequence[str] | str | None = None,
    official_split: bool = False,
    label_table: str | Path | None = None,
    series_table: str | Path | None = None,
    voxel_size: Sequence[float] | str | None = None,
    include: str | None = None,
    modality: str | None = None,
    target: str | None = None,
) -> Cohort:
    """The subjects of a table, of one scan, or of a folder or archive in any of the known layouts.

    No pixel data is read.

    Args:
        dataset_dir: the data; None gives the generated phantom.
        labelled: every subject needs a label.
        lenient: put a subject's problems in its `error`, instead of raising all of them together.
        columns: the table's own column names, by ours.
        keep_classes: leave out the subjects of other classes.
        official_split: obey the challenge's own split. A table's `split` is always obeyed.
        label_table: labels and covariates for scans that are found without a table.
        series_table: the check's series.csv, with DICOM views corrected.
        voxel_size: millimetres, for the scans whose header has lost them.
        include: of scans that no table names, use only those with this in their path.
        modality: which kind of scan to take from a BIDS folder that has several.
        target: a column of numbers that takes the label's place. If `labelled`, subjects without one are left out.
    """
    root = default_phantom() if dataset_dir is None else _existing("dataset_dir", dataset_dir)
    views = read_series_table(_existing("series_table", series_table)) if series_table else {}
    labels = _existing("label_table", label_table) if label_table else None
    kind = modality_named(modality) if modality else None
    cohort, table = Search(labelled and not target, columns, official_split, labels, views, include, kind).find(root)
    size = None if voxel_size is None else parse_voxel_size(voxel_size)
    _read_beside(cohort, size)
    if official_split and not any("split" in subject for subject in cohort):
        raise InputError(
            f"official_split is set, but {root} has none. Give the challenge's whole download, or unset it."
        )
    if size:
        _give_voxel_size(cohort, size)

    cohort[:] = _merge_repeats(cohort)
    _keep(cohort, keep_classes)
    if target:
        mark_target(cohort, target, labelled)
    elif labelled and not all("label" in subject for subject in cohort):
        refuse_measures(cohort)  # before the user is asked to fill in its gaps
    _complete(cohort, table, labelled, () if target else ("label",))
    tie_visits(cohort)
    if not lenient and (problems := [problem for subject in cohort for problem in subject.get("problems", [])]):
        raise InputError(*problems)
    for reason, names in cohort.left_out.items():
        warn_left_out(reason, names)
    if notes := [f"{subject['subject']}, {note}" for subject in cohort for note in subject.get("notes", [])]:
        more = [f"The check lists {len(notes) - 5} more notes"] if notes[5:] else []
        logger.warning("%s.", ".\n".join([*notes[:5], *more]))
    return cohort


def _existing(setting: str, value: str | Path) -> Path:
    path = Path(os.path.normpath(Path(str(value)).expanduser().absolute()))  # a link keeps its own name
    if not str(value).strip() or not path.exists():
        names = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        nearest = difflib.get_close_matches(path.name, names, n=1, cutoff=0.8) if str(value).strip() else []
        mend = f"Did you mean {path.with_name(nearest[0])}?" if nearest else "Correct the path."
        raise InputError(f"{setting} {str(value)!r} does not exist. {mend}")
    return path


def _read_beside(cohort: Cohort, voxel_size: list[float] | None) -> None:
    """Add what sidecars say of the scans, and what segmentations say that they outline."""
    sidecars = Sidecars()
    for subject in (subject for subject in cohort if "error" not in subject):
        for mask in (mask for scan in subject["scans"] for mask in scan.get("masks", [])):
            note_segments(mask)
        obey_sidecars(subject, sidecars, voxel_size)


def _give_voxel_size(cohort: Cohort, size: list[float]) -> None:
    # If no scan has evidently lost its size, the user means those whose pixels alone are a placeholder.
    doubting = all(has_own_size(scan, doubting=False) for subject in cohort for scan in subject["scans"])
    for subject in cohort:
        for scan in subject["scans"]:
            if isinstance(scan["source"], dict) and scan["source"].get("voxel_size") == size:
                continue
            if has_own_size(scan, doubting):
                add_note(subject, f"{scan['stem']} keeps its own voxel size, which only a column voxel_size replaces")
            else:
                amend_header(scan, voxel_size=size)


def _merge_repeats(subjects: list[Subject]) -> list[Subject]:
    """One entry for each name, since results are filed by it. Where case is ignored, P1 and p1 are one folder."""
    counts = Counter(subject["subject"].casefold() for subject in subjects)
    merged: dict[str, Subject] = {}
    for subject in subjects:
        key = subject["subject"].casefold()
        first = merged.setdefault(key, subject)
        if first is subject and counts[key] > 1:
            add_error(
                first,
                f"Subject {first['subject']} appears {counts[key]} times. "
                "Give each row or scan its own subject, and tie one person's together with a column patient.",
            )
    return list(merged.values())


def _keep(subjects: Cohort, classes: Sequence[str] | str | None) -> None:
    if classes is None:
        return
    names = classes if isinstance(classes, list | tuple) else str(classes).split(",")
    wanted = {category_key(str(name)): str(name).strip() for name in names}
    found = {category_key(subject["label"]): subject["label"] for subject in subjects if "label" in subject}
    for key in wanted.keys() - found.keys() if found else ():
        problem = f"keep_classes names {wanted[key]!r}, but the classes are {', '.join(sorted(found.values()))}."
        # A trained bundle keeps the setting, and a new cohort may lack a class; a near miss is a slip.
        if not wanted.keys() & found.keys() or difflib.get_close_matches(key, found.keys() - wanted.keys(), cutoff=0.8):
            raise InputError(f"{problem} Correct the setting.")
        logger.warning(problem)
    others = {s["subject"] for s in subjects if "label" in s and category_key(s["label"]) not in wanted}
    subjects.leave_out("its class is not in keep_classes", sorted(others))
    subjects[:] = [subject for subject in subjects if subject["subject"] not in others]


def _complete(subjects: list[Subject], table: Path | None, labelled: bool, needed: Sequence[str]) -> None:
    """Give all subjects the same covariates. In training, one that lacks the others' label, split or fold fails."""
    names = dict.fromkeys(name for subject in subjects for name in subject["covariates"])
    present = {key for key in (*needed, "split", "fold") if any(key in subject for subject in subjects)}
    for subject in subjects:
        subject["covariates"] = names | subject["covariates"]
        if labelled and set(needed) - present:
            where = f"{table} has no filled column label" if table else "The scans have no labels"
            mend = (
                "Add one, or name it with --columns \"{'label': 'YOUR COLUMN'}\", or predict a number with --target"
                if table
                else "Add a subjects.csv with the columns subject and label, or give one as --label_table"
            )
            add_error(subject, f"{where}. {mend}.")
        for key in sorted(present) if labelled and "error" not in subject else ():
            if key not in subject:
                add_error(
                    subject, f"Subject {subject['subject']} has no {key}. Fill it in in {table or 'a label_table'}."
                )
