"""What a client may ask. MONAI Label would take any text for a path, a config expression or a folder to import from."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from custom.data.names import suffix_of
from custom.errors import InputError

# The settings of inference and training that the two apps and 3D Slicer know, and the texts that each may hold.
_WORD = r"(?!\.)[\w .:()+,-]*"
_SETTINGS = dict.fromkeys(
    (
        *("model", "device", "gpus", "multi_gpu", "logging", "timeout", "max_workers", "max_batch_size"),
        *("save_label", "result_dtype", "result_compress", "corrections", "tr"),
        *("max_epochs", "steps_per_epoch", "learning_rate", "val_split", "pretrained"),
        *("tracking_experiment_name", "tracking_run_name"),
    ),
    _WORD,
) | {
    "client_id": r".*",
    "images": r"all|labeled|unlabeled",
    "label_tag": r"\w[\w -]*",
    "model_filename": r"[\w-][\w.-]*\.pt",
    "result_extension": r"(\.nii|\.nii\.gz|\.nrrd|\.seg\.nrrd|\.mha)?",
    "run_id": r"(run)?",
    "tracking": r"(mlflow|[Nn]one)?",
    "tracking_uri": r"",
}

_SCANS = re.compile(r"(\.nii|\.nii\.gz|(\.seg)?\.nrrd|\.mha|\.mg[hz]|\.dcm|\.dicom|\.ima|\.\d+)?")
_OTHERS = re.compile(
    r"\.(png|jpe?g|tiff?|bmp|npy|mat|1d|txt|csv|tsv|netts|p\w+\.nii)"
)  # what the classifiers read besides
# NRRD and MetaImage headers, and HDF5 files, can say that their voxels are another file's bytes.
_POINTER = re.compile(
    rb"[\r\n][ \t]*(?i:data ?file)[ \t]*:|ElementDataFile(?! *= *(LOCAL|Local|local) *\r?\n)|\x89HDF\r\n\x1a\n"
)


def check_settings(settings: Any, check_image: Callable[[str], None]) -> None:
    """`settings` is a request's JSON, parsed or not."""
    if isinstance(settings, str | bytes):
        try:
            settings = json.loads(settings or "{}")
        except ValueError:
            raise InputError('The settings are no JSON. Write them as in {"max_epochs": 4}.') from None
    if not isinstance(settings, dict | None):
        raise InputError('The settings must be a JSON object, as in {"max_epochs": 4}.')
    for name, value in (settings or {}).items():
        if name not in _SETTINGS:
            raise InputError(f"A client cannot set {name!r}. The settings are {', '.join(sorted(_SETTINGS))}.")
        for item in value if isinstance(value, list) else [value]:
            if name == "images" and isinstance(value, list):
                check_image(str(item))
            elif isinstance(item, dict | list) or (isinstance(item, str) and not re.fullmatch(_SETTINGS[name], item)):
                raise InputError(f"A client cannot set {name} to {value!r}. Leave it out, or give a plain value.")


def check_name(kind: str, name: str) -> None:
    """A name that MONAI Label makes part of a path."""
    if name.startswith(".") or re.search(r"[/\\\0]|^[A-Za-z]:", name):
        raise InputError(f"The {kind} {name!r} is no plain name. Give one without slashes or a leading dot.")


def check_upload(name: str, content: bytes, scans_only: bool) -> None:
    """An upload holds its own voxels. Several together, or one for the stock app, must be scans."""
    suffix = suffix_of(name)
    if not (_SCANS.fullmatch(suffix) or (_OTHERS.fullmatch(suffix) and not scans_only)):
        raise InputError(f"{Path(name).name} is of a kind that cannot be uploaded. Send a NIfTI, NRRD or DICOM file.")
    if _POINTER.search(content):
        raise InputError(f"{Path(name).name} can refer to other files for its voxels. Send it as NIfTI.")
