"""Which values a setting takes. A bundle states the rules of its own settings in `metadata.json`, under `settings`."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from custom.errors import InputError
from custom.shipped import BUNDLES


@dataclass(frozen=True)
class Rule:
    """A `text` or `path` reaches the config as it was typed. With `count`, the value is a list of so many."""

    kind: str = "number"  # or whole, switch, text, path
    least: float = 0
    most: float = math.inf
    above: float | None = None
    multiple_of: int | None = None
    one_of: Sequence[Any] = ()
    count: int | None = None

    @property
    def is_text(self) -> bool:
        return self.kind in ("text", "path")

    def allows(self, value: Any) -> bool:
        if self.count:
            return isinstance(value, list | tuple) and len(value) == self.count and all(map(self._allows_one, value))
        return self._allows_one(value)

    def __str__(self) -> str:
        if self.one_of:
            *others, last = map(str, self.one_of)
            return f"{', '.join(others)} or {last}" if others else last
        if self.kind == "switch":
            return "true or false"
        noun = f"multiple of {self.multiple_of}" if self.multiple_of else "whole number" if self.kind == "whole" else ""
        bounds = f", {self.least} or more" if self.most == math.inf else f" from {self.least} to {self.most}"
        one = f"a {noun or 'number'}{bounds if self.above is None else f' above {self.above}'}"
        return f"a list of {self.count} values, each {one}" if self.count else one

    def _allows_one(self, value: Any) -> bool:
        if self.one_of or self.is_text:
            return not self.one_of or value in self.one_of
        if self.kind == "switch":
            return type(value) is bool
        return (
            type(value) in ((int,) if self.kind == "whole" else (int, float))
            and self.least <= value <= self.most
            and (self.above is None or value > self.above)
            and not (self.multiple_of and value % self.multiple_of)
        )


# The settings that every bundle shares.
_SHARED = {
    **dict.fromkeys(("epochs", "batch_size", "repeats", "val_interval", "accumulation_steps"), Rule("whole", least=1)),
    **dict.fromkeys(("seed", "num_workers", "warmup_epochs", "fold"), Rule("whole")),
    **dict.fromkeys(("validation_fraction", "inner_validation"), Rule(most=0.9)),
    **dict.fromkeys(("group", "include", "target"), Rule("text")),
    "pretrained": Rule("path"),
    "learning_rate": Rule(above=0),
    "folds": Rule("whole", least=2),
    "size": Rule(one_of=("tiny", "small", "base")),
    "precision": Rule(one_of=("auto", "float32", "bfloat16")),
    "keep": Rule(one_of=("last", "best")),
}
_BY_ENDING = {"dir": "path", "root": "path", "table": "path", "class": "text", "uri": "text"}
_BY_DEFAULT = {bool: "switch", int: "number", float: "number"}


def rules_of(metadata: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Rule]:
    """The rule of each setting in `defaults`. Where none is stated, its name's ending or its default gives one."""
    stated = metadata.get("settings")
    if stated is None and (today := BUNDLES / str(metadata.get("task")) / "configs" / "metadata.json").is_file():
        stated = json.loads(today.read_bytes()).get("settings")  # an earlier release's bundle states none
    try:
        rules = _SHARED | {name: Rule(**fields) for name, fields in (stated or {}).items()}
    except TypeError as error:
        raise InputError(f"The settings' rules in metadata.json are wrong ({error}). Correct them.") from None
    for name in defaults.keys() - rules.keys():
        if kind := _BY_DEFAULT.get(type(defaults[name])) or _BY_ENDING.get(name.rpartition("_")[2]):
            rules[name] = Rule(kind)
    return {name: rules[name] for name in defaults if name in rules}
