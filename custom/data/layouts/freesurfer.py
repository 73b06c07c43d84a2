"""FreeSurfer's group tables, from `asegstats2table` and `aparcstats2table`, joined by subject."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from custom.data.layouts.folders import SCAN_SUFFIXES, Folder
from custom.data.names import suffix_of
from custom.data.subject import Subject, add_error
from custom.data.tables.cells import decimal_mark, is_gap, to_number
from custom.data.tables.delimited import read_cells
from custom.data.tables.ids import loose
from custom.data.tables.text import TABLE_SUFFIXES, read_table
from custom.errors import InputError

# These match names as `measure_key` spells them.
_CORTICAL = "thickness|thicknessstd|area|volume|meancurv|gauscurv|foldind|curvind"
_STRUCTURES = (
    "lateral_ventricle|inf_lat_vent|cerebell?(um|ar|al)_.+|cerebral_.+|thalamus|caudate|putamen|pallidum|hippocampus"
    "|amygdala|accumbens_area|ventraldc|vessel|choroid_plexus|unsegmentedwhitematter"
)
_MEASURE = re.compile(
    rf"[lr]h_.+_({_CORTICAL})|(left|right)_({_STRUCTURES})|(wm|ctx)_[lr]h_.+|cc_(mid_)?(posterior|central|anterior)"
    r"|\d(rd|th)_ventricle|brain_stem|csf|optic_chiasm|.*wm_hypointensities|intracranialvol"
    "|([lr]h)?(cortex|cerebralwhitematter|subcortgray|totalgray|supratentorial|brainseg|mask)vol(notvent(surf|vox)?)?"
)
# What other versions of FreeSurfer, and R, make of a name.
_SPELLINGS = {
    "_proper$": "",
    "corticalwhitematter": "cerebralwhitematter",
    "^(etiv|icv|estimatedtotalintracranialvol)$": "intracranialvol",
    r"^x(?=\d)": "",
}
_SUBJECT = re.compile(r"measure_\w+|[lr]h_(aparc|ba_)\w*|(subject|participant|subj|sub)_?(id)?|id")
_SUFFIXES = (*TABLE_SUFFIXES, ".txt", ".stats", ".table", ".dat")
_FEWEST_MEASURES, _MOST_FILES = 5, 100
_ROUNDING = 1e-3  # tables repeat a measure with different numbers of digits


@lru_cache(maxsize=2**14)
def measure_key(name: str) -> str:
    """Equal for the spellings of one measure, such as `Left-Thalamus-Proper` and `Left.Thalamus`."""
    key = re.sub(r"[\W_]+", "_", name.lower().replace("&", "_and_")).strip("_")
    for pattern, text in _SPELLINGS.items():
        key = re.sub(pattern, text, key)
    return key


@lru_cache(maxsize=2**14)
def is_measure(name: str) -> bool:
    return bool(_MEASURE.fullmatch(key := measure_key(name))) and not _SUBJECT.fullmatch(key)


def is_group_table(file: Path) -> bool:
    with suppress(InputError, OSError):
        return suffix_of(file) in _SUFFIXES and bool(_grid(file))
    return False


def group_tables(folder: Folder) -> list[Path]:
    """The folder's tables of measures. Beside scans they count only if the modality asks for them."""
    if folder.modality not in (None, "freesurfer"):
        return []
    if not folder.modality and any(suffix_of(file) in SCAN_SUFFIXES for file in folder.files):
        return []
    files = sorted((file for file in folder.files if suffix_of(file) in _SUFFIXES), key=lambda file: len(file.parts))
    # Deeper down, FreeSurfer keeps each subject's own statistics, and other cohorts a table of time series each.
    return [file for file in files[:_MOST_FILES] if len(folder.parts(file)) <= 2 and is_group_table(file)]


def read_group_tables(files: list[Path]) -> list[Subject]:
    """A subject for each ID in the tables, with its `measures` from all of them."""
    subjects: dict[str, Subject] = {}
    names: dict[str, str] = {}
    for file in files:
        for where, name, values in _rows(file):
            blank = Subject(subject=name, patient=name, scans=[], covariates={}, measures={})
            # A spreadsheet may have turned 0050002 into 50002 in one of the tables.
            subject = subjects.setdefault(loose(name), blank)
            subject["subject"] = subject["patient"] = max(subject["subject"], name, key=len)
            problems = []
            for heading, value in values.items():
                measure = names.setdefault(measure_key(heading), heading)
                if isinstance(value, ValueError):
                    problems.append(f"{where}: {heading} {value}.")
                elif (before := subject["measures"].get(measure)) is None:
                    subject["measures"][measure] = value
                elif value is not None and not math.isclose(before, value, rel_tol=_ROUNDING):
                    problems.append(f"{where}: {name} has a second value of {heading}. Keep one row, or one atlas.")
            for problem in problems[:1]:
                add_error(subject, problem)
    return sorted(subjects.values(), key=lambda subject: subject["subject"])


def _rows(file: Path) -> Iterator[tuple[str, str, dict[str, float | ValueError | None]]]:
    """Each row's place, its subject, and its values by heading: None for a gap, an error for what is no number."""
    (_, header), *body = _grid(file)
    column = next((n for n, heading in enumerate(header) if _SUBJECT.fullmatch(measure_key(heading))), 0)
    if is_measure(header[column]):
        raise InputError(f"{file} has no column of subjects. Add one, headed subject.")
    # Tables of intensities have the same headings as those of volumes.
    if kind := re.fullmatch(r"measure_(?!volume)(\w+)", measure_key(header[column])):
        raise InputError(f"{file} holds each structure's {kind[1]}. Move it away, or write it with --meas volume.")
    headings = {n: heading for n, heading in enumerate(header) if is_measure(heading)}
    decimal = decimal_mark([row[n] for _, row in body for n in headings if n < len(row)], "")
    for place, row in body:
        if len(row) != len(header) and any(row[len(header) :] or [True]):
            raise InputError(f"{file}, {place} has {len(row)} cells, but the header has {len(header)}. Mend it.")
        if not row[column]:
            raise InputError(f"{file}, {place} has no subject. Fill it in, or delete the row.")
        if row != header:  # tables that were pasted below each other repeat it
            name = re.split(r"[/\\]", row[column].rstrip("/\\"))[-1]  # FreeSurfer writes whatever path it was given
            yield f"{file}, {place}", name, {heading: _value(row[n], decimal) for n, heading in headings.items()}


def _value(cell: str, decimal: str | None) -> float | ValueError | None:
    try:
        value = None if is_gap(cell) else to_number(cell, decimal)
    except ValueError as error:
        return ValueError(f"{cell!r} {error}")
    return value if value is not None and value >= 0 else None  # no size is negative, so that is a code for a gap


def _grid(file: Path) -> list[tuple[str, list[str]]]:
    """The header and a row a subject, each with its place in the file. Empty if no header names measures."""
    if suffix_of(file) == ".xlsx":
        table = read_table(file)
        rows = {0: table.attrs["headings"]} | dict(zip(table.index, table.to_numpy().tolist(), strict=True))
    else:
        rows = read_cells(file, spaces=True)[0]
    grid = [(f"row {number}", row) for number, row in rows.items()]
    for start, (_, row) in enumerate(grid[:10]):
        if sum(map(is_measure, row)) >= _FEWEST_MEASURES:
            corner = [""] * (len(grid[-1][1]) == len(row) + 1 and is_measure(row[0]))  # R leaves it out
            return [("the header", corner + row), *grid[start + 1 :]] if grid[start + 1 :] else []
    transposed = grid and _SUBJECT.fullmatch(measure_key(grid[0][1][0])) and len(set(map(len, rows.values()))) == 1
    if transposed and sum(is_measure(row[0]) for row in rows.values()) >= _FEWEST_MEASURES:
        return [(f"column {n}", list(cells)) for n, cells in enumerate(zip(*rows.values(), strict=True), start=1)]
    return []
