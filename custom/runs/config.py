"""Helpers for a config's content: its references, its plain values, and the quoting of users' text."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

Config = dict[str, Any]
# `$@encoders[KEY]()` builds one of several components, each with `"_mode_": "callable"`.
CHOICE = re.compile(r"\$@(\w+)\[(.+)\]\(\)")
# The ids that belong to one run on one machine, with the values that an export resets them to.
LOCAL: Config = {
    "bundle_root": ".",
    "dataset_dir": None,
    "output_dir": "$@bundle_root + '/output'",
    "device": "$'cuda' if torch.cuda.is_available() else 'cpu'",
    "cache_dir": "$str(data.home() / 'samples')",
    "num_workers": "$engines.default_workers(@device)",
    "compile": False,
    "label_table": None,
    "series_table": None,
    "include": None,
    "voxel_size": None,
    "pretrained": None,
    "tracking_uri": None,
    "fold": None,
    "group": None,
    "initialize": [],
    "finalize": [],
}


def literal(value: Any) -> Any:
    """Config content that MONAI resolves to exactly `value`, whatever its text holds."""
    if isinstance(value, list | tuple):
        return [literal(item) for item in value]
    if isinstance(value, dict) and all(re.fullmatch(r"[A-Za-z]\w*", str(key)) for key in value):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, dict) or (isinstance(value, str) and re.search(r"^[$%]|[#@]", value)):
        return "$" + ascii(value).replace("#", r"\x23").replace("@", r"\x40")
    return value


def references(content: Any) -> set[str]:
    """The top-level ids that a piece of config refers to."""
    texts = [value for _, value in leaves(content) if isinstance(value, str) and value.startswith(("$", "@"))]
    return {name for text in texts for name in re.findall(r"@(\w+)", text)}


def needed_by(ids: Iterable[str], config: Config) -> set[str]:
    """`ids`, and the top-level ids that they depend on."""
    found, waiting = set(), set(ids)
    while waiting:
        found.add(name := waiting.pop())
        waiting |= references(config.get(name)) - found
    return found


def leaves(content: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each plain value of a config, with its id."""
    if isinstance(content, dict | list):
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            yield from leaves(value, f"{path}#{key}" if path else str(key))
    else:
        yield path, content
