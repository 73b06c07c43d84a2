"""File names made from users' text."""

import hashlib
import re
from pathlib import Path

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
    name = Path(path).name.lower()
    return ".nii.gz" if name.endswith(".nii.gz") else Path(name).suffix


def stem_of(path: str | Path) -> str:
    """A file's name without its extension."""
    name = Path(path).name
    return name[: len(name) - len(suffix_of(path))]
