"""Which segmenter a run uses, with which weights, and on which views it can be trusted."""

import copy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from custom.data.subject import Subject
from custom.errors import InputError
from custom.networks.segmenters import Ensemble
from custom.runs.export import WEIGHTS, load_weights
from custom.runs.folder import RunFolder
from custom.runs.pretrained import read_weights, weights_file


def choose_segmenter(networks: Mapping[str, Callable[[], nn.Module]], architecture: str) -> nn.Module:
    """Build the one of `networks` that the setting names."""
    if architecture not in networks:
        raise InputError(f"architecture is {architecture!r}, but must be {' or '.join(networks)}.")
    return networks[architecture]()


def architecture_for(pretrained: str | None) -> str:
    """`convunetr` to start from weights that hold an encoder, else `unet`."""
    keys = read_weights(weights_file(pretrained)) if pretrained else {}
    return "convunetr" if any("encoder." in key for key in keys) else "unet"


def load_segmenter(network: nn.Module, bundle_root: str, ensemble: str | Sequence[str] | None = None) -> nn.Module:
    """`network` with the bundle's weights, or copies of it with those of `ensemble`.

    Args:
        ensemble: a cross-validation's folder, which stands for its folds, or a list of runs' folders.
    """
    if not ensemble:
        load_weights(network, bundle_root)
        return network
    members = []
    for folder in map(Path, map(str, ensemble if isinstance(ensemble, list | tuple) else [ensemble])):
        runs = [folder] if (folder / WEIGHTS).is_file() else sorted(folder.glob("fold*/"))
        if not runs:
            raise InputError(f"ensemble names {folder}, which holds no trained run and no folds. Correct the path.")
        for run in runs:
            members.append(copy.deepcopy(network))
            load_weights(members[-1], run)
    return Ensemble(members).to(next(network.parameters()).device)


def flag_views(folder: RunFolder, subjects: Sequence[Subject], trained_views: Sequence[str], views: Any = None) -> None:
    """Warn of scans that will be segmented though the model has never seen their view."""
    given = {scan["view"] for subject in subjects for scan in subject["scans"] if "view" in scan}
    if unseen := sorted(view for view in given - set(trained_views) if not views or view in views):
        folder.about["warnings"].append(
            f"This model was trained on {', '.join(trained_views)} only. Do not rely on its masks of {', '.join(unseen)}."
        )
