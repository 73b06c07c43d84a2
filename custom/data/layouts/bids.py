"""BIDS, and the derivatives of fMRIPrep and XCP-D: a subject for each session and run, of one kind of file."""

from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from custom.data.layouts.folders import Folder
from custom.data.names import CIFTI_SUFFIXES, safe_name, stem_of, suffix_of
from custom.data.sidecars import ACQUISITION, Sidecars, entities
from custom.data.subject import Scan, Subject
from custom.errors import InputError

# Unless the modality says otherwise, the first of these that the folder has: the most processed, but no raw fMRI.
_KINDS = {"timeseries": "fmri", "relmat": "connectome", "preprocessed bold": "fmri", "T1w": "t1", "bold": "fmri"}
_WORDS = {("conmat",): "relmat", ("connectivity",): "relmat", ("bold", "preproc"): "bold", ("T1w", "preproc"): "T1w"}
_REPEATS = ("sub", "ses", "dir", "run")
_SHARED = ("task", "seg", "atlas", "stat", "measure", "space")  # must be the same for everyone
_COVARIATES = {"Manufacturer": "vendor", "MagneticFieldStrength": "field_strength"}


class _File(NamedTuple):
    path: Path
    keys: dict[str, str]
    kind: str
    dataset: tuple[str, ...]  # the folders above the subject's

    @property
    def variant(self) -> tuple:
        return self.dataset, self.kind, *(self.keys.get(key, "") for key in _SHARED)

    @property
    def repeat(self) -> tuple[str, ...]:
        return tuple(f"{key}-{self.keys[key]}" for key in _REPEATS if key in self.keys)


def read_bids(folder: Folder) -> list[Subject]:
    named = [file for file in folder.files if file.name.startswith("sub-") and _in_own_folder(file)]
    files = [one for file in named if (one := _describe(file, folder.parts(file)))]
    if not files:
        return []
    people = Counter(variant for variant, _ in {(file.variant, file.keys["sub"]) for file in files})
    best = min(files, key=lambda file: _rank(file, folder.modality, people[file.variant]))
    choices = defaultdict(list)
    for file in files:
        if file.variant == best.variant:
            choices[file.repeat].append(file)
    example = best.path.name.split("_", 1)[-1]
    reason = f"files like {example} are used; --include PART_OF_A_NAME chooses others"
    folder.pass_over(reason, (file.path for file in files))

    confounds = {_acquisition(f): f for f in named if "confounds" in f.name and suffix_of(f) == ".tsv"}
    scans, sidecars, subjects = Counter(repeat[0] for repeat in choices), Sidecars(), []
    for repeat, alike in choices.items():
        path = min(alike, key=_plainness).path
        name = "_".join(repeat) if scans[repeat[0]] > 1 else repeat[0]
        scan = Scan(source=str(path), stem=safe_name(stem_of(path)))
        subject = Subject(subject=name, patient=repeat[0], scans=[scan], covariates={})
        with suppress(InputError):  # named when its repetition time is looked up
            facts = sidecars.of(path)
            known = (key for key in _COVARIATES if isinstance(facts.get(key), str | int | float))
            subject["covariates"] = {_COVARIATES[key]: facts[key] for key in known}
        if best.kind == "preprocessed bold" and _acquisition(path) in confounds:
            subject["confounds"] = str(confounds[_acquisition(path)])
        subjects.append(subject)
    return subjects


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
    own = next((n for n, part in enumerate(parts) if part.startswith("sub-")), 0)
    return _File(path, keys, kind, parts[:own]) if keys.get("part", "mag") == "mag" else None


def _rank(file: _File, modality: str | None, people: int) -> tuple:
    space = file.keys.get("space", "")
    fitting = not space if file.kind == "T1w" else space.startswith("MNI")  # an atlas needs a standard space
    return (
        _KINDS[file.kind] != modality,
        file.kind == "bold",
        bool({"derivatives", "sourcedata"} & set(file.dataset)),
        list(_KINDS).index(file.kind),
        not file.keys.get("task", "").startswith("rest"),
        not fitting and file.kind not in ("timeseries", "relmat"),
        -people,
        file.variant,
    )


def _plainness(file: _File) -> tuple:
    return file.keys.get("desc", "preproc") not in ("preproc", "denoised"), len(file.keys), file.path


def _acquisition(file: Path) -> tuple:
    """Equal for the files that one pipeline made of one scan."""
    keys = entities(file)[0]
    return file.parent, *(keys.get(key) for key in ACQUISITION)
