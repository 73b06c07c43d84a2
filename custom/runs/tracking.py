"""A run's record in MLflow. If tracking fails, the run prints a warning and goes on."""

import logging
import math
import os
import platform
import re
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from monai.bundle.utils import DEFAULT_HANDLERS_ID

from custom import __version__
from custom.errors import root_cause
from custom.files import read_csv
from custom.runs.config import Config, literal
from custom.runs.sharing import share_bundle, share_scores
from custom.runs.store import ARTIFACTS, connect, database_of, default_uri

if TYPE_CHECKING:  # MLflow takes over a second to import, and inference is not tracked
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Run

OFF = "off"
# Curves are sent at most this often, since an epoch can be shorter than a request.
_SEND_SECONDS = 3
# After a failure the store is left alone for this long; the end of the run tries once more.
_REST_SECONDS = 300
# Unless the user has set them. MLflow's own defaults retry for four minutes and wait for two.
_ENVIRONMENT = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_HTTP_RESPECT_RETRY_AFTER_HEADER": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
_PACKAGES = ("monai", "torch", "pytorch-ignite", "numpy", "scipy", "scikit-learn", "pandas", "nibabel", "pydicom")


class Tracker:
    """One MLflow run. The URI `off` makes every method do nothing.

    A study's folds have its tracker as `parent`. They use its store, and after a failure all of them pause together.
    """

    _client: "MlflowClient"
    _experiment: str

    def __init__(self, uri: str | None, parent: "Tracker | None" = None, **names: str) -> None:
        self.uri, self._names = uri or default_uri(), names
        self.run_id: str | None = None
        self._parent = parent if parent and parent.uri != OFF else None
        self._root: Tracker = self._parent._root if self._parent else self
        self._live = False
        self._unsent: list[Metric] = []
        self._steps: set[int] = set()
        self._sent_at = self._failed_at = -math.inf

    def start(self, name: str, settings: dict[str, Any], tags: dict[str, str], run_id: str | None) -> None:
        """Begin a run, or go on with `run_id`."""
        # Kept even if the store is out of reach now, so that a later continuation finds its run.
        self.run_id, parent = run_id, self._parent
        if self.uri.lower() in (OFF, "false") or self._resting() or (parent and not parent._live):
            return
        with self._guarded():
            from mlflow.entities import Param

            self._client = parent._client if parent else connect(self.uri)
            run = self._earlier(run_id)
            if run:
                self._client.update_run(run.info.run_id, "RUNNING")
                if "error" in run.data.tags:
                    self._client.delete_tag(run.info.run_id, "error")
            else:
                run = self._create(name, tags, parent)
            self.run_id, self._experiment, self._live = run.info.run_id, run.info.experiment_id, True
            # MLflow refuses to change a parameter.
            params = [Param(key, str(value)) for key, value in settings.items() if key not in run.data.params]
            self._client.log_batch(run.info.run_id, params=params)

    def log_metrics(self, values: dict[str, float], step: int = 0) -> None:
        if not self._live:
            return
        self._queue(values, step)
        if time.monotonic() - self._sent_at > _SEND_SECONDS and not self._resting():
            with self._guarded():
                self._send()

    def log_results(self, folder: Path, metrics: dict[str, Any], report: Any) -> None:
        """The scores, and after a training the bundle: nothing that shows or names a patient."""
        trained = "trained_on" in metrics["about"]
        if not self._live or not self._may_try():
            return
        with self._guarded(), tempfile.TemporaryDirectory() as scratch:
            if trained:
                self._queue_earlier_epochs(folder / "history.csv")
            self._queue(_scores(metrics), 0)
            self._send()
            share_scores(folder, metrics, files := Path(scratch) / "files")
            if report:
                report.of_scores(files)
            self._client.log_artifacts(self._id, str(files))
            if trained:
                self._log_model(folder, Path(scratch))

    def end(self, error: BaseException | None) -> None:
        if self._live and self._may_try():
            with self._guarded():
                self._send()
                if isinstance(error, Exception):  # its message may name subjects and files
                    self._client.set_tag(self._id, "error", type(root_cause(error)).__name__)
                status = "FAILED" if isinstance(error, Exception) else "KILLED" if error else "FINISHED"
                self._client.set_terminated(self._id, status)
        self._live = False

    @property
    def _id(self) -> str:
        return str(self.run_id)

    def _earlier(self, run_id: str | None) -> "Run | None":
        """The run to go on with, unless it was deleted or lies in another store."""
        from mlflow import MlflowException

        try:
            run = self._client.get_run(run_id) if run_id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run and run.info.lifecycle_stage == "active" else None

    def _create(self, name: str, tags: dict[str, str], parent: "Tracker | None") -> "Run":
        tags = tags | {f"version.{package}": version for package, version in _versions().items()}
        if parent:
            return self._client.create_run(
                parent._experiment, tags=tags | {"mlflow.parentRunId": parent._id}, run_name=name
            )
        names = self._names
        experiment = names.get("experiment_name") or os.environ.get("MLFLOW_EXPERIMENT_NAME") or tags["bundle"]
        return self._client.create_run(self._experiment_id(experiment), tags=tags, run_name=names.get("run_name", name))

    def _experiment_id(self, name: str) -> str:
        from mlflow import MlflowException

        if self._client.get_experiment_by_name(name) is None:
            # A SQLite store would put its files under the working directory of whichever run came first.
            database = database_of(self.uri)
            location = (database.parent / ARTIFACTS).as_uri() if database else None
            with suppress(MlflowException):  # another run has just made it
                return self._client.create_experiment(name, location)
        experiment: Any = self._client.get_experiment_by_name(name)
        if experiment.lifecycle_stage != "active":
            raise ValueError(f"the experiment {name} was deleted; restore it, or set MLFLOW_EXPERIMENT_NAME")
        return experiment.experiment_id

    def _queue(self, values: Mapping[str, float], step: int) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self._steps.add(step)
        self._unsent += [Metric(re.sub(r"[^\w\- ]", "_", key), float(v), now, step) for key, v in values.items()]

    def _queue_earlier_epochs(self, history: Path) -> None:
        """Queue the epochs in `history` that the store lacks, because the run was killed before it sent them."""
        rows = {int(row.pop("epoch")): row for row in read_csv(history).to_dict("records")} if history.exists() else {}
        if missing := rows.keys() - self._steps:
            for epoch in missing - {metric.step for metric in self._client.get_metric_history(self._id, "train_loss")}:
                self._queue({str(key): value for key, value in rows[epoch].items() if not math.isnan(value)}, epoch)

    def _send(self) -> None:
        if self._unsent:
            self._client.log_batch(self._id, metrics=self._unsent)
        self._unsent, self._sent_at = [], time.monotonic()

    def _log_model(self, folder: Path, scratch: Path) -> None:
        from mlflow import pyfunc
        from mlflow.entities import LoggedModelOutput
        from mlflow.models import Model, ModelSignature
        from mlflow.types import ParamSchema, ParamSpec

        share_bundle(folder, scratch / "bundle")
        model = self._client.create_logged_model(self._experiment, "model", source_run_id=self._id)
        pyfunc.save_model(
            scratch / "model",
            python_model=str(Path(__file__).with_name("mlflow_model.py")),
            artifacts={"bundle": str(scratch / "bundle")},
            signature=ModelSignature(params=ParamSchema([ParamSpec("output_dir", "string", "")])),
            # Not this package: on PyPI its name would be a stranger's.
            pip_requirements=[f"{name}=={_versions()[name].split('+')[0]}" for name in ("mlflow", *_PACKAGES)],
            mlflow_model=Model(run_id=self._id, model_uuid=model.model_id, model_id=model.model_id),
        )
        for cached in (scratch / "model").rglob("__pycache__"):
            shutil.rmtree(cached)
        self._client.log_model_artifacts(model.model_id, str(scratch / "model"))
        self._client.finalize_logged_model(model.model_id, "READY")
        self._client.log_outputs(self._id, [LoggedModelOutput(model.model_id, step=0)])

    def _resting(self) -> bool:
        return time.monotonic() - self._root._failed_at < _REST_SECONDS

    def _may_try(self) -> bool:
        """At its end a run tries the store once more, unless a request has only just failed."""
        return time.monotonic() - self._root._failed_at > 2

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        added = {name: value for name, value in _ENVIRONMENT.items() if name not in os.environ}
        os.environ.update(added)
        disabled = logging.root.manager.disable
        logging.disable(logging.WARNING)  # MLflow, urllib3 and alembic each narrate their retries and migrations
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except Exception as error:
            if self._root._failed_at == -math.inf:
                store, reason = (re.sub(r"//[^/@\s]*@", "//", str(text)) for text in (self.uri, error))
                print(
                    f"Warning: MLflow at {store} failed ({' '.join(reason.split())[:200]}). The run goes on, and its "
                    "folder will hold all results. `--tracking_uri off` switches tracking off.",
                    file=sys.stderr,
                    flush=True,
                )
            self._root._failed_at = time.monotonic()
        finally:
            logging.disable(disabled)
            for name in added:
                os.environ.pop(name, None)


def absorb_monai_tracking(config: Config) -> dict[str, str]:
    """Take out what `--tracking mlflow` patched into `config`, since a run tracks itself. Returns the names given."""
    given = {key: config.pop(key, None) for key in ("experiment_name", "run_name")}
    names = {key: str(name) for key, name in given.items() if name not in (None, "monai_experiment")}
    if "is_not_rank0" not in config:
        return names
    del config["is_not_rank0"]
    config.pop("save_execute_config", None)
    config["tracking_uri"] = config.get("tracking_uri") or literal(default_uri())
    for ids in DEFAULT_HANDLERS_ID.values():
        *section, engine_id = ids["id"].split("#")
        owner = config.get(section[0], {}) if section else config
        engine = owner.get(engine_id, {})
        for holder, key in ((owner, "handlers"), (engine, "train_handlers"), (engine, "val_handlers")):
            if isinstance(holder.get(key), list):
                holder[key] = [handler for handler in holder[key] if not _is_monais(handler)]
                if holder is engine and not holder[key]:
                    del holder[key]
    return names


def _is_monais(handler: Any) -> bool:
    return isinstance(handler, dict) and handler.get("_disabled_") == "@is_not_rank0"


def _scores(metrics: dict[str, Any]) -> dict[str, float]:
    scores = {name: value for name, value in metrics.items() if isinstance(value, float)}
    for name, interval in metrics.get("intervals", {}).items():
        ends = zip(("low", "high"), interval or (), strict=False)
        scores |= {f"{name}_{end}": value for end, value in ends if isinstance(value, float)}
    return scores


@cache
def _versions() -> dict[str, str]:
    found = {name: metadata.version(name) for name in ("mlflow", *_PACKAGES)}
    return {"clinical-bundles": __version__, "python": platform.python_version(), **found}
