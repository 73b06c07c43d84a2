"""File names: those made from users' text, and what an ending says of a file."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

from custom.errors import InputError

ITK_SUFFIXES = (".nrrd", ".nhdr", ".mha", ".mhd", ".gipl", ".gipl.gz", ".vtk", ".mrc", ".hdf5", ".lsm", ".pic", ".isq")
# Of a pair of files, the header stands for both.
VOLUME_SUFFIXES = (
    *(".nii", ".nii.gz", ".nii.bz2", ".mgz", ".mgh", ".hdr", ".hdr.gz", ".mnc", ".mnc.gz", ".par", ".head"),
    *ITK_SUFFIXES,
)
PAIRED_SUFFIXES = (".img", ".img.gz", ".rec", ".brik", ".brik.gz")
CIFTI_SUFFIXES = (".ptseries.nii", ".pconn.nii", ".pscalar.nii")
MATRIX_SUFFIXES = (".npy", ".1d", ".csv", ".tsv", ".txt", ".mat", ".netts", *CIFTI_SUFFIXES)
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
_DOUBLE = tuple(one for one in (*VOLUME_SUFFIXES, *PAIRED_SUFFIXES, *CIFTI_SUFFIXES) if one.count(".") == 2)

MODALITIES = ("fmri", "connectome", "t1", "xray", "freesurfer")
_MODALITY_ALIASES = {"dti": "connectome", "dwi": "connectome", "bold": "fmri", "mri": "t1", "t1w": "t1", "cxr": "xray"}
_MODALITY_ALIASES |= dict.fromkeys(("table", "tables", "regional"), "freesurfer")

_PLAIN = re.compile(r"\w([\w .+()-]*[\w)+-])?")
# Windows' devices, and names that would take the place of a result file.
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|.*\.(csv|json|html|npz)|figures|models|configs", re.I)
_LONGEST = 120  # bytes; leaves room for suffixes within the usual 255


def safe_name(text: str) -> str:
    """One path component that stays inside its folder. Plain names are kept; distinct texts give distinct names."""
    encoded = text.encode(errors="surrogatepass")
    if _PLAIN.fullmatch(text) and not _RESERVED.fullmatch(text) and len(encoded) <= _LONGEST:
        return text
    slug = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:60] or "_"
    return f"{slug}~{hashlib.sha256(encoded).hexdigest()[:10]}"  # no plain name has a tilde


def suffix_of(path: str | Path) -> str:
    """The lower-case extension, with `.nii.gz` as one."""
    stem, dot, last = os.path.basename(path).lower().rpartition(".")  # noqa: PTH119 (called for millions of files)
    double = f".{stem.rpartition('.')[2]}.{last}"
    return double if "." in stem and double in _DOUBLE else dot + last if stem and last else ""


def stem_of(path: str | Path) -> str:
    """A file's name without its extension."""
    name = Path(path).name
    return name[: len(name) - len(suffix_of(path))]


def modality_named(modality: str) -> str:
    """One of `MODALITIES`, from any of its usual spellings."""
    name = str(modality).lower().replace("-", "").replace("_", "")
    if (name := _MODALITY_ALIASES.get(name, name)) not in MODALITIES:
        raise InputError(f"modality is {modality!r}, but must be one of {', '.join(MODALITIES)}.")
    return name


def shared_length(sequences: Iterable[Sequence[str]]) -> int:
    """How many letters, words or folders all of them begin with."""
    return sum(1 for _ in takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False)))
