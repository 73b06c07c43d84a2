"""A run of trained weights: an evaluation, or a prediction of new subjects, which can be repeated in its folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from custom.data.digests import file_digest
from custom.data.identity import already_seen, read_seen
from custom.data.subject import Subject
from custom.files import discard, read_csv
from custom.networks.ensemble import Ensemble
from custom.processes import gather
from custom.results.archive import Archive
from custom.results.base import Results
from custom.results.collecting import collect
from custom.results.diagnoses import withhold_outdated
from custom.results.edits import measure_again
from custom.runs.folder import KEPT
from custom.runs.growth import keep_others, origins_of
from custom.runs.job import Job
from custom.runs.older_results import adopt_results
from custom.runs.predictors import load_member, sources_of
from custom.runs.record import NEW, Record, digests_of, make_record
from custom.runs.tracking import OFF
from custom.weights.pretrained import load_whole
from custom.weights.storage import weights_file


class Prediction(Job):
    _weights: Sequence[Path] = ()
    _others: Sequence[str] = ()  # subjects in the folder that came from another dataset_dir

    def load_weights(self, network: nn.Module, evaluator: Any, ensemble: Any = None, instead: Any = None) -> None:
        """Load the bundle's weights, or those given `instead`. With an `ensemble`, its members predict."""
        root = Path(self.get("bundle_root"))
        self._weights = sources_of(ensemble or instead or root)
        if len(self._weights) == 1 and not ensemble:
            load_whole(network, self._weights[0])
            return
        if hasattr(network, "outputs"):  # a classifier's embeddings come from this bundle, not from the members
            load_whole(network, *sources_of(root))
        members = [load_member(source, network, root) for source in self._weights]
        evaluator.network = Ensemble(evaluator.network, members).to(evaluator.state.device)
        self.about.ensemble = len(members)

    def begin(self, subjects: Sequence[Subject], part: str) -> None:
        """`part` says what the subjects are. A run on `new` ones is tracked only if `tracking_uri` is given."""
        seen = {name for source in self._weights for name in already_seen(subjects, read_seen(source))}
        self.about.seen_in_training = [subject["subject"] for subject in subjects if subject["subject"] in seen]
        weights = [file_digest(weights_file(source)) for source in self._weights]
        record = make_record(self.config, part, digests_of(subjects), weights)
        if part != NEW:
            self._begin(subjects, record, self.get("tracking_uri"))
            return
        origins = origins_of(subjects, self.get("dataset_dir"))
        self._begin(subjects, record | {"origins": origins}, self.get("tracking_uri") or OFF)
        gather(None)  # no process writes before the first has made the folder ready

    def predict(self, evaluator: Any, results: Results) -> None:
        """New subjects are shared among the processes, and only those that are new or changed are predicted."""
        if self.about.part != NEW:
            super().predict(evaluator, results)
            return
        archive = Archive(self.folder)
        errors = collect(evaluator, results, archive)
        self._idle = not self.writes
        if self.writes:
            names = [name for name in read_csv(self.folder / "cohort.csv")["subject"] if name not in errors]
            self._save(results, archive, errors | measure_again(self.folder, names))
            withhold_outdated(self.folder, names)

    def audit(self, audit: Any, cohort: Sequence[Subject]) -> None:
        if not self._others:
            super().audit(audit, cohort)
        elif "auroc" in self.metrics or "mae" in self.metrics:
            self.warn(["There is no audit, since some of the scored subjects came from another dataset_dir."])

    def _take_over(self, before: Record, record: Record, cohort: pd.DataFrame) -> None:
        if before.get("part") == NEW == record["part"]:
            adopt_results(self._ledger)
            others = keep_others(self.folder, before, record)
            self._others, origins = others["subject"].tolist(), before.get("origins", {})
            # The files of the whole cohort are all written anew, and this run may write fewer.
            files = [file for file in self.folder.iterdir() if file.is_file() and file.name not in KEPT]
            discard(self.folder / "metrics.json", *files, self.folder / "figures")
            cohort = pd.concat([others, cohort]) if self._others else cohort
            self.about.seen_in_training[:0] = [name for name in self._others if name in before["seen_in_training"]]
            record = record | {"origins": {name: origins.get(name) for name in self._others} | record["origins"]}
        super()._take_over(before, record | {"seen_in_training": self.about.seen_in_training}, cohort)
