"""The short commands, which run a bundle's configs. Help and typing errors are answered before torch is imported."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from custom.errors import InputError, unknown_setting
from custom.rules import Rule, rules_of
from custom.shipped import BUNDLES, SEGMENTATION, SHIPPED
from custom.startup import OPTIONAL, import_monai

_EVERYDAY = ("epochs", "batch_size", "learning_rate", "seed", "size", "pretrained", "device", "tracking_uri")
_EXPERIMENT = "For experiments: "  # a description that starts so goes to the end of the help


class Command(NamedTuple):
    help: str
    usage: str  # its arguments' names
    configs: tuple[str, ...] = ("train.json",)
    study: str | None = None
    entry: str = "run"


COMMANDS = {
    "segment": Command("outline and measure hearts, with no training", "SCANS OUT", ("inference.json",)),
    "check": Command("look at a cohort before training", "DATA OUT", entry="check"),
    "train": Command("train a bundle; the result is a bundle too", "BUNDLE DATA RUN"),
    "predict": Command("run a trained bundle on new scans", "RUN NEW OUT", ("inference.json",)),
    "evaluate": Command(
        "score a trained bundle on labelled scans", "RUN LABELLED OUT", ("train.json", "evaluate.json")
    ),
    "cross-validate": Command("train and score a bundle on five folds", "BUNDLE DATA CV", study="CrossValidation"),
    "ablate": Command("cross-validate a bundle's variants, and compare them", "BUNDLE DATA STUDY", study="Ablation"),
}


def run_command(name: str, words: Sequence[str]) -> None:
    command, (places, options) = COMMANDS[name], _split(words)
    names = command.usage.split()
    chosen = places[0] if len(names) == 3 and places else options.pop("bundle", None)
    # A run may well be called `segmentation`, and must not be taken for the starter.
    trained = bool(chosen) and command.configs != ("train.json",)
    bundle = _bundle(chosen or ("segmentation" if name == "segment" else "movid"), trained)
    files = [_config(bundle, file) for file in (*command.configs, *filter(None, options.pop("overlay", "").split(",")))]
    values, described, rules = _declared(bundle, files)
    if command.study == "Ablation":
        described["rows"] = "The list of variants, a JSON file. By default the bundle's ablation.json."
    if "help" in options:
        print(_help(name, described if chosen or len(names) == 2 else {}, values))
        return
    if len(places) != len(names):
        raise InputError(f"The command is: clinical-bundles {name} {command.usage} [--SETTING VALUE ...]")
    known = {*values, *described, "experiment_name", "run_name"}
    if unknown := [key.split("#")[0] for key in options if key.split("#")[0] not in known]:
        raise InputError(*(unknown_setting(key, list(described)) for key in unknown))
    options |= {"bundle_root": str(bundle), "dataset_dir": places[-2], "output_dir": places[-1]}
    texts = {key: text for key, text in options.items() if key in rules and rules[key].is_text}
    for key in [key for key, text in texts.items() if rules[key].kind == "path" and text not in ("", "null")]:
        texts[key] = str(Path(texts[key]).expanduser())
        if key not in ("output_dir", "cache_dir", "pretrained") and not Path(texts[key]).exists():
            raise InputError(f"{texts[key]} does not exist. Correct the path.")
    _run(command, files, options, texts, any_cohort=name == "check" and not chosen)


def _split(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The plain arguments, and the settings: `--name value`, `--name=value`, or `--name` alone for true."""
    places, options, waiting = [], {}, None
    for word in words:
        if word.startswith("--") or word == "-h":
            key, given, value = ("help" if word == "-h" else word[2:]).partition("=")
            key = key.replace("-", "_")
            options[key], waiting = value if given else "true", None if given or key == "help" else key
        elif waiting:
            options[waiting], waiting = word, None
        else:
            places.append(word)
    return places, options


def _bundle(name: str, trained: bool) -> Path:
    folder = Path(name).expanduser()
    if name in SHIPPED and not (trained and any((folder / part).is_dir() for part in ("models", "fold0"))):
        folder = BUNDLES / SHIPPED[name]
    if (folder / "configs" / "metadata.json").is_file():
        return folder
    if (folder / "fold0").is_dir():
        raise InputError(f"{folder} is a cross-validation. Name {folder / 'fold0'}, and --ensemble {folder} for all.")
    raise InputError(f"{name} is no bundle. Name {', '.join(SHIPPED)}, or the folder of a finished training.")


def _config(bundle: Path, name: str) -> Path:
    """One of the bundle's configs, with or without `.json`, or a file of the user's."""
    shipped = (bundle / "configs" / name).with_suffix(".json")
    if (file := shipped if shipped.is_file() and len(Path(name).parts) == 1 else Path(name).expanduser()).is_file():
        return file
    overlays = ", ".join(sorted(other.stem for other in shipped.parent.glob("*.json")))
    raise InputError(f"There is no config {name}. Name a file, or one of the bundle's: {overlays}.")


def _declared(bundle: Path, files: Sequence[Path]) -> tuple[dict[str, Any], dict[str, str], dict[str, Rule]]:
    """The top-level ids' values, and the settings' descriptions and rules. An older bundle also takes today's."""
    metadata = _read(bundle / "configs" / "metadata.json")
    today = BUNDLES / str(metadata.get("task")) / "configs" / files[0].name
    older = metadata.get("format_version", 3) < 3 and today.is_file()
    configs = [_read(file) for file in (*[today] * older, *files)]
    described = {k: v for config in configs for key in ("_desc_", "+_desc_") for k, v in config.get(key, {}).items()}
    values = {key: value for config in configs for key, value in config.items()}
    return values, described, rules_of(metadata, {name: values.get(name) for name in described})


def _read(file: Path) -> dict[str, Any]:
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise InputError(f"{file} is not valid JSON ({error}). Correct it.") from None


def _help(name: str, described: dict[str, str], values: dict[str, Any]) -> str:
    command = COMMANDS[name]
    parser = argparse.ArgumentParser(
        usage=f"clinical-bundles {name} {command.usage} [--SETTING VALUE ...]",
        description=f"{command.help.capitalize()}.",
        epilog=None if described else f"Name a bundle to see its settings: {', '.join(SHIPPED)}, or a run's folder.",
        add_help=False,
    )
    texts = {key: text for key, text in described.items() if key not in ("dataset_dir", "output_dir", "bundle_root")}
    texts["overlay"] = "Configs to merge over the bundle's, such as paper; commas between several."
    if len(command.usage.split()) == 2:
        texts["bundle"] = "Another bundle's name, or a run's folder."
    everyday, further, experiments = map(
        parser.add_argument_group, ("everyday settings", "further settings", "settings for experiments")
    )
    for key, text in texts.items():
        group = everyday if key in _EVERYDAY else experiments if text.startswith(_EXPERIMENT) else further
        if values.get(key) is not None and not str(values[key]).startswith(("$", "@")):
            text += f" Default: {json.dumps(values[key])}."
        if group is experiments:
            text = text[len(_EXPERIMENT)].upper() + text[len(_EXPERIMENT) + 1 :]
        group.add_argument(f"--{key}", metavar="X", help=text.replace("%", "%%"))
    return parser.format_help()


def _run(
    command: Command, files: Sequence[Path], options: dict[str, str], texts: dict[str, str], any_cohort: bool
) -> None:
    """Run the configs. The `options` that are also in `texts` stay text, and the others are read as Python values."""
    if sys.stderr.isatty():
        print("Loading MONAI…", end="\r", file=sys.stderr, flush=True)
    # A user's own config may name any part of MONAI.
    import_monai(without=OPTIONAL if files == [SEGMENTATION / "configs" / "inference.json"] else ())
    from fire.parser import DefaultParseValue
    from monai.bundle import ConfigWorkflow

    from custom.runs.config import literal

    settings = {key: text if key == "rows" else DefaultParseValue(text) for key, text in options.items()}
    settings |= literal(texts)
    if any_cohort:
        # With no bundle named, the scans are opened but not prepared for any network.
        settings |= {"cohort#labelled": False, "scans": "$data.SubjectDataset(@cohort, dict)", "parts": None}
    workflow_class: Any = ConfigWorkflow
    if command.study:
        from custom import studies

        workflow_class = getattr(studies, command.study)
    try:
        workflow = workflow_class(list(map(str, files)), run_id=command.entry, **settings)
    except (KeyError, IndexError, ValueError) as error:
        nested = ", ".join(key for key in options if "#" in key) or "an overlay's ids"
        raise InputError(f"The configs have no place for {nested}. Correct the name.") from error
    workflow.initialize()
    workflow.run()
    workflow.finalize()
