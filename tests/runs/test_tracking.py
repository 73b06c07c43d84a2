"""Runs as MLflow shows them, in a real SQLite store and on a real server."""

import json
import os
import re
import shutil
import socket
import sys
from pathlib import Path
from unittest.mock import Mock

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from mlflow.pyfunc import scoring_server

from custom.errors import InputError
from custom.files import read_csv
from custom.runs import tracking
from custom.runs.store import open_default_store
from tests.commands import BUNDLES, evaluate, infer, metrics_of, study, train
from tests.servers import free_port, serving
from tests.toy import ToyLoss, write_cohort

TOY = Path(__file__).parents[1] / "toy_bundle"
QUICK = {"report#sections": [], "steps#audit": False}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("cohort"))


@pytest.fixture(scope="module")
def home(empty_store, tmp_path_factory):
    return Path(shutil.copyfile(empty_store, tmp_path_factory.mktemp("home") / "mlflow.db")).parent


@pytest.fixture
def store(home, monkeypatch, request):
    """The default store, with an experiment for this test alone."""
    monkeypatch.setenv("CLINICAL_BUNDLES_HOME", str(home))
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", request.node.name)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    return Store(f"sqlite:///{home / 'mlflow.db'}", request.node.name)


class Store:
    def __init__(self, uri, experiment):
        self.uri, self.experiment = uri, experiment

    @property
    def client(self):
        return mlflow.MlflowClient(self.uri)

    def runs(self):
        experiment = self.client.get_experiment_by_name(self.experiment)
        found = self.client.search_runs([experiment.experiment_id]) if experiment else []
        return sorted(found, key=lambda run: run.info.start_time)

    def curve(self, run):
        return sorted((m.step, m.value) for m in self.client.get_metric_history(run.info.run_id, "train_loss"))

    def model(self, run):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", self.uri)
            return mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")


def history(run):
    return list(read_csv(run / "history.csv")[["epoch", "train_loss"]].itertuples(index=False, name=None))


def at_step(monkeypatch, step, action):
    """Do something in the middle of training, whose epochs have three steps."""
    forward, calls = ToyLoss.forward, iter(range(1, 1000))

    def interrupted(*arguments):
        if next(calls) == step:
            action()
        return forward(*arguments)

    monkeypatch.setattr(ToyLoss, "forward", interrupted)


def test_training_and_evaluation_log_what_their_folders_hold(store, cohort, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = train(TOY, cohort, tmp_path / "first", seed=3, **QUICK)
    other = write_cohort(tmp_path / "other", subjects=12)
    scored = evaluate(folder, other, tmp_path / "scored")
    infer(folder, other, tmp_path / "untracked", **QUICK)

    run, evaluation = store.runs()
    assert (run.info.run_name, run.info.status) == ("first", "FINISHED")
    assert {"seed": "3", "epochs": "4", "learning_rate": "0.03"}.items() <= run.data.params.items()
    assert run.data.tags["version.torch"] == torch.__version__
    assert store.curve(run) == history(folder)
    assert run.data.metrics["auroc"] == metrics_of(folder)["auroc"]
    assert run.data.metrics["accuracy_low"] == metrics_of(folder)["intervals"]["accuracy"][0]
    sent = [file for file in (home / "mlartifacts").rglob("*") if file.is_file() and file.suffix != ".pt"]
    assert {"report.html", "metrics.json", "README.md"} <= {file.name for file in sent}
    assert evaluation.data.tags["part"] == "evaluation" and metrics_of(scored)["about"]["seen_in_training"]
    # MLflow records where the library lies, and that path may look like a subject's name.
    assert not [file for file in sent if re.search(r"\bs\d+\b", file.read_text().replace(str(BUNDLES.parent), ""))]
    assert run.info.artifact_uri.startswith(home.as_uri()) and not (tmp_path / "mlruns").exists()
    assert evaluation.data.metrics["f1"] == metrics_of(scored)["f1"]
    assert evaluation.data.tags["data"] != run.data.tags["data"]


def test_logged_model_predicts_from_paths_after_the_run_is_deleted(store, cohort, tmp_path):
    folder = train(TOY, cohort, tmp_path / "run", **QUICK)
    expected = read_csv(infer(folder, cohort, tmp_path / "out", **QUICK) / "predictions.csv").set_index("subject")
    shutil.rmtree(folder)

    model = store.model(store.runs()[0])
    table = pd.DataFrame({"subject": ["b", "a"], "image": [cohort / "s1.npy", cohort / "s0.npy"]})
    assert model.predict(table)["p_sick"].tolist() == expected["p_sick"][["s1", "s0"]].tolist()
    assert model.predict(str(cohort))["prediction"].tolist() == expected["prediction"].tolist()
    model.predict([str(cohort / "subjects.csv")], params={"output_dir": str(tmp_path / "kept")})
    assert (tmp_path / "kept" / "report.html").is_file()
    with pytest.raises(InputError, match="absent"):
        model.predict([str(tmp_path / "absent.npy")])
    one, two = str(cohort / "s0.npy"), str(cohort / "s1.npy")
    for body, names in [
        ({"inputs": one}, ["s0"]),
        ({"inputs": [one, two]}, ["s0", "s1"]),
        ({"inputs": {"image": one}}, ["s0"]),
        ({"inputs": {"subject": ["a", "b"], "image": [two, one]}}, ["s1", "s0"]),
        ({"instances": [{"subject": "a", "image": two}]}, ["s1"]),
        ({"dataframe_records": [{"subject": "a", "image": two}]}, ["s1"]),
    ]:
        answer = scoring_server.invocations(json.dumps(body), "application/json", model, None).response
        assert [row["p_sick"] for row in json.loads(answer)["predictions"]] == expected["p_sick"][names].tolist()
    files = Path(store.client.get_logged_model(model.model_id).artifact_location.removeprefix("file://"))
    assert (files / "MLmodel").is_file() and not list(files.rglob("*.pkl"))


@pytest.mark.parametrize("links", [True, False], ids=["with links", "as on Windows"])
def test_the_store_moves_out_of_the_cache_with_its_runs(links, store, cohort, empty_store, tmp_path, monkeypatch):
    (cache := tmp_path / ".cache" / "clinical-bundles").mkdir(parents=True)
    shutil.copyfile(empty_store, cache / "mlflow.db")
    if not links:
        monkeypatch.setattr(os, "symlink", Mock(side_effect=OSError("A required privilege is not held")))
    train(TOY, cohort, tmp_path / "old", epochs=1, tracking_uri=f"sqlite:///{cache / 'mlflow.db'}", **QUICK)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("CLINICAL_BUNDLES_HOME", "MLFLOW_TRACKING_URI", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    moved = Store(open_default_store(), store.experiment)
    assert (cache / "mlflow.db").samefile(tmp_path / ".local/share/clinical-bundles/mlflow.db") == links
    assert any((cache / "mlartifacts").iterdir())
    shutil.rmtree(cache)
    [run] = moved.runs()
    assert moved.curve(run) == history(tmp_path / "old")
    assert "report.html" in [file.path for file in moved.client.list_artifacts(run.info.run_id)]
    assert len(moved.model(run).predict(str(cohort))) == 30


def test_folds_are_children_of_their_study(store, cohort, tmp_path):
    folder = study("CrossValidation", TOY, cohort, tmp_path / "cv", folds=2, epochs=2, tracking="mlflow", **QUICK)
    parent, *folds = store.runs()
    assert [run.info.run_name for run in folds] == ["fold0", "fold1"]
    assert {run.data.tags["mlflow.parentRunId"] for run in folds} == {parent.info.run_id}
    assert {run.info.status for run in (parent, *folds)} == {"FINISHED"}
    assert parent.data.metrics["auroc"] == metrics_of(folder)["auroc"]


def test_failed_run_is_marked_and_its_continuation_is_the_same_run(store, cohort, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        at_step(patch, 8, lambda: 1 / 0)
        # As if killed: the second epoch is never sent.
        queue = tracking.Tracker._queue
        patch.setattr(tracking.Tracker, "_queue", lambda self, values, step: step == 2 or queue(self, values, step))
        train(TOY, cohort, tmp_path / "run", **QUICK)
    [failed] = store.runs()
    assert (failed.info.status, failed.data.tags["error"]) == ("FAILED", "ZeroDivisionError")

    folder = train(TOY, cohort, tmp_path / "run", **QUICK)
    [run] = store.runs()
    assert (run.info.run_id, run.info.status) == (failed.info.run_id, "FINISHED")
    assert "error" not in run.data.tags
    assert store.curve(run) == history(folder)


def test_monais_own_flag_gives_one_run_and_a_clean_bundle(store, cohort, tmp_path):
    folder = train(TOY, cohort, tmp_path / "run", tracking="mlflow", run_name="named", **QUICK)
    out = infer(folder, cohort, tmp_path / "out", tracking="mlflow", **QUICK)
    assert [run.info.run_name for run in store.runs()] == ["named", "out"]
    assert len(read_csv(out / "predictions.csv")) == 30
    assert not list(tmp_path.rglob("*.db"))
    assert "MLFlowHandler" not in (folder / "configs" / "train.json").read_text()


def test_the_setting_wins_over_the_variable_and_either_switches_off(store, cohort, tmp_path, monkeypatch):
    train(TOY, cohort, tmp_path / "a", epochs=1, tracking_uri="off", **QUICK)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "off")
    train(TOY, cohort, tmp_path / "b", epochs=1, **QUICK)
    train(TOY, cohort, tmp_path / "c", epochs=1, tracking_uri=store.uri, **QUICK)
    assert [run.info.run_name for run in store.runs()] == ["c"]


@pytest.mark.parametrize("listening", [False, True], ids=["refuses", "never answers"])
def test_server_that_is_down_costs_a_study_one_warning(listening, cohort, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(tracking._ENVIRONMENT, "MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        uri = f"http://me:secret@127.0.0.1:{port.getsockname()[1]}"
        folder = study("CrossValidation", TOY, cohort, tmp_path / "cv", folds=2, epochs=1, tracking_uri=uri, **QUICK)
    warnings = [line for line in capsys.readouterr().err.splitlines() if "MLflow" in line]
    assert len(warnings) == 1 and "secret" not in warnings[0]
    assert np.isfinite(metrics_of(folder)["auroc"])


@pytest.mark.whole_system
def test_real_server_gets_the_run_and_may_die_in_the_next(store, cohort, empty_store, tmp_path, monkeypatch, capsys):
    shutil.copyfile(empty_store, tmp_path / "server.db")
    port = free_port()
    server = Store(f"http://127.0.0.1:{port}", store.experiment)
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    command += ["--backend-store-uri", f"sqlite:///{tmp_path / 'server.db'}"]
    log = tmp_path / "server.log"
    with serving(command, f"{server.uri}/health", log, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false") as kill:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri)
        folder = train(TOY, cohort, tmp_path / "run", **QUICK)
        [run] = server.runs()
        assert run.info.status == "FINISHED" and server.curve(run) == history(folder)
        assert len(server.model(run).predict(str(cohort))) == 30
        assert "Warning: MLflow" not in capsys.readouterr().err

        at_step(monkeypatch, 5, kill)
        orphan = train(TOY, cohort, tmp_path / "orphan", **QUICK)
    assert capsys.readouterr().err.count("Warning: MLflow") == 1
    assert json.loads((orphan / "run.json").read_text())["mlflow_run"]
    assert metrics_of(orphan)["auroc"] == metrics_of(folder)["auroc"]
    assert store.runs() == []
