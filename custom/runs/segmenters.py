"""Which segmenter a run uses, with which weights, and on which views it can be trusted."""

import copy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from custom.data.identity import already_seen, read_seen
from custom.data.outlines import outlined_scans
from custom.data.subject import Subject
from custom.errors import InputError
from custom.networks.segmenters import Ensemble
from custom.runs.export import WEIGHTS, load_weights
from custom.runs.folder import RunFolder
from custom.weights.adaptation import match_weights
from custom.weights.pretrained import read_weights, weights_file


def choose_segmenter(networks: Mapping[str, Callable[[], nn.Module]], architecture: str) -> nn.Module:
    """Build the one of `networks` that the setting names."""
    if architecture not in networks:
        raise InputError(f"architecture is {architecture!r}, but must be {' or '.join(networks)}.")
    return networks[architecture]()


def weight_sources(bundle_root: str, pretrained: str | None, ensemble: str | Sequence[str] | None) -> list[Path]:
    """The runs' folders or weights files that predict: those of `ensemble`, else `pretrained`, else the bundle's own.

    In `ensemble`, a cross-validation's folder stands for its folds.
    """
    names = ensemble if isinstance(ensemble, list | tuple) and ensemble else [ensemble or pretrained]
    if names == [None]:
        return [Path(bundle_root)]
    sources = []
    for path in (Path(str(name)).expanduser() for name in names):
        if not path.is_dir():
            sources.append(weights_file(path))
        else:
            sources += [path] if (path / WEIGHTS).is_file() else sorted(path.glob("fold*/")) or [path]
    return sources


def load_segmenter(ensemble: Ensemble, sources: Sequence[Path]) -> Ensemble:
    """Grow an `ensemble` of one to a member for each source, and load their weights. None may stay random."""
    ensemble.members.extend([copy.deepcopy(ensemble.members[0]) for _ in sources[1:]])
    for member, source in zip(ensemble.members, sources, strict=True):
        if source.is_dir():
            load_weights(member, source)
            continue
        match = match_weights(read_weights(source), member)
        if match.random:
            raise InputError(
                f"{source} is no whole segmenter: it lacks {len(match.random)} tensors, such as {match.random[0]}. "
                "Train from it first, with train.json and --pretrained."
            )
        member.load_state_dict(match.state)
    return ensemble


def flag_limits(
    folder: RunFolder, subjects: Sequence[Subject], sources: Sequence[Path], trained_views: Sequence[str], views: Any
) -> None:
    """Warn of outlined subjects that any of the models was trained on, and of views that they have never seen."""
    outlined = [subject for subject in subjects if outlined_scans(subject["scans"])]
    folder.flag_seen(sorted({name for source in sources for name in already_seen(outlined, read_seen(source))}))
    given = {scan["view"] for subject in subjects for scan in subject["scans"] if "view" in scan}
    if unseen := sorted(view for view in given - set(trained_views) if not views or view in views):
        known, others = ", ".join(trained_views), ", ".join(unseen)
        folder.about["warnings"].append(f"This model was trained on {known} only. Do not rely on its {others} masks.")
