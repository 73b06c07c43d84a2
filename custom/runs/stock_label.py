"""Training when MONAI Label's stock app asks for it, which patches a config instead of naming a cohort."""

from pathlib import Path

import pandas as pd
from filelock import FileLock

from custom.data.digests import digest, file_stamp
from custom.data.identity import SEEN
from custom.data.names import stem_of
from custom.files import atomic, copy_file, read_json
from custom.heart.structures import VENTRICLES
from custom.runs.config import literal
from custom.runs.job import Job
from custom.runs.wiring import Wiring
from custom.weights.storage import WEIGHTS

_FINE_TUNING_RATE = 0.001


def adopt_request(wiring: Wiring) -> bool:
    """If the stock app started this training, make it an ordinary run in `BUNDLE/output`, on the app's files."""
    config = wiring.config
    if not isinstance(wiring.parser.get("train#dataset#data"), list):
        return False
    train, validate = config["train"], config["validate"]
    parts = {"train": train["dataset"]["data"], "validation": validate["dataset"]["data"]}
    root, declared = Path(wiring.get("bundle_root")), read_json(wiring.source / "train.json")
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
    config |= {"epochs": epochs, "labels": dict(VENTRICLES), "columns": None, "official_split": False}
    wiring.parser.parse(reset=True)
    return True


def publish_weights(job: Job) -> None:
    """Put the run's weights in the bundle, as the app expects. Those that they replace are kept beside the run."""
    root, replaced = Path(job.get("bundle_root")), job.folder.with_name("replaced.pt")
    if job.writes and not replaced.exists():
        copy_file(root / WEIGHTS, replaced)
        for name in (SEEN, WEIGHTS):
            copy_file(job.folder / name, root / name)
