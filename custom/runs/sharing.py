"""Copies of a run that can be passed on: the model and its scores, without any patient's picture, ID or row."""

from pathlib import Path
from typing import Any

from custom.data.identity import SEEN, read_seen
from custom.errors import InputError
from custom.files import copy_file, read_json, write_json
from custom.runs.export import export_bundle
from custom.runs.migration import migrate
from custom.runs.summary import write_card
from custom.weights.small_groups import without_small_groups
from custom.weights.storage import WEIGHTS, read_weights, save_tensors

_SCORES = ("intervals", "declined_as_errors", "classes", "target", "rows")
_ABOUT = ("bundle", "part", "subjects", "synthetic", "trained_on", "ensemble")


def share_bundle(run: Path, target: Path) -> None:
    """Copy a trained bundle into the new folder `target`, in today's format."""
    if not (run / WEIGHTS).is_file():
        raise InputError(f"There are no weights at {run / WEIGHTS}. Give a training's output_dir, or one of its folds.")
    if target.exists() and any(target.iterdir()):
        raise InputError(f"{target} is not empty. Choose a new folder.")
    config, metadata = (read_json(run / "configs" / name) for name in ("train.json", "metadata.json"))
    # What the config names, such as an atlas or a segmenter.
    patterns = [f"models/{name}{rest}" for name in config for rest in (".*", "/*", "/*/*")]
    if metadata.get("format_version") == 1:
        config, source = migrate(config | {"_meta_": metadata}, run / "configs")
        export_bundle(target, source, config, read_weights(run), {}, {}, {})
        if (run / "metrics.json").is_file():  # its own card may name a subject
            write_card(target, metadata, {}, impersonal(read_json(run / "metrics.json")))
    else:
        patterns += [str(WEIGHTS), "configs/*.json", "configs/*.conf", "docs/README.md", "LICENSE"]
    for file in (file for pattern in patterns for file in run.glob(pattern) if file.is_file()):
        copy_file(file, target / file.relative_to(run))
    if metadata.get("format_version") == 2 and "anatomy.means" in (state := read_weights(run)):
        kept = without_small_groups(state)
        if not kept["anatomy.means"].equal(state["anatomy.means"]):
            save_tensors(target / WEIGHTS, kept)
            print("Statistics of under five people were left out, so the copy may diagnose differently. Evaluate it.")
    # An ID can be guessed from its digest; a scan cannot.
    write_json(target / SEEN, read_seen(run) | {"names": []})


def share_scores(run: Path, metrics: dict[str, Any], target: Path) -> None:
    write_json(target / "metrics.json", impersonal(metrics))
    for name in ("history.csv", "ablation.csv"):
        if (run / name).is_file():
            copy_file(run / name, target / name)


def impersonal(metrics: dict[str, Any]) -> dict[str, Any]:
    """The metrics that describe the whole cohort. They are listed by name, so that a new key is never shared."""
    about = {key: value for key, value in metrics["about"].items() if key in _ABOUT}
    seen = len(metrics["about"]["seen_in_training"])
    about["warnings"] = [f"The model was trained or pretrained on {seen} of the scored subjects."] * bool(seen)
    about["warnings"] += ["The data are synthetic."] * about["synthetic"]
    kept = {key: value for key, value in metrics.items() if isinstance(value, float) or key in _SCORES}
    if "audit" in metrics:
        kept["audit"] = {
            key: metrics["audit"][key] for key in ("verdict", "summary", "erased") if key in metrics["audit"]
        }
    return kept | {"about": about}
