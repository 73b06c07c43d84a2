"""Bundles that an earlier release saved. Their model stays as it was saved, and gets today's plumbing around it.

Ids that a saved config lacks come from today's config. A change that would break saved configs needs one line here:
among the renewed ids if today's can take the place of the saved one, or in `_RENAMED`.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser
from torch import nn

from custom.errors import InputError
from custom.files import read_json
from custom.runs.config import Config
from custom.shipped import BUNDLES, SHIPPED
from custom.weights.storage import FORMAT_VERSION

# Patterns of text in a saved config, and what stands for each today.
_RENAMED = {
    r"runs\.pretrained_setting": "weights.pretrained_setting",
    r"data\.match_labels\(@cohort, @classes\)": "@outcome.match(@cohort)",
    r"\b((?:split_cohort|Calibrator|movid_results|medidl_results)\(.*)@classes(?=[,)])": r"\1@outcome",
    r"custom\.transforms\.EncodeLabeld": "custom.targets.EncodeTargetd",
}
# Components whose argument `classes` has become a `target`.
_WITH_TARGET = ("custom.targets.EncodeTargetd", "custom.results.ClassifierResults")
# Networks that still predict, but whose training recipe is gone.
_RETIRED = ("custom.networks.MoViD",)

# A MoViD of format 2 trained a segmenter, whose file it keeps, and gave its network the measurements as pixels.
_RENEWED_IN_MOVID = (
    *("steps", "start_from", "starter", "outlines", "measured", "dataset", "evaluator", "results", "frozen"),
    "data_format",
)
_MOVID_OF_FORMAT_2 = {
    "segmenter": "$@bundle_root + '/models/segmenter.pt' if @with_anatomy else None",
    "sign_names": "$metrics.list_signs(@view_names)",
}

# Format 1 spelt out all of this plumbing.
_RENEWED_IN_FORMAT_1 = (
    *("run", "steps", "check", "check_steps", "folder", "handlers", "report", "results", "listed", "cohort", "parts"),
    *("subjects", "scans", "splitting", "dataset", "dataloader", "evaluator", "train", "validate", "segmenter"),
    *("predictor", "weights", "alignments", "calibrator"),
)
# What is the model's inside that plumbing, or was put there by an overlay or by MONAI Label.
_KEPT_IN_FORMAT_1 = (
    *("train#loading", "train#preprocessing", "train#sampler", "train#best#metric", "train#dataset#data"),
    *("train#trainer#max_epochs", "train#trainer#loss_function", "train#inferer", "dataset#preprocessing"),
    *("validate#loading", "validate#key_metric", "validate#dataset#data"),
)


def migrate(saved: Config, folder: Path) -> tuple[Config, Path]:
    """Today's form of the merged config `saved`, whose files are in `folder`; and the folder of today's configs."""
    version, source = saved["_meta_"]["format_version"], BUNDLES / str(saved["_meta_"].get("task")) / "configs"
    old = _renamed(saved)
    old["_meta_"]["format_version"] = FORMAT_VERSION
    if "classes" in old:
        old.setdefault("target", None)
        old.setdefault("outcome", {"_target_": "custom.targets.ClassTarget", "classes": "@classes"})
    if not source.is_dir() and version == 1:
        raise InputError(
            "This bundle of format 1 is none of the four. Set task in its metadata.json to the one that it came from."
        )
    if not source.is_dir():  # a user's own bundle has no newer plumbing
        return old, folder
    names = _files_behind(saved)
    logistic = ["logistic.json"] * ("fit_baseline" in str(saved["steps"]))
    today = ConfigParser.load_config_files([source / name for name in (*names, *logistic)])
    config = today | old | {"imports": list(dict.fromkeys([*today["imports"], *old["imports"]]))}
    config["_desc_"] = today["_desc_"] | {key: text for key, text in old["_desc_"].items() if key not in today}
    if config["_desc_"].pop("long_axes", None):  # an older segmenter's one network outlines all that it knows
        config["long_axes"] = False
    renewed = _RENEWED_IN_FORMAT_1 * (version == 1)
    if version == 2 and source.parent.name == "movid_classification":
        renewed += _RENEWED_IN_MOVID
        config |= _MOVID_OF_FORMAT_2 | {"measuring": config.pop("indexing")}
        config |= {"carried": "@segmenter"} if "train" in config else {}
    for name in renewed:
        _take(name, today, config)
    if version == 1:
        _keep_format_1_model(_renamed(saved), today, config)
    else:  # what the command line or an overlay has set inside those ids still counts
        stored = ConfigParser.load_config_files([folder / name for name in names])
        for name, value in _changes(stored, saved):
            if any(f"{name}#".startswith(f"{one}#") for one in renewed):
                with suppress(KeyError, IndexError, ValueError):
                    ConfigParser(config)[name] = value
    return config, source


def refuse_retired(config: Config) -> None:
    """Before training from a saved `train.json`."""
    if isinstance(network := config.get("network_def"), dict) and network.get("_target_") in _RETIRED:
        raise InputError(
            "This bundle's training recipe was an earlier release's, and is gone. "
            "Train today's bundle from its weights: give this bundle's folder as --pretrained."
        )


def _files_behind(config: Config) -> list[str]:
    if "train" not in config:
        return ["inference.json"]
    return (
        ["train.json"] if re.search("(start|begin)_training", str(config["steps"])) else ["train.json", "evaluate.json"]
    )


def _keep_format_1_model(old: Config, today: Config, config: Config) -> None:
    for name in _KEPT_IN_FORMAT_1:
        if name in ConfigParser(old) and name in ConfigParser(today):
            _take(name, old, config)
    if "train" in old:
        ours = {_class_name(handler) for handler in config["train"]["handlers"]}
        config["train"]["handlers"] += [one for one in old["train"]["handlers"] if _class_name(one) not in ours]
        if "distribute" in old["train"]["trainer"]["network"]:
            config["train"]["trainer"]["network"] = "$engines.distribute(@network)"
        config["network"] = old["train"].get("network", old["network"])
    if old["_meta_"]["task"] == "movid_classification":  # it measures inside the network
        config["report"]["sections"].insert(-1, "format1.area_curves")
        config |= {"clips": "@preprocessing", "measuring": None, "segmenter": None}
    if "ensemble" not in today and config.get("ensemble") is None:
        config.pop("ensemble", None)
        config["_desc_"].pop("ensemble", None)


def _take(name: str, source: Config, target: Config) -> None:
    """Copy the id `name` from `source` to `target`, or remove it from `target` if `source` has none."""
    first, _, rest = name.partition("#")
    if rest:
        if isinstance(source.get(first), dict) and isinstance(target.get(first), dict):
            target[first] = dict(target[first])
            _take(rest, source[first], target[first])
    elif first in source:
        target[first] = source[first]
    else:
        target.pop(first, None)


def _changes(before: Any, after: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key, value in after.items():
            yield from _changes(before.get(key, ...), value, f"{name}#{key}".lstrip("#"))
    elif str(before).replace("::", "#") != str(after).replace("::", "#"):
        yield name, after


def _renamed(content: Any) -> Any:
    if isinstance(content, list):
        return [_renamed(value) for value in content]
    if isinstance(content, dict):
        content = {key: _renamed(value) for key, value in content.items()}
        if content.get("_target_") in _WITH_TARGET and content.pop("classes", None):
            content["target"] = "@outcome"
        if content.get("_target_") == "custom.reports.Report" and "kind" in content:
            content = _report_of(content.pop("kind")) | content
    if isinstance(content, str):
        for pattern, text in _RENAMED.items():
            content = re.sub(pattern, text, content)
    return content


def _report_of(kind: str) -> Config:
    """Format 2 named the kind of its report. A user's classifier gets MedIDL's sections, which skip what it lacks."""
    report = read_json(BUNDLES / SHIPPED.get(kind, SHIPPED["medidl"]) / "configs" / "inference.json")["report"]
    return report if kind in SHIPPED else report | {"title": "Classification"}


def _class_name(handler: Any) -> str:
    return str(handler.get("_target_") if isinstance(handler, dict) else handler).rpartition(".")[2]


# Configs of format 1 call these two before `run_steps`, or without it.


def choose_segmenter(networks: Mapping[str, Callable[[], nn.Module]], architecture: str) -> nn.Module:
    return networks[architecture]()


def accept_label_request() -> None:
    """`run_steps` does this itself."""
