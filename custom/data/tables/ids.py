"""Which column of a table, and which part of the scans' names, hold the IDs that the two share."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from custom.data.names import shared_length, stem_of
from custom.data.subject import Subject, files_of
from custom.data.tables.rows import Rows
from custom.errors import InputError

_ID_HEADING = re.compile(
    r"(.*_)?(e?id|mrn|code)|(subject|subj|sub|participant|patient|case|study|scan|image|img|file|record|ixi)"
    r"_?(id|no\.?|nr|number|code|name|path|index)?|path"
)
_MOST_SCANS = 10  # in one person's folder


class Shared(NamedTuple):
    column: str
    found: list[list[Subject]]  # for each row

    @property
    def rows(self) -> int:
        return len({id(fitting[0]) for fitting in self.found if fitting})


def loose(text: str) -> str:
    """An ID as a spreadsheet leaves it: in another case, without its leading zeros, or as 7.0."""
    return re.sub(r"^sub-|(?<=\d)[.,]0$", "", text.casefold()).lstrip("0") or "0"


def shared_ids(subjects: Sequence[Subject], rows: Rows) -> Shared | None:
    """The join that fits most rows, if it fits most scans too. A whole name is preferred to a part of one."""
    columns = [name for name in rows.texts if _ID_HEADING.fullmatch(name)]
    columns = ["subject"] if "subject" in columns else columns
    joins, crowded = [], None
    for keys, several in _keys(subjects):
        index = defaultdict(list)
        for subject, key in zip(subjects, keys, strict=True):
            if key:
                index[loose(key)].append(subject)
        for column in columns:
            cells = (cell.replace("\\", "/").rpartition("/")[2] for cell in rows.texts[column])
            join = Shared(column, [index.get(loose(cell), []) if cell else [] for cell in cells])
            if 2 * len({id(one) for fitting in join.found for one in fitting}) < min(len(subjects), len(rows)):
                continue
            if len(most := max(join.found, key=len)) <= (_MOST_SCANS if several else 1):
                joins.append(join)
            else:
                crowded = crowded or most
    if not joins and crowded:
        raise InputError(
            f"An ID in {rows.path} fits both {crowded[0]['subject']} and {crowded[1]['subject']}. "
            "Give each scan a row with its file's name, or choose one kind of file with --include PART_OF_A_NAME."
        )
    best = max(joins, key=lambda join: join.rows, default=None)
    for other in joins if best else ():
        if best and other.column != best.column and other.rows == best.rows and other.found != best.found:
            raise InputError(
                f"The columns {best.column} and {other.column} of {rows.path} both fit the scans, but differently. "
                f"Choose one, as in --columns \"{{'subject': '{best.column}'}}\"."
            )
    return best


def _keys(subjects: Sequence[Subject]) -> Iterator[tuple[list[str], bool]]:
    """The places in which the subjects' names and paths may hold an ID, each with whether scans may share one there."""
    yield [subject["subject"] for subject in subjects], False
    yield [subject["patient"] for subject in subjects], True
    if any("series" in subject for subject in subjects):  # the names of DICOM files mean nothing
        return
    files = [Path((*files_of(subject["scans"]), "")[0]) for subject in subjects]
    yield [file.name for file in files], False  # as in NIH's table
    yield list(map(stem_of, files)), False
    for level in (2, 3):  # the folder that holds the scan, and the one above, as in p1/T1/brain.nii
        yield ["".join(file.parts[-level : 1 - level]) for file in files], True
    names = [re.findall(r"[^\W_]+|[\W_]+", subject["subject"]) for subject in subjects]
    start, end = (shared_length(words[::way] for words in names) for way in (1, -1))
    for first in (0, start):  # without what all names end in, and then also without what they begin with
        yield ["".join(words[first : len(words) - end]) for words in names], False
    numbers = [re.findall(r"\d+", "".join(words[start : len(words) - end] or words)) or [""] for words in names]
    yield [max(found, key=len) for found in numbers], False  # as in ABIDE's UM_1_0050272
    yield [found[0] for found in numbers], False  # as in IXI013-HH-1212
