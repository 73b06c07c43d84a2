"""From a path to the subjects there: its table, its layout, or both joined. What is not used is named."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from custom.data.layouts.archives import add_archives, unpack
from custom.data.layouts.classes import label_by_folders
from custom.data.layouts.folders import ARCHIVE, Folder
from custom.data.layouts.freesurfer import group_tables, is_group_table, is_measure, read_group_tables
from custom.data.layouts.recognise import read_one_file, recognise, scans_in
from custom.data.layouts.sessions import join_sessions
from custom.data.layouts.studies import hide_names
from custom.data.names import suffix_of
from custom.data.subject import Cohort, add_error, files_of
from custom.data.tables.beside import fitting, listing, tables_in
from custom.data.tables.files import subjects_of
from custom.data.tables.labels import find_rows, join_labels
from custom.data.tables.numbers import holds_numbers
from custom.data.tables.rows import IMAGE_COLUMNS, Rows, file_problem, read_rows
from custom.data.tables.text import TABLE_SUFFIXES
from custom.errors import InputError

_UNREAD = "it lies outside the table's header and columns"


@dataclass(frozen=True)
class Search:
    """The settings of `read_cohort` that say how subjects are found."""

    labelled: bool
    columns: Mapping[str, str] | None
    official_split: bool
    label_table: Path | None
    views: Mapping[str, str]
    include: str | None
    modality: str | None

    def find(self, root: Path) -> tuple[Cohort, Path | None]:
        """The subjects, and the table that describes them."""
        if root.is_file() and ARCHIVE.search(root.name):
            root = unpack(root)
            while len(inner := [p for p in root.iterdir() if p.name != "__MACOSX"]) == 1 and inner[0].is_dir():
                root = inner[0]
        if root.is_file() and self.modality in (None, "freesurfer") and self._holds_only_measures(root):
            return self._measured([root], Folder(root.parent, []), self.label_table)
        table = self._table_in(root)
        if self.label_table and table == root:
            raise InputError(
                f"dataset_dir and label_table are both tables. Put the labels in {root}, or give a folder."
            )
        path = self.label_table or table
        given = [read_rows(path, self.columns, self.labelled, self.labelled)] if path else []
        if given and not self.label_table and given[0].names_images and self.modality != "freesurfer":
            return self._listed(given, Folder.at(root) if root.is_dir() else None), path
        if not root.is_dir() and root != table:
            return self._joined(Cohort(read_one_file(root, self.views)), given), path

        folder = Folder.at(root.parent if root == table else root, self.views, self.modality)
        if files := group_tables(folder):
            return self._measured(files, folder, path)
        if given and not self.label_table and given[0].names_images:
            return self._listed(given, folder), path
        beside = tables_in(folder, self.columns, self.labelled, only_participants=bool(given))
        if named := listing(beside, self.labelled):
            return self._listed(named, folder), named[0].path
        add_archives(folder)
        if self.include:
            folder.keep(str(self.include))
        layout, subjects = recognise(folder)
        if not subjects:
            raise _nothing_in(folder, given)
        for subject in [] if self.official_split else subjects:
            subject.pop("split", None)
        beside = [] if any("label" in subject for subject in subjects) else [r for r in beside if r.path != path]
        tables = fitting(beside, subjects, self.labelled) + given
        for row in tables[0] if len(tables) > 1 and "label" in tables[1][0] else ():
            row.pop("label", None)
        cohort = self._joined(Cohort(subjects), tables)
        join_sessions(cohort, folder, self.columns, tables)
        label_by_folders(cohort, folder, self.labelled)
        folder.account(cohort, f"the folder is read as {layout}", [rows.path for rows in tables])
        return cohort, tables[-1].path if tables else None

    def _holds_only_measures(self, file: Path) -> bool:
        """Whether it is a table of FreeSurfer's measures that names no images."""
        named = suffix_of(file) in TABLE_SUFFIXES
        return is_group_table(file) and not (named and read_rows(file, self.columns).names_images)

    def _measured(self, files: list[Path], folder: Folder, table: Path | None) -> tuple[Cohort, Path | None]:
        """The subjects of FreeSurfer's tables. Their labels are in `table`, beside them, or in one of those tables."""
        cohort = Cohort(read_group_tables(files))
        folder.files = [file for file in folder.files if file not in (*files, table)]
        tables = fitting(tables_in(folder, self.columns, self.labelled, bool(table)), cohort, self.labelled)
        if table:
            tables.append(read_rows(table, self.columns, self.labelled, self.labelled))
        elif not tables:
            headed = (read_rows(file, self.columns) for file in files if suffix_of(file) in TABLE_SUFFIXES)
            tables = [rows for rows in headed if "subject" in rows[0]][:1]
        for row in (row for rows in tables for row in rows):
            for name in list(filter(is_measure, row)):
                del row[name]
        self._joined(cohort, tables)
        if self.labelled and tables:  # a site's tables often hold more subjects than a study uses
            listed = {id(subject) for rows in tables for found in find_rows(cohort, rows)[0] for subject in found}
            cohort.leave_out(
                f"{tables[-1].path.name} has no row for it", (s["subject"] for s in cohort if id(s) not in listed)
            )
            cohort[:] = [subject for subject in cohort if id(subject) in listed]
        return cohort, tables[-1].path if tables else None

    def _table_in(self, root: Path) -> Path | None:
        if not root.is_dir():
            if suffix_of(root) in (".xls", ".ods"):
                raise InputError(f"{root} is in a spreadsheet format that is not read. Save it as xlsx or CSV.")
            matrix = not self.labelled and not self.columns and holds_numbers(root)
            return root if suffix_of(root) in TABLE_SUFFIXES and not matrix else None
        tables = sorted(f for f in root.iterdir() if f.stem.lower() == "subjects" and suffix_of(f) in TABLE_SUFFIXES)
        if len(tables) > 1:
            raise InputError(
                f"{root} has both {tables[0].name} and {tables[1].name}. Give the right one as dataset_dir."
            )
        return tables[0] if tables else None

    def _listed(self, tables: list[Rows], folder: Folder | None) -> Cohort:
        """The subjects of tables that name their images."""
        if self.include:
            raise InputError(f"include chooses among files, but {tables[0].path} names them. Remove rows instead.")
        open_folder = partial(scans_in, views=self.views)
        self._split_officially(tables)
        cohort = Cohort(subject for rows in tables for subject in subjects_of(rows, open_folder))
        if folder and not any(subject.get("synthetic") for subject in cohort):
            hide_names(folder)
            folder.account(cohort, f"no row of {tables[0].path.name} names it", [rows.path for rows in tables])
        pairs = list(zip(cohort, (row for rows in tables for row in rows), strict=True))
        for subject, row in pairs:
            cohort.leave_out(row.left_out, [subject["subject"]] if row.left_out else [])
        cohort[:] = [subject for subject, row in pairs if not row.left_out]
        cohort.leave_out(_UNREAD, (name for rows in tables for name in rows.unread))
        if not cohort:
            raise InputError(f"Every row of {tables[0].path} is left out, because {pairs[0][1].left_out}. Give others.")
        return cohort

    def _split_officially(self, tables: list[Rows]) -> None:
        for row in (row for rows in tables for row in rows if self.official_split and row.official):
            row["split"] = row.get("split") or row.official

    def _joined(self, cohort: Cohort, tables: list[Rows]) -> Cohort:
        self._split_officially(tables)
        for rows in tables:
            cohort.leave_out("the row fits no scan", join_labels(cohort, rows))
            cohort.leave_out(_UNREAD, rows.unread)
        for subject in cohort:
            for file in [] if "series" in subject or "error" in subject else files_of(subject):
                if problem := file_problem(Path(file)):
                    add_error(subject, f"Subject {subject['subject']}: {problem}")
        return cohort


def _nothing_in(folder: Folder, given: list[Rows]) -> InputError:
    if given:
        return InputError(
            f"{given[0].path} has no column {', '.join(IMAGE_COLUMNS)}, only {', '.join(given[0][0])}, and "
            f"{folder.root} holds no scans. Rename a column, or name it with --columns \"{{'image': 'YOUR COLUMN'}}\"."
        )
    folder.account(unused := Cohort(), "it is no scan")
    tables = [file for file in folder.files if suffix_of(file) in TABLE_SUFFIXES]
    reasons = [f"{names[0]} is left out, because {reason}." for reason, names in unused.left_out.items()]
    mend = f"To use {tables[0]}, give it as dataset_dir." if tables else " ".join(reasons[:3]) or "Correct the path."
    return InputError(f"dataset_dir {folder.root} holds no subjects.csv, DICOM files or other scans. {mend}")
