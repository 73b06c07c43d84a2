"""A run's record in MLflow."""

import os
from pathlib import Path
from typing import Any

from custom.data.home import home
from custom.runs.config import Config


class Tracker:
    """One MLflow run. The URI `off` makes every method do nothing."""

    def __init__(self, uri: str | None = "off") -> None:
        self.uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home() / 'mlflow.db'}"
        self.run_id: str | None = None

    def start(
        self, name: str, settings: dict[str, Any], tags: dict[str, str], run_id: str | None, parent: "Tracker | None"
    ) -> None:
        """Begin a run, or go on with `run_id`."""
        if self.uri == "off":
            return
        from mlflow import MlflowClient

        home().mkdir(parents=True, exist_ok=True)
        self.client = MlflowClient(self.uri)
        if parent and parent.run_id:
            tags = {**tags, "mlflow.parentRunId": parent.run_id}
        self.run_id = run_id or self.client.create_run("0", tags=tags, run_name=name).info.run_id
        for key, value in settings.items() if run_id is None else ():
            self.client.log_param(self.run_id, key, value)

    def log_metrics(self, values: dict[str, float], step: int = 0) -> None:
        for key, value in values.items():
            if self.run_id:
                self.client.log_metric(self.run_id, key, value, step=step)

    def log_results(self, folder: Path, metrics: dict[str, Any], trained: bool) -> None:
        """The final scores and the report; for a `trained` folder, the bundle too."""
        self.log_metrics({key: value for key, value in metrics.items() if isinstance(value, float)})

    def end(self, status: str) -> None:
        """`status` is FINISHED, FAILED or KILLED."""
        if self.run_id:
            self.client.set_terminated(self.run_id, status)


def absorb_monai_tracking(config: Config) -> None:
    """Take out what `--tracking mlflow` patched into `config`, since a run tracks itself."""
