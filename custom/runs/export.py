"""A trained network and its merged config, written as a bundle and read back."""

import copy
import io
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from custom import __version__
from custom.errors import InputError
from custom.files import atomic, read_json, write_json
from custom.runs.config import Config, literal, needed_by

FORMAT_VERSION = 1
WEIGHTS = Path("models") / "model.pt"

# What belongs to one run on one machine, and its value in a trained bundle.
RESET: Config = {
    "bundle_root": ".",
    "dataset_dir": None,
    "output_dir": "$@bundle_root + '/output'",
    "device": "$'cuda' if torch.cuda.is_available() else 'cpu'",
    "cache_dir": "$str(data.home() / 'samples')",
    "num_workers": "$engines.default_workers(@device)",
    "compile": False,
    "label_table": None,
    "series_table": None,
    "pretrained": None,
    "ensemble": None,
    "tracking_uri": None,
    "fold": None,
    "group": None,
    "initialize": [],
    "finalize": [],
}
# inference.json keeps its own version of these.
_NOT_SHARED = {"_desc_", "imports", "run", "steps", "subjects", "dataset"}


def export_bundle(
    folder: Path,
    source: Path,
    config: Config,
    network: nn.Module,
    frozen: Mapping[str, Any],
    data_format: Mapping[str, Any],
    carry: Mapping[str, str | None],
) -> None:
    """Write a bundle into `folder`, from the configs in `source` and the merged `config`.

    Args:
        frozen: the ids that were inferred from the cohort, with their values.
        data_format: what this training changes in the metadata's `network_data_format`.
        carry: settings that name a file which inference needs, with their values. The files are copied.
    """
    train: Config = {key: RESET.get(key, value) for key, value in config.items() if key != "_meta_"}
    train |= {key: literal(value) for key, value in frozen.items()}
    for key, named in carry.items():
        if named:
            name = "models/" + key + re.sub(r"[^\w.]", "", "".join(Path(named).suffixes[-2:]))
            _copy(Path(named), folder / name)
            train[key] = f"$@bundle_root + '/{name}'"

    inference = read_json(source / "inference.json")
    offered = {key: value for key, value in train.items() if key not in _NOT_SHARED}
    shared = needed_by(inference.keys() & offered.keys(), offered)
    inference |= {key: value for key, value in offered.items() if key in shared}
    inference["_desc_"] |= {
        key: text for key, text in train["_desc_"].items() if key in shared - inference["_desc_"].keys()
    }
    inference["imports"] = list(dict.fromkeys(inference["imports"] + train["imports"]))

    metadata = copy.deepcopy(config["_meta_"]) | {"format_version": FORMAT_VERSION, "library_version": __version__}
    for side, tensors in data_format.items():
        for name, fields in tensors.items():
            metadata["network_data_format"][side][name].update(_inert(fields))

    for file in source.iterdir():
        if file.is_file():
            _copy(file, folder / "configs" / file.name)
    if (source.parent / "LICENSE").is_file():
        _copy(source.parent / "LICENSE", folder / "LICENSE")
    for name, content in {"train": train, "inference": inference, "metadata": metadata}.items():
        write_json(folder / "configs" / f"{name}.json", content)
    save_tensors(folder / WEIGHTS, {key: value.cpu().contiguous() for key, value in network.state_dict().items()})


def save_tensors(path: Path, content: Any) -> None:
    # torch.save reports a full disk as an obscure RuntimeError when it writes the file itself.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with atomic(path) as partial:
        partial.write_bytes(buffer.getbuffer())


def load_weights(network: nn.Module, bundle_root: str | Path) -> None:
    """Load a trained bundle's weights. Every one of them must fit."""
    path, metadata = Path(bundle_root) / WEIGHTS, Path(bundle_root) / "configs" / "metadata.json"
    if not path.is_file():
        raise InputError(f"There are no weights at {path}. Train first, and give that run's folder as --bundle_root.")
    if metadata.is_file() and read_json(metadata).get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"{bundle_root} was trained with a later release. Upgrade clinical-bundles.")
    try:
        network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    except (RuntimeError, pickle.UnpicklingError, EOFError, TypeError, OSError) as error:
        detail = " ".join(str(error).split())[:200]
        raise InputError(
            f"The weights {path} are damaged or do not fit this network ({detail}). "
            "Use the configs that were saved with them, with the network's settings unchanged."
        ) from error


def require_configs(source: Path) -> None:
    """Fail now, not after training, if an export would lack something."""
    if missing := [name for name in ("inference.json", "metadata.json") if not (source / name).is_file()]:
        raise InputError(f"{source} has no {missing[0]}. Name the bundle's train.json first, then your overlay.")


def _copy(source: Path, target: Path) -> None:
    with atomic(target) as partial:
        partial.write_bytes(source.read_bytes())


def _inert(content: Any) -> Any:
    """MONAI evaluates metadata too, so a class name may not start with one of its signs."""
    if isinstance(content, dict):
        return {key: _inert(value) for key, value in content.items()}
    return f" {content}" if isinstance(content, str) and content.startswith(("$", "@", "%")) else content
