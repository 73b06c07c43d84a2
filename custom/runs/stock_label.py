"""Training when MONAI Label's stock app asks for it, which patches a config instead of naming a cohort."""

import shutil
from pathlib import Path

import pandas as pd
from filelock import FileLock

from custom.data.cache import file_stamp
from custom.data.identity import SEEN, digest
from custom.data.masks import STRUCTURES
from custom.data.names import stem_of
from custom.files import atomic, read_json
from custom.runs.config import literal, running_workflow
from custom.runs.export import WEIGHTS

_FINE_TUNING_RATE = 0.001


def accept_label_request() -> None:
    """If the stock app started this training, make it an ordinary run in `BUNDLE/output`, on the app's files.

    The run's weights then replace the bundle's, as the app expects. Call it before the steps.
    """
    workflow = running_workflow()
    config = workflow.parser.get()
    train, validate = config["train"], config["validate"]
    parts = {"train": train["dataset"]["data"], "validation": validate["dataset"]["data"]}
    if not isinstance(parts["train"], list):
        return
    root, declared = Path(config["bundle_root"]), read_json(workflow.config_root_path / "train.json")
    rows = [
        {"subject": stem_of(item["image"]), "image": item["image"], "mask": item["label"], "split": part}
        for part, items in parts.items()
        for item in (items if isinstance(items, list) else [])
    ]
    files = [root / WEIGHTS, *(row[key] for row in rows for key in ("image", "mask"))]
    epochs = train["trainer"]["max_epochs"]
    # The same request finds its folder again, so that a stopped training goes on.
    folder = root / "output" / digest([epochs, rows, [file_stamp(str(file)) for file in files]])
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"), atomic(folder / "subjects.csv") as partial:
        pd.DataFrame(rows, columns=["subject", "image", "mask", "split"]).to_csv(partial, index=False)

    # The app's loader would go on with random weights where the file doesn't fit.
    handlers = [handler for handler in train["handlers"] if handler["_target_"] != "CheckpointLoader"]
    if len(handlers) < len(train["handlers"]):
        config["pretrained"] = literal(str(root))
        if isinstance(config["learning_rate"], float):
            config["learning_rate"] = min(config["learning_rate"], _FINE_TUNING_RATE)
    train["handlers"], train["trainer"]["max_epochs"] = handlers, "@epochs"
    for section in ("train", "validate"):
        config[section]["dataset"]["data"] = declared[section]["dataset"]["data"]
    config |= literal({"dataset_dir": str(folder / "subjects.csv"), "output_dir": str(folder / "run")})
    config |= {"epochs": epochs, "labels": dict(STRUCTURES), "columns": None, "official_split": False}
    config["finalize"] = [*config.get("finalize", []), "$runs.publish_weights(@output_dir, @bundle_root)"]
    workflow.final_id = "finalize"
    workflow.parser.parse(reset=True)


def publish_weights(run: str, bundle_root: str) -> None:
    """Put a finished run's weights in the bundle. Those that they replace are kept beside the run."""
    with FileLock(Path(run).parent / ".lock"):
        if not (Path(run) / "metrics.json").exists() or (Path(run).parent / "replaced.pt").exists():
            return
        shutil.copyfile(Path(bundle_root) / WEIGHTS, Path(run).parent / "replaced.pt")
        for name in (SEEN, WEIGHTS):
            with atomic(Path(bundle_root) / name) as partial:
                shutil.copyfile(Path(run) / name, partial)
