"""Which weights predict: the bundle's own, those of `pretrained`, or an ensemble's."""

import copy
from collections.abc import Sequence
from pathlib import Path

from monai.bundle import ConfigParser
from torch import nn

from custom.errors import InputError
from custom.files import read_json
from custom.runs.config import literal, needed_by
from custom.weights.pretrained import load_whole
from custom.weights.storage import WEIGHTS, weights_file


def sources_of(names: str | Path | Sequence[str]) -> list[Path]:
    """Finished runs' folders, or weights files. A cross-validation's folder stands for its folds."""
    sources = []
    for name in names if isinstance(names, list | tuple) else [names]:
        path = Path(str(name)).expanduser()
        if not path.is_dir():
            sources.append(weights_file(path))
        else:
            sources += [path] if (path / WEIGHTS).is_file() else sorted(path.glob("fold*/")) or [path]
    if untrained := [run for run in sources if run.is_dir() and not (run / WEIGHTS).is_file()]:
        raise InputError(f"There are no weights at {untrained[0] / WEIGHTS}. Train first, and give that run's folder.")
    return sources


def load_member(source: Path, network: nn.Module, bundle: Path) -> nn.Module:
    """A member of an ensemble, which must read what the `network` of `bundle` reads."""
    if source.is_dir():
        # Folds may differ in what they inferred, such as a covariate's levels, so each builds its own network.
        theirs, ours = (read_json(root / "configs" / "inference.json") for root in (source, bundle))
        for name in sorted(needed_by(["classes", "target", "preprocessing"], ours) & ours.keys() & theirs.keys()):
            if theirs[name] != ours[name]:
                raise InputError(f"{source} differs from {bundle} in {name}. Use the configs of a run in ensemble.")
        member = ConfigParser(theirs | {"bundle_root": literal(str(source))}).get_parsed_content("network_def")
    else:
        member = copy.deepcopy(network)
    load_whole(member, source)
    return member
