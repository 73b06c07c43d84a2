"""The running config, which a config cannot refer to itself, and users' text inside one."""

import inspect
import re
from collections.abc import Iterable, Iterator
from typing import Any

from monai.bundle import ConfigWorkflow

Config = dict[str, Any]


def running_workflow() -> ConfigWorkflow:
    """The innermost workflow on the call stack."""
    frame = inspect.currentframe()
    while frame is not None:
        evaluating = frame.f_code.co_name in ("_run_expr", "_get_property")
        if evaluating and isinstance(frame.f_locals.get("self"), ConfigWorkflow):
            return frame.f_locals["self"]
        frame = frame.f_back
    raise RuntimeError("This must be called from a bundle's config, as `python -m monai.bundle run` does.")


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
