"""The one way from `dataset_dir` to subjects, whatever its layout."""

import os
from pathlib import Path

from custom.data.challenges import read_acdc
from custom.data.folders import files_under, read_loose, scan_files
from custom.data.names import suffix_of
from custom.data.phantom import default_phantom
from custom.data.rows import read_rows, subjects_of
from custom.data.subject import add_error
from custom.data.tables import TABLE_SUFFIXES
from custom.errors import InputError


def read_cohort(dataset_dir, *, labelled=False, lenient=False, columns=None, keep_classes=None, official_split=False):
    root = Path(os.path.abspath(dataset_dir or default_phantom()))
    if not root.exists():
        raise InputError(f"dataset_dir {root} does not exist. Correct the path.")
    table = root if suffix_of(root) in TABLE_SUFFIXES else root / "subjects.csv"
    if table.is_file():
        subjects = subjects_of(read_rows(table, columns), table, None)
    elif root.is_file():
        subjects = read_loose(root.parent, [root])
    else:
        files = files_under(root)
        subjects = read_acdc(root, files) or read_loose(root, scan_files(files))
    for s in subjects:
        if labelled and "label" not in s:
            add_error(s, f"{s['subject']} has no label.")
    if not lenient and (problems := [s["error"] for s in subjects if "error" in s]):
        raise InputError.listing(problems)
    return subjects
