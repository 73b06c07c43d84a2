"""A trained network and its merged config, written as a bundle."""

import copy
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser
from torch import Tensor

from custom import __version__
from custom.data.identity import SEEN, read_seen
from custom.errors import InputError
from custom.files import copy_file, read_json, write_json, write_text
from custom.runs.config import CHOICE, LOCAL, Config, literal, needed_by, references
from custom.weights.storage import FORMAT_VERSION, WEIGHTS, save_tensors

# inference.json keeps its own version of these.
_NOT_SHARED = {"_desc_", "imports", "run", "steps", "subjects", "dataset", "dataloader"}
# What MONAI and its Label server look for, beside the steps.
_ENTRY_POINTS = ("_desc_", "imports", "run", "steps", "output_dir", "preprocessing", "inferer", "postprocessing")


def export_bundle(
    folder: Path,
    source: Path,
    config: Config,
    state: Mapping[str, Tensor],
    frozen: Mapping[str, Any],
    data_format: Mapping[str, Any],
    carry: Mapping[str, str | None],
) -> None:
    """Write a bundle into `folder`, from the configs in `source` and the merged `config`.

    Args:
        frozen: the ids that were inferred from the cohort, with their values.
        data_format: what this training changes in the metadata's `network_data_format`.
        carry: ids that name a file or a bundle which inference needs, with their values. These are copied into
            the bundle. The saved `train.json` names a copy only if its id is a setting.
    """
    train: Config = {key: LOCAL.get(key, value) for key, value in config.items() if key != "_meta_"}
    train |= {key: literal(value) for key, value in frozen.items()}
    files = {key: named and _carried(folder, key, Path(named)) for key, named in carry.items()}
    train |= {key: file for key, file in files.items() if file and key in train["_desc_"]}
    chosen = _with_choices_made(train, train)
    unchosen = references(train) - references(chosen) - train["_desc_"].keys()
    train = {key: value for key, value in chosen.items() if key not in unchosen}

    metadata = copy.deepcopy(config["_meta_"]) | {"format_version": FORMAT_VERSION, "library_version": __version__}
    for side, tensors in data_format.items():
        for name, fields in tensors.items():
            metadata["network_data_format"][side][name].update(_inert(fields))

    exported = {"train.json": train, "inference.json": _inference(read_json(source / "inference.json"), train | files)}
    for file in source.iterdir():
        if file.suffix in (".json", ".conf", ".yaml") and file.name not in (*exported, "metadata.json"):
            copy_file(file, folder / "configs" / file.name)
    if (source.parent / "LICENSE").is_file():
        copy_file(source.parent / "LICENSE", folder / "LICENSE")
    for name, content in exported.items():
        write_text(folder / "configs" / name, json.dumps(content, indent=2) + "\n")
    write_json(folder / "configs" / "metadata.json", metadata)
    save_tensors(folder / WEIGHTS, {key: value.cpu().contiguous() for key, value in state.items()})


def require_configs(source: Path) -> None:
    """Fail now, not after training, if an export would lack something."""
    if missing := [name for name in ("inference.json", "metadata.json") if not (source / name).is_file()]:
        raise InputError(f"{source} has no {missing[0]}. Name the bundle's train.json first, then your overlay.")


def _carried(folder: Path, key: str, file: Path) -> str:
    if file.is_dir():
        name = f"models/{key}"
        copy_model(file, folder / name)
    else:
        name = "models/" + key + re.sub(r"[^\w.]", "", "".join(file.suffixes[-2:]))
        copy_file(file, folder / name)
    return f"$@bundle_root + '/{name}'"


def copy_model(bundle: Path, target: Path) -> None:
    """Copy what a bundle needs to predict, without the digests of its patients' IDs."""
    for file in (file for pattern in ("configs/*.*", "models/*.*", "LICENSE") for file in bundle.glob(pattern)):
        copy_file(file, target / file.relative_to(bundle))
    write_json(target / SEEN, read_seen(bundle) | {"names": []})


def _inference(shipped: Config, train: Config) -> Config:
    """`shipped` with the ids that it shares with `train`, and without those that nothing then needs."""
    offered = {key: value for key, value in train.items() if key not in _NOT_SHARED}
    shared = needed_by(shipped.keys() & offered.keys(), offered)
    merged = {key: value for key, value in offered.items() if key in shared - shipped.keys()}
    merged = {key: offered.get(key, value) for key, value in shipped.items()} | merged
    needed = needed_by(_ENTRY_POINTS, merged) | shipped["_desc_"].keys()
    words = set(re.findall(r"(?<![\w.@])(\w+)\.", str([merged.get(key) for key in needed - {"_desc_", "imports"}])))
    theirs = [line for line in train["imports"] if "custom." not in line or line.split()[-1] in words]
    merged["imports"] = list(dict.fromkeys(shipped["imports"] + theirs))
    merged["_desc_"] = shipped["_desc_"] | {
        key: text for key, text in train["_desc_"].items() if key in needed - shipped["_desc_"].keys()
    }
    return {key: value for key, value in merged.items() if key in needed}


def _with_choices_made(content: Any, config: Config) -> Any:
    """Each choice among several components is replaced by the one that was trained."""
    if isinstance(content, dict):
        return {key: _with_choices_made(value, config) for key, value in content.items()}
    if isinstance(content, list):
        return [_with_choices_made(value, config) for value in content]
    if not (choice := CHOICE.fullmatch(str(content))):
        return content
    component = config[choice[1]][ConfigParser(config | {"key": f"${choice[2]}"}).get_parsed_content("key")]
    return {key: value for key, value in component.items() if key != "_mode_"}


def _inert(content: Any) -> Any:
    """MONAI evaluates metadata too, so a space goes before a class name that starts with `$`, `@` or `%`."""
    if isinstance(content, dict):
        return {key: _inert(value) for key, value in content.items()}
    return f" {content}" if isinstance(content, str) and content.startswith(("$", "@", "%")) else content
