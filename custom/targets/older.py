"""Classifiers' configs of formats 1 and 2, which handed their `classes` to everything that now takes a `Target`."""

import re
from typing import Any

_CALLS = r"\b((?:split_cohort|Calibrator|movid_results|medidl_results)\(.*)@classes(?=[,)])"
_COMPONENTS = {
    "custom.transforms.EncodeLabeld": "custom.targets.EncodeTargetd",
    "custom.results.ClassifierResults": "custom.results.ClassifierResults",
}


def with_outcome(config: dict[str, Any]) -> dict[str, Any]:
    """The config with a `Target` as its `outcome`. One of today's comes back as it is."""
    if "classes" not in config:
        return config
    return {"outcome": {"_target_": "custom.targets.ClassTarget", "classes": "@classes"}} | _rewritten(config)


def _rewritten(content: Any) -> Any:
    if isinstance(content, str):
        content = content.replace("data.match_labels(@cohort, @classes)", "@outcome.match(@cohort)")
        return re.sub(_CALLS, r"\1@outcome", content)
    if isinstance(content, list):
        return [_rewritten(value) for value in content]
    if not isinstance(content, dict):
        return content
    if content.get("_target_") in _COMPONENTS and "classes" in content:
        others = {key: value for key, value in content.items() if key != "classes"}
        return others | {"_target_": _COMPONENTS[content["_target_"]], "target": "@outcome"}
    return {key: _rewritten(value) for key, value in content.items()}
