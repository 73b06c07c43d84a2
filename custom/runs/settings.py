"""What the command line gives a config: put right, then checked."""

import inspect
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from pydoc import locate
from typing import Any

import torch
from fire.parser import DefaultParseValue
from monai.bundle import ConfigComponent, ConfigParser

from custom.errors import InputError, unknown_setting
from custom.runs.config import CHOICE, Config, leaves, literal, needed_by, references

Rule = tuple[Callable[[Any], bool], str]  # a test, and what passes it in words

_ENTRY_POINTS = {"_meta_", "imports", "initialize", "finalize"}
# Scripts pass these to every command alike.
_ALWAYS_WELCOME = {"bundle_root", "dataset_dir", "output_dir", "tracking_uri", "device", "num_workers", "cache_dir"}
_ALWAYS_WELCOME |= {"seed"}
_WORDS = {"true": True, "false": False, "null": None}
_TEXT_SETTINGS = ("_dir", "_root", "_class", "_uri", "_table", "pretrained", "segmenter", "group")


def _whole(least: int) -> Rule:
    return lambda value: type(value) is int and value >= least, f"a whole number, {least} or more"


def _usable(device: Any) -> bool:
    try:
        torch.zeros(1, device=device)
    except (AssertionError, ImportError, RuntimeError, TypeError):
        return False
    return True


def _between(low: float, high: float = math.inf) -> Rule:
    meaning = f"a number, {low} or more" if high == math.inf else f"a number from {low} to {high}"
    return lambda value: type(value) in (int, float) and low <= value <= high, meaning


def _tiles(size: Any) -> bool:
    return isinstance(size, list | tuple) and len(size) == 2 and all(type(n) is int and n > 0 == n % 16 for n in size)


_SWITCH: Rule = (lambda value: type(value) is bool, "true or false")
_POSITIVE: Rule = (lambda value: type(value) in (int, float) and value > 0, "a number above 0")
_RULES: dict[str, Rule] = {
    **dict.fromkeys(("epochs", "batch_size", "repeats", "val_interval", "accumulation_steps", "poses"), _whole(1)),
    **dict.fromkeys(("seed", "num_workers", "warmup_epochs"), _whole(0)),
    **dict.fromkeys(("learning_rate", "temperature", "spacing"), _POSITIVE),
    **dict.fromkeys(("validation_fraction", "inner_validation", "label_smoothing"), _between(0, 0.9)),
    "folds": _whole(2),
    "fold": (lambda value: value is None or type(value) is int, "a fold's number"),
    "disease_weight": _between(0),
    "margin": _between(0, 0.5),
    "rotation": _between(0, 180),
    "frames": (lambda value: type(value) is int and value > 0 == value % 2, "an even number, 2 or more"),
    "image_size": (_tiles, "two multiples of 16, such as [64,64]"),
    "size": (lambda value: value in ("tiny", "small", "base"), "tiny, small or base"),
    "precision": (lambda value: value in ("auto", "float32", "bfloat16"), "auto, float32 or bfloat16"),
    "keep": (lambda value: value in ("last", "best"), "last or best"),
    "device": (_usable, "a device that this machine has, such as cpu"),
}


def read_as_meant(config: Config, declared: Config, bundle: Path) -> None:
    """Put right what the command line made of the settings, and of the words that it put inside the wiring."""
    settings = config.get("_desc_", {}).keys() & config.keys()
    for name in settings:
        config[name] = _as_meant(name, config[name])
    shipped, parser = dict(leaves(declared)), ConfigParser(config)
    for path, value in list(leaves({key: config[key] for key in config.keys() - settings - {"_meta_", "_desc_"}})):
        if isinstance(value, str) and value in _WORDS and shipped.get(path) != value:
            parser[path] = _WORDS[value]
    if config.get("bundle_root") == ".":
        config["bundle_root"] = literal(str(bundle))


def check_settings(config: Config, declared: Config) -> None:
    """Refuse unknown settings and impossible values. `declared` is the bundle's own file, before any override."""
    described = config.get("_desc_", {})
    # An override looks like any other id, but the bundle doesn't declare it and nothing refers to it.
    known = declared.keys() | described.keys() | references(config) | _ENTRY_POINTS
    problems = [unknown_setting(name, list(described)) for name in config if name not in known]
    problems += _unknown_arguments(config, declared)
    # A setting without a rule of its own must be of its default's kind.
    kinds = {bool: _SWITCH, int: _between(0), float: _between(0)}
    rules = {name: kinds[type(declared[name])] for name in described if type(declared.get(name)) in kinds} | _RULES
    for _, value in leaves(config):
        if (choice := CHOICE.fullmatch(str(value))) and choice[2][1:] in described:
            rules[choice[2][1:]] = list(config[choice[1]]).__contains__, " or ".join(config[choice[1]])
    problems += [
        f"{name} is {config[name]!r}, but must be {meaning}."
        for name, (allowed, meaning) in rules.items()
        if name in config
        and config[name] != declared.get(name)
        and not str(config[name]).startswith(("$", "@"))
        and not allowed(config[name])
    ]
    if problems:
        raise InputError.listing(problems)


def refuse_ignored(config: Config, steps: str, shipped: Sequence[Config]) -> None:
    """Refuse a setting that was given a value from none of the `shipped` files, and that no step would read."""
    idle = config.get("_desc_", {}).keys() & config.keys() - needed_by([steps], config) - _ALWAYS_WELCOME
    if given := sorted(name for name in idle if not any(_same(file.get(name, ...), config[name]) for file in shipped)):
        raise InputError.listing([f"This command makes no use of the setting {name}. Leave it out." for name in given])


def _same(declared: Any, value: Any) -> bool:
    return str(value).startswith(("$", "@")) or declared == (list(value) if isinstance(value, tuple) else value)


def _unknown_arguments(content: Any, declared: Any, path: str = "") -> Iterator[str]:
    """Of the components that an override or an overlay has changed."""
    if content == declared or not isinstance(content, dict | list):
        return
    if isinstance(content, dict) and isinstance(content.get("_target_"), str):
        name = ConfigComponent(content).resolve_module_name()
        if not callable(target := locate(str(name))):
            yield f"{path} names {content['_target_']}, which does not exist. Correct its _target_."
            return
        parameters = inspect.signature(target).parameters
        if not any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
            wrong = content.keys() - parameters.keys() - ConfigComponent.non_arg_keys
            yield from (unknown_setting(f"{path}#{key}", [f"{path}#{one}" for one in parameters]) for key in wrong)
    before = declared if isinstance(declared, dict) else dict(enumerate(declared if isinstance(declared, list) else []))
    for key, value in content.items() if isinstance(content, dict) else enumerate(content):
        yield from _unknown_arguments(value, before.get(key), f"{path}#{key}".lstrip("#"))


def _as_meant(name: str, value: Any) -> Any:
    """Undo the command line's guesses: it leaves `false` as text, and reads the folder `2024_01` as a number."""
    if not name.endswith(_TEXT_SETTINGS):
        return _WORDS.get(value.lower(), value) if isinstance(value, str) else value
    if value in (None, "null"):
        return None
    if isinstance(value, str) and "://" not in value:
        value = value.replace("::", "#")  # MONAI has taken every # for a separator of ids
    words = [part for word in sys.argv for part in (word.split("=", 1) if word.startswith("--") else [word])]
    typed = [
        word for flag, word in pairwise(words) if flag == f"--{name}" and str(DefaultParseValue(word)) == str(value)
    ]
    text = typed[-1] if typed and typed[-1][:1] not in "'\"" else str(value)
    if text.startswith(("$", "@")):
        return text
    return literal(str(Path(text).expanduser()) if text.startswith("~") and name.endswith("_dir") else text)
