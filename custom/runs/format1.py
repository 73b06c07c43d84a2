"""Bundles and runs of format 1, whose configs spelt out the plumbing. Their model goes into today's config."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser
from torch import nn

from custom.errors import InputError
from custom.files import Ledger
from custom.runs.config import Config
from custom.shipped import BUNDLES
from custom.weights.storage import FORMAT_VERSION

# Every other top-level id is a setting or a part of the model, and stays as it was saved.
_PLUMBING = {
    *("_desc_", "imports", "run", "steps", "check", "check_steps", "folder", "handlers", "report", "results"),
    *("listed", "cohort", "parts", "subjects", "scans", "splitting", "dataset", "dataloader", "evaluator"),
    *("train", "validate", "segmenter", "predictor", "weights", "alignments", "calibrator"),
}
# What is the model's inside that plumbing, or was put there by an overlay or by MONAI Label.
_KEPT = (
    *("train#loading", "train#preprocessing", "train#sampler", "train#best#metric", "train#dataset#data"),
    *("train#trainer#max_epochs", "train#trainer#loss_function", "train#inferer", "dataset#preprocessing"),
    *("validate#loading", "validate#key_metric", "validate#dataset#data"),
)
_MOVED = {
    "runs.pretrained_setting": "weights.pretrained_setting",
    "engines.use_anatomy": "format1.use_anatomy",
    "custom.networks.MoViDTraining": "custom.fitting.format1.OutlineTraining",
    "custom.losses.MoViDLoss": "custom.fitting.format1.OutlineLoss",
    "custom.transforms.RandOutlined": "custom.fitting.format1.RandOutlined",
}
# Its MoViD learns to outline in the main training, and measures inside the network.
_MOVID_TRAINING = {
    "training_preprocessing#_target_": "custom.fitting.format1.LoadOutlinedViewsd",
    "train#dataset#preprocessing": "@training_preprocessing",
    "train#trainer#prepare_batch#keys": ["target", "mask", "has_mask", "sizes", "has_sizes"],
    "outlines#data": [],
    "starter": None,
    "segmenter": None,
}
_MOVID_STEPS = {
    "align_views": "$@align_views and format1.align_views(@network_def, @train#dataset)",
    "fit_anatomy": "$format1.fit_anatomy(@network_def, @train#dataset, @classes['names'])",
}


def migrate(saved: Config) -> tuple[Config, Path]:
    """Today's config for the same command around the `saved` model, and the folder of today's configs."""
    source = BUNDLES / str(saved["_meta_"].get("task")) / "configs"
    if not source.is_dir():
        raise InputError(
            "This bundle of format 1 is none of the four. Set task in its metadata.json to the one that it came from."
        )
    names = ["train.json" if "train" in saved else "inference.json"]
    if "train" in saved and not any("start_training" in step for step in saved["steps"]):
        names.append("evaluate.json")
    elif any("fit_baseline" in step for step in saved["steps"]):
        names.append("logistic.json")
    old, new = ConfigParser(_renamed(saved)), ConfigParser.load_config_files([source / name for name in names])
    today = ConfigParser(new | {key: value for key, value in old.get().items() if key not in _PLUMBING})
    for key in _KEPT:
        if key in old and key in today:
            today[key] = old[key]
    if "train" in saved:
        ours = {_class_name(handler) for handler in today["train#handlers"]}
        today["train#handlers"] += [one for one in old["train#handlers"] if _class_name(one) not in ours]
        if "distribute" in old["train#trainer#network"]:
            today["train#trainer#network"] = "$engines.distribute(@network)"
        today["network"] = old.get("train#network", old["network"])
    if source.parent.name == "movid_classification":
        today.update({"clips": "@preprocessing", "indexing": None})
        if "train" in saved:
            steps = {f"steps#{name}": step for name, step in _MOVID_STEPS.items() if name in new["steps"]}
            today.update(_MOVID_TRAINING | steps)
            new["imports"].append("$import custom.fitting.format1 as format1")
    config = today.get()
    config["imports"] = list(dict.fromkeys([*new["imports"], *saved["imports"]]))
    if "ensemble" not in new and config.get("ensemble") is None:
        config.pop("ensemble", None)
    config["_desc_"] |= {key: text for key, text in saved["_desc_"].items() if key in config.keys() - new.keys()}
    config["_meta_"]["format_version"] = FORMAT_VERSION
    return config, source


def _renamed(content: Any) -> Any:
    if isinstance(content, dict):
        return {key: _renamed(value) for key, value in content.items()}
    if isinstance(content, list):
        return [_renamed(value) for value in content]
    return re.sub("|".join(_MOVED), lambda name: _MOVED[name[0]], content) if isinstance(content, str) else content


def _class_name(handler: Any) -> str:
    return str(handler.get("_target_") if isinstance(handler, dict) else handler).rpartition(".")[2]


def comparable(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The ids in a format-1 `run.json` that still mean what they did: plain values outside the plumbing."""
    shared = [key for key in old.keys() & new.keys() if key.split("#")[0] not in {*_PLUMBING, "network"}]
    shared = [key for key in shared if key not in _MOVID_TRAINING and str(old[key]) not in _MOVED]
    plain = {key for key in shared if not any(str(side[key]).startswith("$") for side in (old, new))}
    return sorted(plain | {"network_def#encoder"}.intersection(shared))  # MedIDL's default is now another network


def adopt_files(ledger: Ledger, record: Path, names: tuple[str, ...]) -> None:
    """A run of format 1 kept no ledger. Its files are those of these `names`, and those written after its `record`."""
    began = record.stat().st_mtime
    later = [file for file in ledger.folder.rglob("[!.]*") if file.is_file() and file.stat().st_mtime >= began]
    for file in [*later, *(ledger.folder / name for name in names)]:
        if file.is_file():
            ledger.add(file, file)


# Saved configs call these two before `run_steps`, or without it.


def choose_segmenter(networks: Mapping[str, Callable[[], nn.Module]], architecture: str) -> nn.Module:
    return networks[architecture]()


def accept_label_request() -> None:
    """`run_steps` does this itself."""
