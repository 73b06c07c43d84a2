"""A run's output folder, from claiming it to its last file."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import pandas as pd
from filelock import FileLock, Timeout
from monai.bundle import ConfigWorkflow
from torch import nn

from custom.data.identity import SEEN, already_seen, digest, read_seen, remember, subject_digest
from custom.data.splits import Parts
from custom.data.subject import Subject
from custom.errors import InputError
from custom.files import read_json, write_csv, write_json
from custom.processes import rank_and_world
from custom.results.base import Results
from custom.runs.card import write_card
from custom.runs.config import leaves, running_workflow
from custom.runs.export import RESET, WEIGHTS, export_bundle, require_configs
from custom.runs.steps import NothingLeftToDo
from custom.runs.tracking import Tracker

CHECKPOINT = "checkpoint.pt"
# These may differ between a run and its continuation.
_INCIDENTAL = {"_desc_", "_meta_", "repeats", *RESET} - {"pretrained", "fold", "group"}
_enclosing: ContextVar["RunFolder | None"] = ContextVar("enclosing", default=None)


class RunFolder:
    """Holds `output_dir` for one run. With several processes, only the first writes.

    Args:
        output_dir: the folder.
        reuse: accept a finished run with the same settings and data as this one's result, as studies do.
        workflow: whose settings these are; by default the one that is building this object.
    """

    def __init__(self, output_dir: str | Path, reuse: bool = False, workflow: ConfigWorkflow | None = None) -> None:
        self.path, self.reuse = Path(output_dir), reuse
        self._workflow = workflow or running_workflow()
        self._config = self._workflow.parser.get()
        self.writes = rank_and_world()[0] == 0
        self.tracker = Tracker()
        self.about: dict[str, Any] = {"warnings": []}
        self._lock = FileLock(self.path / ".lock")

    def __enter__(self) -> Self:
        if self.writes:
            self._claim()
        self._parent = _enclosing.get()
        self._token = _enclosing.set(self)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        _enclosing.reset(self._token)
        self.tracker.end("FINISHED" if kind is None else "KILLED" if kind is KeyboardInterrupt else "FAILED")
        if self.writes:
            self._lock.release()
            with suppress(OSError):
                Path(self._lock.lock_file).unlink(missing_ok=True)
                self.path.rmdir()  # succeeds only if the run wrote nothing

    def start_training(self, parts: Parts, tracking_uri: str | None, pretrained: str | None = None) -> None:
        """Begin or resume training, and write `splits.csv`."""
        require_configs(self._workflow.config_root_path)
        part = next(name for name in ("test", "validation", "train") if parts[name])
        inherited = read_seen(pretrained)
        self._seen = remember(parts["train"], inherited)
        self.about["trained_on"] = len(parts["train"])
        self._describe(parts["held_out"], "training" if part == "train" else part)
        self.flag_seen(already_seen(parts["held_out"], self._seen if part == "train" else inherited))
        members = [(subject, name) for name in ("train", "validation", "test") for subject in parts[name]]
        self._begin({s["subject"]: f"{name} {subject_digest(s)}" for s, name in members}, tracking_uri)
        if self.writes:
            rows = [(subject["subject"], subject["patient"], name) for subject, name in members]
            write_csv(self.path / "splits.csv", pd.DataFrame(rows, columns=["subject", "patient", "split"]))

    def start_scoring(
        self, subjects: Sequence[Subject], part: str, tracking_uri: str | None, bundle_root: str | None = None
    ) -> None:
        """Begin a run that trains nothing itself. `part` says what `subjects` are to the model in `bundle_root`."""
        self._describe(subjects, part)
        self.flag_seen(already_seen(subjects, read_seen(bundle_root)))
        self._begin({s["subject"]: subject_digest(s) for s in subjects if "error" not in s}, tracking_uri)

    def flag_seen(self, subjects: Sequence[str]) -> None:
        """Note that the model, or the weights that it started from, was trained on these scored subjects."""
        self.about["seen_in_training"] = list(subjects)
        if subjects:
            self.about["warnings"].append(
                f"{len(subjects)} of the {self.about['subjects']} subjects (such as {subjects[0]}) share an ID or a "
                "scan with those that this model was trained or pretrained on. Scores on them are too hopeful."
            )

    def export(
        self,
        network: nn.Module,
        frozen: Mapping[str, Any] | None = None,
        data_format: Mapping[str, Any] | None = None,
        carry: Mapping[str, str | None] | None = None,
    ) -> None:
        """Make the folder a bundle: see `export_bundle`. Processes other than the first end here."""
        if not self.writes:
            raise NothingLeftToDo
        source = self._workflow.config_root_path
        export_bundle(self.path, source, self._config, network, frozen or {}, data_format or {}, carry or {})
        write_json(self.path / SEEN, self._seen)
        self._settings |= frozen or {}

    def finish(
        self, results: Results, report: Callable[[Path, dict[str, Any]], None], errors: Mapping[str, str] | None = None
    ) -> None:
        """Score the saved results, draw the report, and write `metrics.json` last. `errors` then fail the command."""
        errors = errors or {}
        (self.path / "errors.csv").unlink(missing_ok=True)
        if errors:
            write_csv(self.path / "errors.csv", pd.DataFrame(errors.items(), columns=["subject", "error"]))
            self.about["warnings"].append(f"{len(errors)} subjects could not be read: see errors.csv.")
        if len(errors) < self.about["subjects"]:
            self.about["subjects"] -= len(errors)
            self._conclude(results.score(self.path) | {"about": self.about}, report)
        if errors:
            name, reason = next(iter(errors.items()))
            raise InputError(f"{len(errors)} subjects failed; {self.path / 'errors.csv'} lists them. {name}: {reason}")

    def _claim(self) -> None:
        for setting in ("dataset_dir", "bundle_root"):
            other = self._workflow.parser.get_parsed_content(setting)
            if other and Path(other).resolve() == self.path.resolve():
                raise InputError(f"output_dir is the {setting} {other}, which is never written to. Choose another.")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another run is using {self.path}. Wait for it, or choose another output_dir.") from None
        except OSError as error:
            raise InputError(f"Cannot write to output_dir {self.path} ({error.strerror}). Choose another.") from None
        foreign = (self.path / WEIGHTS).exists() and not (self.path / "run.json").exists()
        if foreign or ((self.path / "metrics.json").exists() and not self.reuse):
            self._lock.release()
            Path(self._lock.lock_file).unlink(missing_ok=True)
            raise InputError(f"{self.path} holds a finished run. Choose another output_dir, or delete that one.")

    def _describe(self, subjects: Sequence[Subject], part: str) -> None:
        self._subjects = subjects
        synthetic = any(subject.get("synthetic") for subject in subjects)
        bundle = self._config["_meta_"].get("task", "bundle")
        self.about |= {"bundle": bundle, "part": part, "subjects": len(subjects), "synthetic": synthetic}
        if synthetic:
            self.about["warnings"].append("The data are synthetic: these scores show function, never accuracy.")

    def _begin(self, data: dict[str, str], tracking_uri: str | None) -> None:
        wiring = {key: value for key, value in self._config.items() if key not in _INCIDENTAL}
        record = {"settings": dict(leaves(wiring)), "data": data}
        finished = (self.path / "metrics.json").exists()
        kept = finished or (self.path / CHECKPOINT).exists() or any(self.path.glob("*/run.json"))
        before = read_json(self.path / "run.json") if kept and (self.path / "run.json").exists() else {}
        if finished or (self.path / CHECKPOINT).exists():
            _refuse_changes(self.path, before, record)
        if finished:
            raise NothingLeftToDo
        self._settings = {
            name: self._workflow.parser.get_parsed_content(name)
            for name in self._config["_desc_"]
            if name in self._config and name not in _INCIDENTAL
        }
        if not self.writes:
            return
        self.tracker = Tracker(tracking_uri)
        tags = {"bundle": self.about["bundle"], "part": self.about["part"], "data": digest(sorted(data.items()))}
        run_id = before.get("mlflow_run") if before.get("settings") == record["settings"] else None
        self.tracker.start(
            self.path.resolve().name, self._settings, tags, run_id, self._parent.tracker if self._parent else None
        )
        write_json(self.path / "run.json", record | {"mlflow_run": self.tracker.run_id})
        rows = [
            {**s.get("covariates", {}), "subject": s["subject"], "patient": s.get("patient"), "label": s.get("label")}
            for s in self._subjects
        ]
        table = pd.DataFrame(rows)
        write_csv(self.path / "cohort.csv", table[list(dict.fromkeys(["subject", "patient", "label", *table]))])

    def _conclude(self, metrics: dict[str, Any], report: Callable[[Path, dict[str, Any]], None]) -> None:
        trained = "trained_on" in self.about
        report(self.path, metrics)
        if trained:
            write_card(self.path, self._config["_meta_"], self._settings, metrics)
        self.tracker.log_results(self.path, metrics, trained)
        write_json(self.path / "metrics.json", metrics)
        (self.path / CHECKPOINT).unlink(missing_ok=True)
        scores = ", ".join(f"{name} {value:#.3g}" for name, value in metrics.items() if isinstance(value, float))
        print(*(f"Warning: {warning}\n" for warning in self.about["warnings"]), sep="", end="")
        print(f"{self.about['subjects']} {self.about['part']} subjects: {scores or 'done'}")
        print(f"Report: {self.path / 'report.html'}", flush=True)


def _refuse_changes(path: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    def changed(kind: str) -> list[str]:
        old, new = before.get(kind, {}), now[kind]
        return [key for key in {**new, **old} if old.get(key) != new.get(key)]

    if keys := changed("settings"):
        old, new = before.get("settings", {}), now["settings"]
        what = "other settings: " + "; ".join(f"{key} was {old.get(key)!r}, is {new.get(key)!r}" for key in keys[:5])
    elif names := changed("data"):
        what = f"other data: {len(names)} subjects differ ({', '.join(names[:5])})"
    else:
        return
    raise InputError(f"The run in {path} began with {what}. Change that back, or choose another output_dir.")
