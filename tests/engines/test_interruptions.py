import errno
import json
import os
import runpy
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from custom.files import read_csv
from tests.commands import train
from tests.forking import forked
from tests.toy import NO_PLOTS, TOY, ToyLoss, write_cohort

SETTINGS = NO_PLOTS | {"epochs": 5, "keep": "best"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    return train(TOY, data, tmp_path_factory.mktemp("unbroken"), **SETTINGS)


def assert_same_run(one, other):
    for name in ("history.csv", "predictions.csv"):
        assert (one / name).read_text() == (other / name).read_text()
    torch.testing.assert_close(*(torch.load(run / "models" / "model.pt") for run in (one, other)), rtol=0, atol=0)


def at_step(patch, step, action):
    forward, calls = ToyLoss.forward, iter(range(1, 999))

    def interrupted(*arguments):
        if next(calls) == step:
            action()
        return forward(*arguments)

    patch.setattr(ToyLoss, "forward", interrupted)


def test_workers_change_nothing(data, unbroken, tmp_path):
    assert_same_run(train(TOY, data, tmp_path, num_workers=2, **SETTINGS), unbroken)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_goes_on_to_the_same_end(data, unbroken, tmp_path, stop, capsys):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="Stopped"):
        at_step(patch, 11, lambda: signal.raise_signal(stop))
        train(TOY, data, tmp_path, **SETTINGS)
    signal.signal(signal.SIGINT, handler)
    with pytest.raises(SystemExit, match=r"learning_rate was 0\.03, is 0\.5"):
        train(TOY, data, tmp_path, learning_rate=0.5, **SETTINGS)
    changed = write_cohort(tmp_path / "changed")
    np.save(changed / "s7.npy", np.ones(4, "float32"))
    with pytest.raises(SystemExit, match=r"1 subjects differ \(s7\)"):
        train(TOY, changed, tmp_path, **SETTINGS)
    assert_same_run(train(TOY, data, tmp_path, **SETTINGS), unbroken)
    assert "Going on after epoch 3" in capsys.readouterr().out


def monais_command(*words):
    sys.argv[1:] = words
    runpy.run_module("monai.bundle", run_name="__main__")


def test_a_killed_process_leaves_a_run_that_goes_on(data, tmp_path):
    settings = NO_PLOTS | {"epochs": 30, "val_interval": 10}
    flags = {"config_file": TOY / "configs" / "train.json", "dataset_dir": data, "output_dir": tmp_path / "killed"}
    flags |= {name: json.dumps(value) for name, value in settings.items()}
    with forked(monais_command, "run", *(f"--{name}={value}" for name, value in flags.items())) as process:
        while process.is_alive() and not (tmp_path / "killed" / "checkpoint.pt").exists():
            time.sleep(0.005)
    assert process.exitcode == -signal.SIGKILL
    assert not (tmp_path / "killed" / "metrics.json").exists()
    assert_same_run(*(train(TOY, data, tmp_path / name, **settings) for name in ("killed", "unbroken")))


def test_a_full_disk_leaves_the_last_checkpoint(data, unbroken, tmp_path):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="disk is full"):
        at_step(patch, 8, lambda: patch.setattr(Path, "write_bytes", write_half))
        train(TOY, data, tmp_path, **SETTINGS)
    assert torch.load(tmp_path / "checkpoint.pt")["epoch"] == 2
    assert_same_run(train(TOY, data, tmp_path, **SETTINGS), unbroken)


def test_running_out_of_gpu_memory_names_the_setting(data, tmp_path, monkeypatch):
    def run_out():
        raise torch.OutOfMemoryError

    at_step(monkeypatch, 1, run_out)
    with pytest.raises(SystemExit, match="Lower batch_size"):
        train(TOY, data, tmp_path)


def test_a_loss_that_is_not_finite_names_the_batch(tmp_path):
    data = write_cohort(tmp_path / "data", split=["train"] * 24 + ["validation"] * 6)
    np.save(data / "s7.npy", np.full(4, np.nan, "float32"))
    with pytest.raises(SystemExit, match=r"not finite in epoch 1, on the subjects .*s7\b"):
        train(TOY, data, tmp_path / "run")
    assert not (tmp_path / "run" / "checkpoint.pt").exists()


def test_patience_stops_training_and_the_best_epoch_is_kept(data, tmp_path):
    settings = SETTINGS | {"epochs": 30, "train#best#patience": 2}
    history = read_csv(train(TOY, data, tmp_path, **settings) / "history.csv")
    best = history["epoch"][history["val_auroc"].idxmax()]
    assert history["epoch"].max() == best + 2
    weights = torch.load(tmp_path / "models" / "model.pt")
    assert weights["body.1.num_batches_tracked"] == 3 * best
