"""Fitting saved weights to a network that may have another task, input size or number of axes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.errors import InputError
from custom.networks.cine import mamba, unet
from custom.networks.cine.convunetr import ConvUNetR
from custom.networks.cine.encoder import TRANSFORMERS, CineEncoder
from custom.networks.cine.patches import resize_positions, waves
from custom.weights import cinema

State = Mapping[str, Tensor]
MARK = "encoder.transformer.cls_token"  # every network with a `CineEncoder` has a key that ends so
UNET_ENTRY, MAMBA_ENTRY = "down.0.0.0.weight", "down.0.0.cells.weight"  # their first kernels

_PUBLISHED = {"conv1.weight": "imagenet", "embeddings.cls_token": "dino"}  # a tensor by which each encoder is known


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
    how = ""
    if value.shape != shape and value.ndim == len(shape):
        if key.endswith("positions.table") and value.shape[0] == shape[0]:
            return _fit_table(value.float(), shape)
        if key == UNET_ENTRY and len(value) == shape[0] and (extra := shape[1] - value.shape[1]) > 0:
            return functional.pad(value, (0, 0, 0, 0, extra // 2, extra // 2)), "neighbouring slices start at zero"
        if value.ndim == 5 and value.shape[4] != shape[4]:
            value, how = _fit_depth(value.float(), shape[4])
    return (value, how) if value.shape == shape else None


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


def describe_encoder(state: State) -> dict[str, Any] | None:
    """The `stem`, `width`, `depth` and `size` (None for other dimensions) of the encoder in these weights, if any."""
    theirs = bool(cinema.views_of(state))
    mark = next((key for key in state if key.endswith("encoder.cls_token" if theirs else MARK)), None)
    if mark is None:
        return None
    blocks = mark.removesuffix("cls_token") + "blocks."
    depth = len({key.removeprefix(blocks).split(".")[0] for key in state if key.startswith(blocks)})
    width = state[mark].shape[-1]
    parts = {key.partition("encoder.stem.")[2].split(".")[0] for key in state}
    stem = "cinema" if theirs or "stages" in parts else "coarse" if "frames" in parts else "overlapping"
    size = next((name for name, preset in TRANSFORMERS.items() if preset[:2] == (width, depth)), None)
    return {"stem": stem, "width": width, "depth": depth, "size": size}


def describe_segmenter(state: State) -> dict[str, Any] | None:
    """The `architecture` and `size` of a segmenter without that encoder, and a UNet's `context`."""
    if UNET_ENTRY in state:
        width, channels = state[UNET_ENTRY].shape[:2]
        size = next((name for name, widths in unet.WIDTHS.items() if widths[0] == width), None)
        return {"architecture": "unet", "size": size, "context": channels // 8}  # four channels a slice
    if MAMBA_ENTRY in state:
        size = next((name for name, shape in mamba.SHAPES.items() if shape[0] == len(state[MAMBA_ENTRY])), None)
        return {"architecture": "mamba", "size": size}
    return None


def describe_picture_encoder(state: State) -> dict[str, Any] | None:
    """MedIDL's `encoder` that these published weights, or a run that started from them, are for."""
    return next(({"encoder": name} for key, name in _PUBLISHED.items() if {key, f"encoder.{key}"} & state.keys()), None)


def _refusal(source: State, target: State, misfit: str) -> str:
    theirs, ours = describe_encoder(source) or {}, describe_encoder(target) or {}
    if theirs == ours:
        return f"The pretrained weights don't fit: {misfit}. Build the encoder as they were trained."
    words = "the {stem} stem, width {width} and {depth} blocks".format
    mend = "Set size to {size} and stem to {stem}".format(**theirs) if theirs["size"] else "Give it those dimensions"
    return f"The pretrained encoder has {words(**theirs)}, but this network has {words(**ours)}. {mend}."


def _match_encoders(source: State, network: nn.Module, owner: str, match: Match) -> None:
    target = network.state_dict()
    misfit = _take(source, target, f"{owner}encoder", match, ignored=f"{owner}encoder.fusion")
    fusion = f"{owner}encoder.fusion"
    if not misfit and _under(source, fusion) and _under(target, fusion):  # segmenters have none
        misfit = _take(source, target, fusion, match)
    if misfit:
        raise InputError(_refusal(source, target, misfit))

    module = network.get_submodule(owner.rstrip("."))
    segmenters = isinstance(module, ConvUNetR) and bool(_under(source, f"{owner}levels"))
    # Parts without parameters hold what was fitted to the other run's cohort.
    for part in dict.fromkeys(name.split(".")[0] for name, _ in module.named_parameters()):
        misfit = None if part == "encoder" else _take(source, target, owner + part, match)
        if misfit and segmenters and part != "head":
            raise InputError(f"The pretrained segmenter doesn't fit: {misfit}. Build the decoder as it was trained.")


def _match_parts(source: State, network: nn.Module) -> Match:
    """MedIDL's `encoder` must fit, and each head is taken if it does. A network without one must fit whole."""
    match, target, headed = Match(), network.state_dict(), hasattr(network, "encoder")
    if headed and source.keys() & _PUBLISHED.keys():  # with a head or further blocks, which are left
        source = {name: value for key, value in source.items() if (name := f"encoder.{key}") in target}
    for part in dict.fromkeys(key.split(".")[0] for key in [*target, *source]):
        if headed and part == "calibration":  # fitted after training
            continue
        misfit = _take(source, target, part, match, ignored="encoder.shrinkage")  # each training has its own
        if misfit and (part == "encoder" or not headed):
            raise InputError(f"The pretrained weights don't fit: {misfit}. Build the network as they were trained.")
    if not match.state:
        raise InputError("Nothing in the pretrained weights fits this network. Pass a run of the same bundle.")
    match.random = [key for key in target if key not in match.state]
    match.unused = [key for key in source if key not in match.state]
    return match


def match_weights(source: State, network: nn.Module) -> Match:
    """Place saved weights in a network, which is left unchanged.

    A `CineEncoder` must fit, and so must a segmenter's decoder. Any other part beside it is taken if it fits whole: a
    head for other classes does not.
    """
    match, target = Match(), network.state_dict()
    owner = next((key.removesuffix(MARK) for key in target if key.endswith(MARK)), None)
    if owner is None:
        if cinema.views_of(source) or any(key.endswith(MARK) for key in source):
            raise InputError(
                f"The pretrained weights are a cine encoder's, and {type(network).__name__} has none: "
                "choose a network that has, such as ConvUNetR, or leave out pretrained."
            )
        return _match_parts(source, network)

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
    first = f"{owner}encoder.stem.{next(encoder.stem.named_parameters())[0]}"
    extra = encoder.in_channels - source[first].shape[1] if first in source and source[first].ndim > 1 else 0
    if extra:
        source[first] = functional.pad(source[first].movedim(1, -1), (0, extra)).movedim(-1, 1)
    _match_encoders(source, network, owner, match)
    if extra:
        match.adapted[first] = "further input channels start at zero" if extra > 0 else "last input channels dropped"
    match.random = [key for key in target if key not in match.state]
    match.unused += [key for key in source if key not in match.state]
    return match
