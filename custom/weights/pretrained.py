"""The `pretrained` setting: finding the weights, loading them, and saying what became of them."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor, nn

from custom.errors import InputError
from custom.processes import rank_and_world
from custom.weights import cinema
from custom.weights.adaptation import Match, describe_encoder, match_weights


def _download(filename: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(cinema.REPOSITORY, filename))
    except Exception as error:  # the hub's errors, and those of its transports, have no common class
        raise InputError(
            f"{filename} could not be fetched from Hugging Face ({type(error).__name__}). Download "
            f"https://huggingface.co/{cinema.REPOSITORY}/resolve/main/{filename} on another machine, "
            "and pass the file: --pretrained FILE."
        ) from error


def weights_file(pretrained: str | Path) -> Path:
    """The file behind a run's folder, a path, or CineMA's name with or without a file of its repository."""
    path = Path(str(pretrained)).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        if not (path / "models" / "model.pt").is_file():
            raise InputError(
                f"pretrained: {path} has no models/model.pt. Pass a finished run's folder or a weights file."
            )
        return path / "models" / "model.pt"
    # No other name goes to the hub: a mistyped `runs/mae` looks just like one.
    if "/".join(path.parts[:2]).lower() == cinema.REPOSITORY.lower():
        return _download("/".join(path.parts[2:]) or cinema.AUTOENCODER)
    raise InputError(f"pretrained: {path} doesn't exist. Pass a run's folder, a weights file or {cinema.REPOSITORY}.")


def read_weights(path: Path) -> dict[str, Tensor]:
    """A state dict from safetensors or from `torch.save`. Nothing in the file is run."""
    from safetensors.torch import load_file

    mend = "Pass a .safetensors file, or a .pt file that holds only a state dict."
    try:
        safetensors = path.suffix.lower() == ".safetensors"
        state = load_file(path) if safetensors else torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can fail in any layer of either reader
        raise InputError(f"pretrained: {path} can't be read as weights ({type(error).__name__}). {mend}") from error
    if isinstance(state, dict) and isinstance(state.get("model"), dict):  # as MONAI's CheckpointSaver nests it
        state = state["model"]
    if not (isinstance(state, dict) and state and all(isinstance(value, Tensor) for value in state.values())):
        raise InputError(f"pretrained: {path} holds something other than named tensors. {mend}")
    for key, value in state.items():
        if not value.isfinite().all():
            raise InputError(f"pretrained: {key} in {path} is not finite. Pass the weights of a run that converged.")
    return state


def pretrained_setting(pretrained: str | Path | None, name: str, default: str | None) -> str | None:
    """The `size` or the `stem` of the encoder in `pretrained`, so that a config can follow it; else `default`."""
    encoder = describe_encoder(read_weights(weights_file(pretrained))) if pretrained else None
    return (encoder and encoder[name]) or default


def _parts(keys: Iterable[str]) -> str:
    def part(key: str) -> str:
        names = key.split(".")
        return ".".join(names[:2]) if names[0] == "encoder" or names[0].endswith("_dict") else names[0]

    return ", ".join(f"{name} ({count})" for name, count in Counter(map(part, keys)).items()) or "nothing"


def _summary(pretrained: str | Path, match: Match) -> str:
    view = f", CineMA's {match.view} view" if match.view else ""
    adapted = ", ".join(f"{how} ({count})" for how, count in Counter(match.adapted.values()).items())
    return (
        f"Starting from {pretrained}{view}; numbers count tensors.\n"
        f"Loaded: {_parts(match.state)}.\n"
        f"Adapted: {adapted or 'nothing'}.\n"
        f"Left random: {_parts(match.random)}.\n"
        f"Not used: {_parts(match.unused)}."
    )


def load_pretrained(network: nn.Module, pretrained: str | Path | None) -> str | None:
    """Start a network from weights, and print and return what was loaded, adapted and left random.

    Args:
        pretrained: a run's folder, a weights file, "mathpluscode/CineMA", or that name followed by the path of a file
            in its repository. None does nothing.
    """
    if pretrained is None:
        return None
    match = match_weights(read_weights(weights_file(pretrained)), network)
    network.load_state_dict(match.state, strict=False)
    summary = _summary(pretrained, match)
    if rank_and_world()[0] == 0:
        print(summary, flush=True)
    return summary
