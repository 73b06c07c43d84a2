"""A run that trains, and leaves a bundle in its folder."""

from typing import Any

import pandas as pd
from torch import nn

from custom.data.identity import SEEN, already_seen, read_seen, remember, subject_digest
from custom.data.splits import Parts
from custom.files import write_csv, write_json
from custom.runs.config import Config
from custom.runs.export import export_bundle, require_configs
from custom.runs.folder import RESULTS, TRAINED
from custom.runs.job import Job
from custom.runs.migration import refuse_retired
from custom.runs.record import make_record
from custom.runs.summary import write_card
from custom.weights.storage import CHECKPOINT, LICENCE, licence_of


class Training(Job):
    outputs = RESULTS + TRAINED

    def begin_training(self, parts: Parts, *starts: str | None) -> None:
        """Begin or resume training, and write `splits.csv`. The `starts` are the weights that it builds on."""
        require_configs(self.wiring.source)
        refuse_retired(self.config)
        self.get("report")  # a wrong section must show before the training
        scored = next((name for name in ("test", "validation") if parts[name]), "training")
        inherited = read_seen(*starts)
        licence = " ".join(dict.fromkeys(filter(None, map(licence_of, starts))))
        self._metadata, self._seen = self.config["_meta_"] | {LICENCE: licence}, remember(parts["train"], inherited)
        self.about.trained_on = len(parts["train"])
        self.about.seen_in_training = already_seen(parts["held_out"], self._seen if scored == "training" else inherited)
        members = [(subject, name) for name in ("train", "validation", "test") for subject in parts[name]]
        data = {subject["subject"]: f"{name} {subject_digest(subject)}" for subject, name in members}
        self._begin(parts["held_out"], make_record(self.config, scored, data), self.get("tracking_uri"))
        if self.writes and not self.finished:
            rows = [(subject["subject"], subject["patient"], name) for subject, name in members]
            write_csv(self.folder / "splits.csv", pd.DataFrame(rows, columns=["subject", "patient", "split"]))

    def export(self, network: nn.Module, frozen: Config, data_format: Config, **carry: str | None) -> None:
        """Make the folder a bundle: see `export_bundle`. Processes other than the first end here."""
        self._idle = not self.writes
        if self.writes:
            config = self.config | {"_meta_": self._metadata}
            export_bundle(self.folder, self.wiring.source, config, network.state_dict(), frozen, data_format, carry)
            write_json(self.folder / SEEN, self._seen)
            self._settings |= {name: value for name, value in frozen.items() if name not in carry}

    def _finish(self, metrics: dict[str, Any], report: Any) -> None:
        write_card(self.folder, self._metadata, self._settings, metrics)
        super()._finish(metrics, report)
        (self.folder / CHECKPOINT).unlink(missing_ok=True)
