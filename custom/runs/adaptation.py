"""Fitting saved weights to a network that may have another task, input size or number of axes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.errors import InputError
from custom.networks.convunetr import ConvUNetR
from custom.networks.encoder import SIZES, CineEncoder
from custom.networks.patches import resize_positions, waves
from custom.runs import cinema

State = Mapping[str, Tensor]
MARK = "encoder.transformer.cls_token"  # every network with a `CineEncoder` has a key that ends so
FIRST_KERNELS = ("stem.stages.0.conv.weight", "stem.layers.0.conv.weight")


@dataclass
class Match:
    """What becomes of each tensor. `state` holds those to load; `adapted` says how some of them were changed."""

    state: dict[str, Tensor] = field(default_factory=dict)
    adapted: dict[str, str] = field(default_factory=dict)
    random: list[str] = field(default_factory=list)  # the network's keys that the weights don't fill
    unused: list[str] = field(default_factory=list)  # the weights' keys that the network has no place for
    view: str | None = None  # whose stem was taken from a CineMA checkpoint


def _fit_table(table: Tensor, shape: torch.Size) -> tuple[Tensor, str]:
    width, *grid = shape
    if grid[2] == 1:
        table = table.mean(dim=3, keepdim=True)
    resized = resize_positions(table, grid)
    if table.shape[3] == 1 < grid[2]:
        # A 2D table can't tell frames apart. The code that does so is centred, to keep the table that was learned with.
        code = waves(torch.arange(grid[2]), width).T
        return resized + (code - code.mean(dim=1, keepdim=True))[:, None, None], "positions extended to a third axis"
    return resized, "positions resized"


def _fit_depth(kernel: Tensor, depth: int) -> tuple[Tensor, str]:
    """A kernel of another length along Z that gives the same answer where the image doesn't change along Z."""
    how = "kernels inflated along the third axis" if depth > kernel.shape[4] else "kernels summed over the third axis"
    flat = kernel.sum(dim=4, keepdim=True)
    if depth % 2:  # a padded kernel: at its centre, the first and last frames come out as the others do
        return functional.pad(flat, (depth // 2, depth // 2)), how
    return flat.repeat(1, 1, 1, 1, depth) / depth, how


def _fit(key: str, value: Tensor, shape: torch.Size) -> tuple[Tensor, str] | None:
    """The tensor in the wanted shape and how it got there (nothing if it had it), or None if it can't."""
    steps = []
    if value.shape != shape and value.ndim == len(shape):
        if key.endswith("positions.table") and value.shape[0] == shape[0]:
            return _fit_table(value.float(), shape)
        if key.endswith(FIRST_KERNELS) and value.shape[1] != shape[1]:
            steps.append("further input channels start at zero" if value.shape[1] < shape[1] else "input channels cut")
            value = functional.pad(value, (0, 0, 0, 0, 0, 0, 0, shape[1] - value.shape[1]))
        if value.ndim == 5 and value.shape[4] != shape[4]:
            value, how = _fit_depth(value.float(), shape[4])
            steps.append(how)
    return (value, ", ".join(steps)) if value.shape == shape else None


def _under(keys: Iterable[str], name: str) -> list[str]:
    return [key for key in keys if key == name or key.startswith(f"{name}.")]


def _take(source: State, target: State, part: str, match: Match, ignored: str = "") -> str | None:
    """Add one part of the network to the match, whole or not at all. Returns what doesn't fit, if anything."""
    wanted, offered = ([key for key in _under(state, part) if not _under([key], ignored)] for state in (target, source))
    fitted = {}
    for key in wanted:
        if key not in source:
            return f"they lack {key}"
        result = _fit(key, source[key], target[key].shape)
        if result is None:
            return f"{key} has shape {list(source[key].shape)} there and {list(target[key].shape)} here"
        fitted[key] = result
    for key in offered:
        if key not in target:
            return f"the network has no {key}"
    match.state.update({key: value for key, (value, _) in fitted.items()})
    match.adapted.update({key: how for key, (_, how) in fitted.items() if how})
    return None


def _describe(state: State, owner: str) -> tuple[str, str]:
    """An encoder in words, and the settings that build it."""
    width = state[owner + MARK].shape[-1]
    depth = len({key.split(".blocks.")[1].split(".")[0] for key in _under(state, f"{owner}encoder.transformer.blocks")})
    stem = "cinema" if _under(state, f"{owner}encoder.stem.stages") else "overlapping"
    size = next((name for name, preset in SIZES.items() if preset["transformer"][:2] == (width, depth)), None)
    mend = f"Set size to {size}, with the {stem} stem" if size else "Give the encoder these dimensions"
    return f"the {stem} stem, width {width} and {depth} blocks", mend


def _match_encoders(source: State, network: nn.Module, owner: str, match: Match) -> None:
    target = network.state_dict()
    misfit = _take(source, target, f"{owner}encoder", match, ignored=f"{owner}encoder.fusion")
    fusion = f"{owner}encoder.fusion"
    if not misfit and _under(source, fusion) and _under(target, fusion):  # segmenters have none
        misfit = _take(source, target, fusion, match)
    if misfit:
        (theirs, mend), (ours, _) = _describe(source, owner), _describe(target, owner)
        if theirs == ours:
            raise InputError(f"The pretrained weights don't fit: {misfit}. Build the encoder as they were trained.")
        raise InputError(f"The pretrained encoder has {theirs}, but this network has {ours}. {mend}.")

    module = network.get_submodule(owner.rstrip("."))
    segmenters = isinstance(module, ConvUNetR) and bool(_under(source, f"{owner}levels"))
    # Parts without parameters hold what was fitted to the other run's cohort.
    for part in dict.fromkeys(name.split(".")[0] for name, _ in module.named_parameters()):
        misfit = None if part == "encoder" else _take(source, target, owner + part, match)
        if misfit and segmenters and part != "head":
            raise InputError(f"The pretrained segmenter doesn't fit: {misfit}. Build the decoder as it was trained.")


def match_weights(source: State, network: nn.Module) -> Match:
    """Place saved weights in a network, which is left unchanged.

    A `CineEncoder` must fit, and so must a segmenter's decoder. Any other part beside it is taken if it fits whole: a
    head for other classes does not. A network without that encoder must fit whole.
    """
    match, target = Match(), network.state_dict()
    owner = next((key.removesuffix(MARK) for key in target if key.endswith(MARK)), None)
    if owner is None:
        if cinema.views_of(source) or any(key.endswith(MARK) for key in source):
            raise InputError(
                f"The pretrained weights are a cine encoder's, and {type(network).__name__} has none: "
                "choose a network that has, such as ConvUNetR, or leave out pretrained."
            )
        for part in dict.fromkeys(key.split(".")[0] for key in [*target, *source]):
            if misfit := _take(source, target, part, match):
                raise InputError(f"The pretrained weights don't fit: {misfit}. Build the network as they were trained.")
        return match

    encoder = network.get_submodule(f"{owner}encoder")
    assert isinstance(encoder, CineEncoder)
    if views := cinema.views_of(source):
        match.view = cinema.choose_view(views, encoder)
        source, match.unused = cinema.translate(source, match.view, encoder.patch[2])
    theirs = next((key.removesuffix(MARK) for key in source if key.endswith(MARK)), None)
    if theirs is None:
        raise InputError(
            "The pretrained weights hold no cine encoder: pass a run of mae_pretraining or movid_classification, "
            "a ConvUNetR segmenter, or CineMA."
        )
    source = {owner + key[len(theirs) :] if key.startswith(theirs) else key: value for key, value in source.items()}
    _match_encoders(source, network, owner, match)
    match.random = [key for key in target if key not in match.state]
    match.unused += [key for key in source if key not in match.state]
    return match
