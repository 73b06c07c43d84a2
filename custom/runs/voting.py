"""Several trained classifiers, predicting together."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser
from torch import Tensor, nn

from custom.data.identity import already_seen, read_seen
from custom.data.subject import Subject
from custom.errors import InputError
from custom.runs.config import literal, needed_by, running_workflow
from custom.runs.export import WEIGHTS, load_weights
from custom.runs.folder import RunFolder


def join_ensemble(
    predictor: nn.Module, ensemble: str | Sequence[str] | None, folder: RunFolder, subjects: Sequence[Subject]
) -> None:
    """Make `predictor` give the mean probabilities and threshold of `ensemble`. Its other outputs stay its own.

    Args:
        predictor: what the evaluator runs.
        ensemble: a cross-validation's folder, which stands for its folds, or a list of runs' folders.
        folder: the begun run, which is told of `subjects` that any member was trained on.
    """
    if not ensemble:
        return
    runs, own = _runs(ensemble), running_workflow().parser
    members = [_member(run, Path(own.get_parsed_content("bundle_root"))) for run in runs]
    members = [member.to(own.get_parsed_content("device")).eval() for member in members]

    def vote(module: nn.Module, inputs: tuple[Tensor], outputs: dict[str, Tensor]) -> None:
        votes = [member.outputs(*inputs) for member in members]
        outputs["logits"] = torch.stack([vote["logits"].float().log_softmax(1) for vote in votes]).logsumexp(0)
        for key in ("operating_point", "unfamiliarity", "calibration"):
            if all(key in vote for vote in votes):
                outputs[key] = torch.stack([vote[key] for vote in votes]).mean(0)

    predictor.register_forward_hook(vote)
    seen = sorted({name for run in runs for name in already_seen(subjects, read_seen(run))})
    if set(seen) != set(folder.about["seen_in_training"]):
        folder.about["warnings"][:] = [text for text in folder.about["warnings"] if "trained or pretrained" not in text]
        folder.flag_seen(seen)
    folder.about["ensemble"] = len(runs)


def _runs(ensemble: str | Sequence[str]) -> list[Path]:
    runs = []
    for name in ensemble if isinstance(ensemble, list | tuple) else [ensemble]:
        path = Path(str(name)).expanduser()
        runs += [path] if (path / WEIGHTS).is_file() else sorted(path.glob("fold*/")) or [path]
    if untrained := [run for run in runs if not (run / WEIGHTS).is_file()]:
        raise InputError(f"ensemble needs {untrained[0] / WEIGHTS}. Name finished runs or a finished cross-validation.")
    return runs


def _member(run: Path, bundle_root: Path) -> Any:
    """Folds may differ in what they inferred, such as a covariate's levels, so each builds its own network."""
    theirs, ours = (ConfigParser.load_config_file(root / "configs" / "inference.json") for root in (run, bundle_root))
    for name in sorted(needed_by(["classes", "preprocessing"], ours)):
        if theirs.get(name) != ours.get(name):
            raise InputError(f"{run} differs from {bundle_root} in {name}. Name runs of one recipe in ensemble.")
    network = ConfigParser(theirs | {"bundle_root": literal(str(run))}).get_parsed_content("network_def")
    load_weights(network, run)
    return network
