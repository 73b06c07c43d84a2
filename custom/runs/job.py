"""One run of a config, which its steps call `job`. This is what a training, a prediction and a study share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from custom.audit import cohort_table
from custom.data.digests import digest
from custom.data.subject import Subject
from custom.errors import InputError, root_cause
from custom.files import Ledger, read_csv, write_csv, write_json
from custom.networks.devices import use_true_float32
from custom.processes import rank_and_world
from custom.results.archive import Archive
from custom.results.base import Results
from custom.results.collecting import SubjectsFailed, collect, save_results
from custom.runs.about import About, failures
from custom.runs.folder import RESULTS, hold, require_room
from custom.runs.record import INCIDENTAL, RECORD, Record, Start, changed_settings, find_start, read_record
from custom.runs.summary import print_summary, showing
from custom.runs.tracking import OFF, Tracker
from custom.runs.wiring import Wiring


class Job:
    """Holds the output folder, takes the steps and reports. With several processes, only the first writes.

    Args:
        wiring: the config.
        parent: the tracker of the study that this run is a part of.
        reuse: accept the same run if it is already finished. Otherwise a finished run is refused.
    """

    outputs = RESULTS  # files that must not be in the way

    def __init__(self, wiring: Wiring, parent: Tracker | None = None, reuse: bool = False) -> None:
        self.wiring, self.config, self.get = wiring, wiring.config, wiring.get
        self.about = About(self.config["_meta_"].get("task", "bundle"))
        self.metrics: dict[str, Any] = {}
        self.tracker = Tracker(OFF)
        self.writes = rank_and_world()[0] == 0
        self.finished = False  # the folder holds this very run already, so no further step is taken
        self._idle = False  # this process has done its share, and leaves the remaining steps to the first
        self._parent, self._reuse = parent, reuse
        self._errors: dict[str, str] = {}
        wiring.parser.globals["job"] = self
        use_true_float32()

    @property
    def folder(self) -> Path:
        return Path(self.get("output_dir"))

    def problems_of(self, name: str) -> list[str]:
        """What is wrong with the inputs that the id `name` is built from."""
        try:
            self.get(name)
        except Exception as error:
            if not isinstance(cause := root_cause(error), InputError):
                raise
            return cause.problems
        return []

    def run(self, steps: str = "steps") -> None:
        with self.holding_folder():
            self.take(steps, self.config[steps])

    def take(self, steps: str, names: Iterable[str]) -> None:
        """Evaluate those of the config's `steps` that have these names."""
        for name in names:
            if name in self.config[steps] and not (self.finished or self._idle):
                with showing(name.replace("_", " ") if self.writes else ""):
                    self.get(f"{steps}#{name}")

    @contextmanager
    def holding_folder(self) -> Iterator[None]:
        with ExitStack() as stack:
            inputs = {name: self.get(name) for name in ("dataset_dir", "bundle_root")}
            self._ledger = stack.enter_context(hold(self.folder, **inputs) if self.writes else Ledger(self.folder))
            stack.push(lambda kind, error, traceback: self.tracker.end(error))
            yield

    # The steps. Saved configs name them.

    def predict(self, evaluator: Any, results: Results) -> None:
        """A subject that fails goes into `errors.csv`, and fails the command once the others are reported."""
        self._idle = not self.writes
        if self.writes:
            with TemporaryDirectory() as scratch:
                archive = Archive(self.folder, Path(scratch))
                self._save(results, archive, collect(evaluator, results, archive))

    def warn(self, warnings: Iterable[str]) -> None:
        self.about.warnings += warnings

    def score(self, results: Results) -> None:
        self.metrics |= results.score(self.folder)

    def audit(self, audit: Any, cohort: Sequence[Subject]) -> None:
        self.metrics |= audit(self.folder, self.metrics, cohort)

    def report(self, report: Any) -> None:
        """Draw the report, track the results, and write `metrics.json` last."""
        metrics = self.metrics | {"about": self.about.as_metrics()}
        if report:
            report(self.folder, metrics)
        self._finish(metrics, report)
        print_summary(self.folder, metrics)
        if self._errors:
            raise SubjectsFailed(self.folder, self._errors)

    def _begin(self, subjects: Sequence[Subject], record: Record, tracking_uri: str | None) -> None:
        """Decide what becomes of the folder, start tracking, and write `run.json` and `cohort.csv`."""
        folder, about, before = self.folder, self.about, read_record(self.folder)
        about.part, about.subjects = record["part"], len(subjects)
        about.synthetic = any(subject.get("synthetic") for subject in subjects)
        start = find_start(folder, before, record, self._reuse)
        self.finished = start is Start.FINISHED
        if self.finished or not self.writes:
            return
        require_room(self._ledger, self.outputs, subjects)
        names = [name for name in self.config["_desc_"] if name in self.config and name not in INCIDENTAL]
        self._settings = {name: self.get(name) for name in names}
        begun = start is Start.RESUMED or any(folder.glob(f"*/{RECORD}"))  # a study resumes in its parts
        earlier_run = before.get("mlflow_run") if begun and not changed_settings(before, record) else None
        tags = {"bundle": about.bundle, "part": about.part, "data": digest(sorted(record["data"].items()))}
        self.tracker = Tracker(tracking_uri, self._parent, **self.wiring.run_names)
        self.tracker.start(folder.resolve().name, self._settings, tags, earlier_run)
        self._take_over(before, record | {"mlflow_run": self.tracker.run_id}, cohort_table(subjects))

    def _take_over(self, before: Record, record: Record, cohort: pd.DataFrame) -> None:
        """Write this run's record and cohort, and delete other subjects' results that an interrupted run has left."""
        for name in before.get("data", {}).keys() - set(cohort["subject"]):
            Archive(self.folder).withdraw(name)
        write_json(self.folder / RECORD, record)
        write_csv(self.folder / "cohort.csv", cohort)

    def _save(self, results: Results, archive: Archive, errors: dict[str, str]) -> None:
        names = read_csv(self.folder / "cohort.csv")["subject"]
        self._errors, self.about.subjects = errors, len(save_results(results, archive, names, errors))
        self.warn(failures(errors))
        if not self.about.subjects:
            raise SubjectsFailed(self.folder, errors)

    def _finish(self, metrics: dict[str, Any], report: Any) -> None:
        self.tracker.log_results(self.folder, metrics, report)
        write_json(self.folder / "metrics.json", metrics)
