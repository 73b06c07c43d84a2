"""Putting weights in a network: whole, to predict, or as far as they fit, to train from."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import nn

from custom.errors import InputError
from custom.processes import rank_and_world
from custom.weights.adaptation import (
    Match,
    describe_encoder,
    describe_picture_encoder,
    describe_segmenter,
    match_weights,
)
from custom.weights.storage import download, read_weights


def pretrained_setting(pretrained: str | Path | None, name: str, default: Any) -> Any:
    """The value of a setting such as `size` that fits the weights in `pretrained`, or else `default`."""
    state = read_weights(pretrained) if pretrained else {}
    value = (describe_encoder(state) or describe_segmenter(state) or describe_picture_encoder(state) or {}).get(name)
    return default if value is None else value


def holds_segmenter(pretrained: str | Path | None) -> bool:
    """Whether `pretrained` is a whole segmenter, and not only an encoder."""
    state = read_weights(pretrained) if pretrained else {}
    return bool(describe_segmenter(state)) or any(key.startswith("levels.") for key in state)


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
            in its repository. With None, only an encoder that names a `repository` of its own is loaded.
    """
    repository = getattr(getattr(network, "encoder", None), "repository", None)
    if pretrained is None and repository is None:
        return None
    state = read_weights(pretrained or download(str(repository), "model.safetensors"))
    for key, value in state.items():
        if key.endswith(("weight", "bias", "running_var")) and not value.isfinite().all():
            raise InputError(f"pretrained: {key} in {pretrained} is not finite. Pass a run that converged.")
    match = match_weights(state, network)
    network.load_state_dict(match.state, strict=False)
    summary = _summary(pretrained or str(repository), match)
    if rank_and_world()[0] == 0:
        print(summary, flush=True)
    return summary


def load_whole(network: nn.Module, source: Path) -> None:
    """Load a trained bundle's weights, or a file of CineMA's. No tensor may stay random."""
    state = read_weights(source)
    if not source.is_dir():
        match = match_weights(state, network)
        if match.random:
            raise InputError(
                f"{source} is no whole network: it lacks {len(match.random)} tensors, such as {match.random[0]}. "
                "Train from it first, with train.json and --pretrained."
            )
        state = match.state
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(
            f"The weights in {source} do not fit this network ({' '.join(str(error).split())[:200]}). "
            "Use the configs that were saved with them, with the network's settings unchanged."
        ) from error
