"""BIDS, and the derivatives of fMRIPrep and XCP-D: a subject for each session and run, of one kind of file."""

import math
import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib

from custom.data.layouts.folders import Folder
from custom.data.names import CIFTI_SUFFIXES, safe_name, stem_of, suffix_of
from custom.data.sidecars import ACQUISITION, Sidecars, entities, is_individual
from custom.data.subject import Scan, Subject, add_note
from custom.errors import InputError

# Unless the modality says otherwise, the first of these that the folder has: the most processed, but no raw fMRI.
_KINDS = {"timeseries": "fmri", "relmat": "connectome", "preprocessed bold": "fmri", "T1w": "t1", "bold": "fmri"}
_WORDS = {("conmat",): "relmat", ("connectivity",): "relmat", ("bold", "preproc"): "bold", ("T1w", "preproc"): "T1w"}
_REPEATS = ("sub", "ses", "acq", "dir", "run")
_SHARED = ("task", "seg", "atlas", "stat", "measure", "space")  # must be the same for everyone
_PROTOCOL = ("acq", "ce", "rec")
_USUAL_REGIONS = 200  # with many more, the edges far outnumber a scan's frames
_MOST_EXAMPLES = 4
_COVARIATES = {"Manufacturer": "vendor", "MagneticFieldStrength": "field_strength"}


@dataclass(frozen=True, eq=False)
class _File:
    path: Path
    keys: dict[str, str]
    kind: str
    dataset: tuple[str, ...]  # the folders above the subject's

    @property
    def variant(self) -> tuple:
        return self.dataset, self.kind, self.keys.get("desc", "preproc"), *(self.keys.get(key, "") for key in _SHARED)

    @property
    def protocol(self) -> str:
        return "_".join(f"{key}-{self.keys[key]}" for key in _PROTOCOL if key in self.keys) or "plain"

    @property
    def repeat(self) -> tuple[str, ...]:
        return tuple(f"{key}-{self.keys[key]}" for key in _REPEATS if key in self.keys)


def read_bids(folder: Folder) -> list[Subject]:
    named = [file for file in folder.files if file.name.startswith("sub-") and _in_own_folder(file)]
    files = [one for file in named if (one := _describe(file, folder.parts(file)))]
    if not files:
        return []
    used = _choose(files, folder)
    confounds = {_acquisition(f): f for f in named if "confounds" in f.name and suffix_of(f) == ".tsv"}
    outliers = {_acquisition(f): f for f in named if f.name.endswith("_outliers.tsv")}
    scans, sidecars, subjects = Counter(file.repeat[0] for file in used), Sidecars(), []
    protocols = {file.protocol for file in used}
    for file in used:
        path, person = file.path, file.repeat[0]
        # Beside a person's other scans, the bare ID would stand for them all.
        name = "_".join(file.repeat if file.repeat[1:] else (person, file.kind.split()[-1]))
        name = name if scans[person] > 1 else person
        scan = Scan(source=str(path), stem=safe_name(stem_of(path)))
        subject = Subject(subject=name, patient=person, scans=[scan], covariates={}, session=file.keys.get("ses", ""))
        with suppress(InputError):  # named when its repetition time is looked up
            facts = sidecars.of(path)
            known = (key for key in _COVARIATES if isinstance(facts.get(key), str | int | float))
            subject["covariates"] = {_COVARIATES[key]: facts[key] for key in known}
        if len(protocols) > 1:
            subject["covariates"]["protocol"] = file.protocol
        if file.keys.get("desc", "").startswith("denoised") or file.kind == "timeseries":
            subject |= {"outliers": str(outliers[_acquisition(path)])} if _acquisition(path) in outliers else {}
        elif file.kind == "preprocessed bold" and _acquisition(path) in confounds:
            subject["confounds"] = str(confounds[_acquisition(path)])
        subjects.append(subject)
    if len(protocols) > 1:
        kinds = ", ".join(sorted(protocols))
        note = f"it and the others were acquired in several ways ({kinds}), which the variable protocol tells apart"
        add_note(subjects[0], f"{note}; --include PART_OF_A_NAME chooses one")
    return subjects


def _choose(files: list[_File], folder: Folder) -> list[_File]:
    """One file for each scan, all processed alike. The folder is told why the others are not used."""
    people = Counter(variant for variant, _ in {(file.variant, file.keys["sub"]) for file in files})
    ranks = {file: _rank(file, folder.modality, people[file.variant]) for file in _one_each(files, "variant")}
    first = min(ranks.values())
    best = min((file for file in ranks if ranks[file] == first), key=lambda file: (_oddness(file.path), file.variant))
    used = _one_each([file for file in files if file.variant == best.variant], "repeat")
    examples = sorted({re.sub(r"(sub|ses|dir|run)-[^_]+_", "", file.path.name) for file in used})
    reason = f"files like {' and '.join(examples[:_MOST_EXAMPLES])} are used; --include PART_OF_A_NAME chooses others"
    folder.pass_over(reason, (file.path for file in files))
    if best.kind in ("bold", "T1w"):
        return used
    # XCP-D names the concatenation of runs as they are named, but for the run and the direction.
    repeats = {file.repeat for file in used}
    parts = {
        file.path
        for file in used
        for dropped in (("run-",), ("run-", "dir-"))
        if (whole := tuple(word for word in file.repeat if not word.startswith(dropped))) in repeats
        if whole != file.repeat
    }
    folder.pass_over("it is one of several runs, whose concatenation is used", sorted(parts))
    return [file for file in used if file.path not in parts]


def _one_each(files: list[_File], kind: str) -> list[_File]:
    """The plainest file of each variant, or of each repeat."""
    groups = defaultdict(list)
    for file in files:
        groups[getattr(file, kind)].append(file)
    return [min(group, key=lambda file: (len(file.keys), file.path)) for group in groups.values()]


def _in_own_folder(file: Path) -> bool:
    return file.name.split("_")[0] in file.parts[-4:-1]


def _describe(path: Path, parts: tuple[str, ...]) -> _File | None:
    keys, words = entities(path)
    kind, suffix = _WORDS.get(words, "_".join(words)), suffix_of(path)
    if suffix in CIFTI_SUFFIXES:
        kind = {".ptseries.nii": "timeseries", ".pconn.nii": "relmat"}.get(suffix, "")
    elif suffix not in ((".tsv",) if kind in ("timeseries", "relmat") else (".nii", ".nii.gz")):
        return None
    if kind == "bold" and {"desc", "space"} & set(keys):
        kind = "preprocessed bold"
    # fMRIPrep calls its confounds and noise components time series too.
    if kind not in _KINDS or (kind == "timeseries" and suffix == ".tsv" and not {"seg", "atlas"} & set(keys)):
        return None
    depth = next((n for n, part in enumerate(parts) if part.startswith("sub-")), 0)
    return _File(path, keys, kind, parts[:depth]) if keys.get("part", "mag") == "mag" else None


def _rank(file: _File, modality: str | None, people: int) -> tuple:
    space = file.keys.get("space", "")
    if file.kind == "T1w":
        misplaced = int(bool(space))
    else:  # an atlas needs a standard space, and most are in MNI's
        misplaced = (not space.startswith("MNI")) + (not space or is_individual(space))
    return (
        _KINDS[file.kind] != modality,
        file.kind == "bold",
        bool({"derivatives", "sourcedata"} & set(file.dataset)),
        list(_KINDS).index(file.kind),
        not file.keys.get("task", "").startswith("rest"),
        0 if file.kind in ("timeseries", "relmat") else misplaced,
        file.keys.get("desc", "preproc") not in ("preproc", "denoised"),
        -people,
    )


def _oddness(file: Path) -> float:
    """How far the number of regions in a parcellated file is from the usual one."""
    regions = _USUAL_REGIONS
    with suppress(Exception):  # listed when it is read
        if suffix_of(file) in CIFTI_SUFFIXES:
            regions = nib.load(file).shape[1]  # type: ignore[attr-defined]
        elif suffix_of(file) == ".tsv":
            with file.open("rb") as table:
                regions = len(table.readline().split(b"\t"))
    return abs(math.log(regions / _USUAL_REGIONS))


def _acquisition(file: Path) -> tuple:
    """Equal for the files that one pipeline made of one scan."""
    keys = entities(file)[0]
    return file.parent, *(keys.get(key) for key in ACQUISITION)
