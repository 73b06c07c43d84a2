"""One run of a config. Its steps call it `job`, and each of its steps hands on to the module with that task."""

import copy
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import pandas as pd
from monai.bundle import ConfigParser, ConfigWorkflow
from torch import nn

from custom.audit import cohort_table
from custom.data.identity import SEEN, Seen, already_seen, digest, read_seen, remember, subject_digest, weights_digest
from custom.data.splits import Parts
from custom.data.subject import Subject
from custom.errors import InputError, root_cause
from custom.files import Ledger, read_csv, read_json, write_csv, write_json
from custom.networks.devices import use_true_float32
from custom.networks.ensemble import Ensemble
from custom.processes import gather, rank_and_world
from custom.results.archive import ARCHIVE, Archive
from custom.results.base import Results
from custom.results.collecting import SubjectsFailed, collect, save_results
from custom.runs.about import About
from custom.runs.config import Config
from custom.runs.export import export_bundle, require_configs
from custom.runs.folder import RESULTS, TRAINED, hold, require_room
from custom.runs.migration import is_older, migrate, refuse_retired
from custom.runs.predictors import load_member, sources_of
from custom.runs.record import INCIDENTAL, NEW, RECORD, changed_settings, make_record, read_record, refuse_changes
from custom.runs.settings import check_settings, read_as_meant, refuse_ignored
from custom.runs.summary import print_summary, showing, write_card
from custom.runs.tracking import OFF, Tracker, absorb_monai_tracking
from custom.weights.pretrained import load_whole
from custom.weights.storage import CHECKPOINT, LICENCE, check_format, licence_of, weights_file


class Job:
    """With several processes, only the first writes.

    Args:
        parser: holds the merged config, with its settings checked.
        source: the folder of the configs that an export starts from.
        study: the job that this one is a part of. A part accepts its own finished run, where others refuse one.
    """

    def __init__(self, parser: ConfigParser, source: Path, study: "Job | None" = None) -> None:
        self.parser, self.source, self.study, self.reuse = parser, source, study, study is not None
        self.config: Config = parser.get()
        self.about = About(self.config["_meta_"].get("task", "bundle"))
        self.metrics: dict[str, Any] = {}
        self.writes, self.done = rank_and_world()[0] == 0, False
        self.tracker = Tracker(OFF)
        self._names = absorb_monai_tracking(self.config)
        self._shipped: list[Config] = []
        self._errors: dict[str, str] = {}
        self._weights: list[Path] = []
        self._unlisted = False  # whether the folder holds results of subjects that the cohort lacks
        parser.globals["job"] = self
        use_true_float32()

    @classmethod
    def of(cls, workflow: ConfigWorkflow, study: "Job | None" = None) -> Self:
        """The job of a workflow that has built nothing yet."""
        parser, own = workflow.parser, workflow.config_root_path
        check_format(parser["_meta_"], own.parent)
        name, source = "train.json" if "train" in parser else "inference.json", own
        if is_older(parser["_meta_"]):
            config, source = migrate(parser.get(), own)
            parser.set(config)
        sys.path.insert(1, str(own.parent))  # for a bundle's own scripts, as ConfigWorkflow.run has it
        job = cls(parser, source, study)
        files = {file: read_json(file) for folder in (source, own) for file in folder.glob("*.json")}
        declared = files.get(source / name, job.config) | files.get(own / name, {})
        read_as_meant(job.config, declared, own.parent)
        check_settings(job.config, {workflow.run_id: None} | declared)
        job._shipped = [declared, *(content for file, content in files.items() if file.parent == own)]
        parser.parse(reset=True)
        return job

    def part(self, **settings: Any) -> "Job":
        """A job of this study, with the same config but for `settings`."""
        return Job(ConfigParser(copy.deepcopy(self.config) | settings), self.source, self)

    def get(self, name: str) -> Any:
        return self.parser.get_parsed_content(name)

    def problems_of(self, name: str) -> list[str]:
        """What is wrong with the inputs that the id `name` is built from."""
        try:
            self.get(name)
        except Exception as error:
            if not isinstance(cause := root_cause(error), InputError):
                raise
            return cause.problems
        return []

    @property
    def folder(self) -> Path:
        return Path(self.get("output_dir"))

    def run(self, steps: str = "steps") -> None:
        if steps == "steps" and not self.study:
            refuse_ignored(self.config, steps, self._shipped)
        with self.holding_folder():
            self.take(steps, self.config[steps])

    def take(self, steps: str, names: Iterable[str]) -> None:
        """Evaluate those of the config's `steps` that have these names, until there is nothing left to do."""
        for name in names:
            if name in self.config[steps] and not self.done:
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

    def begin_training(self, parts: Parts, *starts: str | None) -> None:
        """Begin or resume training, and write `splits.csv`. The `starts` are the weights that it builds on."""
        require_configs(self.source)
        refuse_retired(self.config)
        part = next(name for name in ("test", "validation", "train") if parts[name])
        inherited = read_seen(*starts)
        self.config["_meta_"][LICENCE] = " ".join(dict.fromkeys(filter(None, map(licence_of, starts))))
        self._seen: Seen = remember(parts["train"], inherited)
        self.about.trained_on = len(parts["train"])
        self.about.seen_in_training = already_seen(parts["held_out"], self._seen if part == "train" else inherited)
        members = [(subject, name) for name in ("train", "validation", "test") for subject in parts[name]]
        data = {subject["subject"]: f"{name} {subject_digest(subject)}" for subject, name in members}
        self._begin(parts["held_out"], "training" if part == "train" else part, data, self.get("tracking_uri"))
        if self.writes and not self.done:
            rows = [(subject["subject"], subject["patient"], name) for subject, name in members]
            write_csv(self.folder / "splits.csv", pd.DataFrame(rows, columns=["subject", "patient", "split"]))

    def begin(self, subjects: Sequence[Subject], part: str) -> None:
        """Begin a run that trains nothing itself. `part` says what the subjects are: `new` ones are not tracked."""
        seen = {name for source in self._weights for name in already_seen(subjects, read_seen(source))}
        self.about.seen_in_training = [subject["subject"] for subject in subjects if subject["subject"] in seen]
        data = {subject["subject"]: subject_digest(subject) for subject in subjects if "error" not in subject}
        self._begin(subjects, part, data, self.get("tracking_uri") or (OFF if part == NEW else None))
        if part == NEW:
            gather(None)  # no process writes before the first has found the folder fit

    def load_weights(self, network: nn.Module, evaluator: Any, ensemble: Any = None, instead: Any = None) -> None:
        """Load the bundle's weights, or those given `instead`. With an `ensemble`, its members predict."""
        root = Path(self.get("bundle_root"))
        self._weights = sources_of(ensemble or instead or root)
        if len(self._weights) == 1 and not ensemble:
            load_whole(network, self._weights[0])
            return
        if hasattr(network, "outputs"):  # a classifier's embeddings stay its own
            load_whole(network, *sources_of(root))
        members = [load_member(source, network, root) for source in self._weights]
        evaluator.network = Ensemble(evaluator.network, members).to(evaluator.state.device)
        self.about.ensemble = len(members)

    def export(self, network: nn.Module, frozen: Config, data_format: Config, **carry: str | None) -> None:
        """Make the folder a bundle: see `export_bundle`. Processes other than the first end here."""
        self.done = not self.writes
        if self.writes:
            export_bundle(self.folder, self.source, self.config, network.state_dict(), frozen, data_format, carry)
            write_json(self.folder / SEEN, self._seen)
            self._settings |= {name: value for name, value in frozen.items() if name not in carry}

    def predict(self, evaluator: Any, results: Results) -> None:
        """A subject that fails goes into `errors.csv`, and fails the command once the others are reported."""
        if not self.writes and self.about.part != NEW:
            self.done = True
            return
        with TemporaryDirectory() as scratch:
            archive = Archive(self.folder, self.folder / ARCHIVE if self.about.part == NEW else Path(scratch))
            self._errors, self.done = collect(evaluator, results, archive), not self.writes
            if self.done:
                return
            names = read_csv(self.folder / "cohort.csv")["subject"]
            self.about.subjects = len(save_results(results, archive, names, self._errors))
        if not self.about.subjects:
            raise SubjectsFailed(self.folder, self._errors)
        if self._errors:
            self.warn([f"{len(self._errors)} subjects have no result: see errors.csv."])

    def warn(self, warnings: Iterable[str]) -> None:
        self.about.warnings += warnings

    def score(self, results: Results) -> None:
        self.metrics |= results.score(self.folder)

    def audit(self, audit: Any, cohort: Sequence[Subject]) -> None:
        if self._unlisted and "auroc" in self.metrics:
            self.warn(["There is no audit, since dataset_dir no longer lists some of the scored subjects."])
        elif not self._unlisted:
            self.metrics |= audit(self.folder, self.metrics, cohort)

    def report(self, report: Any) -> None:
        """Draw the report, track the results, and write `metrics.json` last."""
        metrics, trained = self.metrics | {"about": self.about.as_metrics()}, self.about.trained_on is not None
        if report:
            report(self.folder, metrics)
        if trained:
            write_card(self.folder, self.config["_meta_"], self._settings, metrics)
        self.tracker.log_results(self.folder, metrics, report, trained)
        write_json(self.folder / "metrics.json", metrics)
        if trained:
            (self.folder / CHECKPOINT).unlink(missing_ok=True)
        print_summary(self.folder, metrics)
        if self._errors:
            raise SubjectsFailed(self.folder, self._errors)

    def _begin(self, subjects: Sequence[Subject], part: str, data: Mapping[str, str], tracking_uri: str | None) -> None:
        folder, about = self.folder, self.about
        about.part, about.subjects = part, len(subjects)
        about.synthetic = any(subject.get("synthetic") for subject in subjects)
        weights = [weights_digest(weights_file(source)) for source in self._weights]
        before, record = read_record(folder), make_record(self.config, part, dict(data), weights)
        grows = before.get("part") == NEW and (folder / ARCHIVE).is_dir()
        self.done = bool(before) and (folder / "metrics.json").exists() and not (grows and part == NEW)
        if self.done and not self.reuse:
            raise InputError(f"{folder} holds a finished run. Choose another output_dir, or delete that one.")
        begun = bool(before) and (folder / CHECKPOINT).exists()
        if self.done or begun or grows:
            refuse_changes(folder, before, record)
        described = (self.config["_desc_"].keys() & self.config.keys()) - INCIDENTAL
        self._settings = {name: self.get(name) for name in self.config["_desc_"] if name in described}
        if self.done or not self.writes:
            return
        require_room(self._ledger, RESULTS + TRAINED * (about.trained_on is not None), subjects)
        goes_on = (begun or any(folder.glob(f"*/{RECORD}"))) and not changed_settings(before, record)
        tags = {"bundle": about.bundle, "part": part, "data": digest(sorted(data.items()))}
        self.tracker = Tracker(tracking_uri, self.study.tracker if self.study else None, **self._names)
        self.tracker.start(folder.resolve().name, self._settings, tags, before.get("mlflow_run") if goes_on else None)
        cohort = cohort_table(subjects)
        if grows:
            (folder / "metrics.json").unlink(missing_ok=True)
            earlier = read_csv(folder / "cohort.csv")
            unlisted = earlier[~earlier["subject"].isin(cohort["subject"])]
            cohort, self._unlisted = pd.concat([unlisted, cohort]), len(unlisted) > 0
            kept = set(before.get("seen_in_training", ())) - {subject["subject"] for subject in subjects}
            about.seen_in_training = [*sorted(kept), *about.seen_in_training]
        write_json(
            folder / RECORD, record | {"mlflow_run": self.tracker.run_id, "seen_in_training": about.seen_in_training}
        )
        write_csv(folder / "cohort.csv", cohort)
