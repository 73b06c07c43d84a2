"""Corrects the types that a command line has guessed for settings, and refuses unknown and impossible ones."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from pydoc import locate
from typing import Any

import torch
from fire.parser import DefaultParseValue
from monai.bundle import ComponentLocator, ConfigComponent, ConfigParser

from custom.errors import InputError, unknown_setting
from custom.rules import Rule, rules_of
from custom.runs.config import CHOICE, Config, leaves, literal, needed_by, references

_ENTRY_POINTS = {"_meta_", "imports", "initialize", "finalize"}
# Scripts pass these to every command alike.
_PLACES = {"bundle_root", "dataset_dir", "output_dir", "cache_dir"}
_ALWAYS_WELCOME = {*_PLACES, "tracking_uri", "device", "num_workers", "seed"}
_LOCATOR = ComponentLocator()  # each new one searches all of MONAI
_WORDS = {"true": True, "false": False, "null": None}


def read_settings(config: Config, declared: Config, bundle: Path) -> None:
    """Put right what the command line made of the values in `config`, then refuse unknown and impossible ones.

    `declared` is the bundle's own file, before any override.
    """
    settings = [name for name in config.get("_desc_", {}) if name in config]
    rules = rules_of(config["_meta_"], {name: declared.get(name) for name in settings})
    for name in settings:
        config[name] = _as_meant(name, config[name], rules.get(name))
    shipped, parser = dict(leaves(declared)), ConfigParser(config)
    for path, value in list(leaves({key: config[key] for key in config.keys() - {*settings, "_meta_", "_desc_"}})):
        if isinstance(value, str) and value in _WORDS and shipped.get(path) != value:
            parser[path] = _WORDS[value]
        elif (choice := CHOICE.fullmatch(str(value))) and choice[2][1:] in settings:
            rules[choice[2][1:]] = Rule(one_of=list(config[choice[1]]))
    if config.get("bundle_root") == ".":
        config["bundle_root"] = literal(str(bundle))

    # An override looks like any other id, but the bundle doesn't declare it and nothing refers to it.
    known = declared.keys() | config.get("_desc_", {}).keys() | references(config) | _ENTRY_POINTS
    problems = [unknown_setting(name, settings) for name in config if name not in known]
    problems += _unknown_arguments(config, declared)
    given = {name: config[name] for name in settings if not _same(declared.get(name), config[name])}
    problems += [
        f"{name} is {value!r}, but must be {rules[name]}."
        for name, value in given.items()
        if name in rules and not rules[name].allows(value)
    ]
    if "device" in given and not _usable(given["device"]):
        problems.append(f"device is {given['device']!r}, but must be a device that this machine has, such as cpu.")
    if problems:
        raise InputError(*problems)


def refuse_ignored(config: Config, steps: str, shipped: Sequence[Config]) -> None:
    """Refuse a setting that the user has changed but no step would read. `shipped` are the bundle's own files."""
    idle = config.get("_desc_", {}).keys() & config.keys() - needed_by([steps], config) - _ALWAYS_WELCOME
    if given := sorted(name for name in idle if not any(_same(file.get(name, ...), config[name]) for file in shipped)):
        raise InputError(*(f"This command makes no use of the setting {name}. Leave it out." for name in given))


def _usable(device: Any) -> bool:
    try:
        torch.zeros(1, device=device)
    except (AssertionError, ImportError, RuntimeError, TypeError):
        return False
    return True


def _same(declared: Any, value: Any) -> bool:
    return str(value).startswith(("$", "@")) or declared == (list(value) if isinstance(value, tuple) else value)


def _unknown_arguments(content: Any, declared: Any, path: str = "") -> Iterator[str]:
    """The arguments that a component does not take, where an override or an overlay has changed that component."""
    if content == declared or not isinstance(content, dict | list):
        return
    if isinstance(content, dict) and isinstance(content.get("_target_"), str):
        name = ConfigComponent(content, locator=_LOCATOR).resolve_module_name()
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


def _as_meant(name: str, value: Any, rule: Rule | None) -> Any:
    """Undo the command line's guesses: it leaves `false` as text, and reads the folder `2024_01` as a number."""
    if not (rule and rule.is_text):
        return _WORDS.get(value.lower(), value) if isinstance(value, str) else value
    if value in (None, "null"):
        return None
    if isinstance(value, str) and "://" not in value:
        value = value.replace("::", "#")  # MONAI has taken every # for a separator of ids
    text = _typed(name, value) if "monai" in sys.argv[0] else str(value)
    if text.startswith(("$", "@")):
        return text
    return literal(str(Path(text).expanduser()) if text.startswith("~") and rule.kind == "path" else text)


def _typed(name: str, value: Any) -> str:
    """The word on MONAI's command line that it read as `value`."""
    words = [part for word in sys.argv for part in (word.split("=", 1) if word.startswith("--") else [word])]
    given = [word for flag, word in pairwise(words) if flag == f"--{name}" and not word.startswith(("'", '"'))]
    return next((word for word in reversed(given) if str(DefaultParseValue(word)) == str(value)), str(value))
