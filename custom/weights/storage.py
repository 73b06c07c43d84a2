"""Finds, reads and writes files of weights."""

import io
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from custom.errors import InputError
from custom.files import atomic, read_json
from custom.weights import cinema

FORMAT_VERSION = 3
WEIGHTS = Path("models") / "model.pt"
CHECKPOINT = "checkpoint.pt"
LICENCE = "weights_licence"  # in metadata.json: the terms that come with the weights, beyond the code's


def weights_file(name: str | Path) -> Path:
    """The file behind a run's folder, finished or not, a path, or CineMA's name with or without a file of its own."""
    path = Path(str(name)).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        if (metadata := path / "configs" / "metadata.json").is_file():
            check_format(read_json(metadata), path)
        if found := next((path / file for file in (WEIGHTS, CHECKPOINT) if (path / file).is_file()), None):
            return found
        raise InputError(f"There are no weights at {path / WEIGHTS}. Train first, and give that run's folder.")
    # No other name goes to the hub: a mistyped `runs/mae` looks just like one.
    if "/".join(path.parts[:2]).lower() == cinema.REPOSITORY.lower():
        return download(cinema.REPOSITORY, "/".join(path.parts[2:]) or cinema.AUTOENCODER)
    raise InputError(f"pretrained: {path} doesn't exist. Pass a run's folder, a weights file or {cinema.REPOSITORY}.")


def check_format(metadata: dict[str, Any], bundle: Path) -> None:
    if metadata.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"{bundle} was trained with a later release. Upgrade clinical-bundles.")


def licence_of(name: str | Path | None) -> str:
    """The licence of a bundle's weights, given its folder or the weights file; empty if it states none."""
    if not name:
        return ""
    metadata = (Path(name).parent.parent if Path(name).is_file() else Path(name)) / "configs" / "metadata.json"
    return read_json(metadata).get(LICENCE, "") if metadata.is_file() else ""


def download(repository: str, filename: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, filename))
    except Exception as error:  # the hub's errors, and those of its transports, have no common class
        raise InputError(
            f"{filename} could not be fetched from Hugging Face ({type(error).__name__}). Download "
            f"https://huggingface.co/{repository}/resolve/main/{filename} on another machine, "
            "and pass the file: --pretrained FILE."
        ) from error


def read_tensors(path: Path, mend: str) -> Any:
    """The content of a file from safetensors or from `torch.save`. Nothing in it is run."""
    from safetensors.torch import load_file

    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can fail in any layer of either reader
        raise InputError(f"{path} can't be read as weights ({type(error).__name__}). {mend}") from error


def read_weights(name: str | Path) -> dict[str, Tensor]:
    """The state dict of whatever `weights_file` takes."""
    path, mend = weights_file(name), "Pass a .safetensors file, or a .pt file that holds only a state dict."
    match state := read_tensors(path, mend):
        case {"model": dict(nested)}:  # from MONAI's CheckpointSaver
            state = nested
        case {"states": {"network": dict(wrapped)}}:  # a stopped run's checkpoint
            state = {
                key.removeprefix("network."): value
                for key, value in wrapped.items()
                if not key.startswith("long_axes.")
            }
    if not (isinstance(state, dict) and state and all(isinstance(value, Tensor) for value in state.values())):
        raise InputError(f"{path} holds something other than named tensors. {mend}")
    return state


def save_tensors(path: Path, content: Any) -> None:
    # torch.save reports a full disk as an obscure RuntimeError when it writes the file itself.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with atomic(path) as partial:
        partial.write_bytes(buffer.getbuffer())
