"""What all bundles share, through the commands, on a toy classifier."""

import json
import shutil
import sys

import pandas as pd
import pytest
import torch
from filelock import FileLock

from custom.files import read_csv
from tests.commands import evaluate, infer, metrics_of, study, train
from tests.toy import NO_PLOTS, TOY, write_cohort


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("data"), classes=("$1+1", "<b>grade#1"))


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    """Trained with an overlay that changes the network, then moved."""
    folder = tmp_path_factory.mktemp("run")
    (folder / "wide.json").write_text(json.dumps({"width": 9, "network_def#width": "@width"} | NO_PLOTS))
    train(TOY, data, folder / "first", folder / "wide.json", positive_class="<b>grade#1")
    return (folder / "first").rename(folder / "moved")


def test_a_trained_bundle_predicts_alone_what_it_predicted_in_training(run, data, tmp_path):
    before = read_csv(run / "predictions.csv").set_index("subject")
    after = read_csv(infer(run, data, tmp_path) / "predictions.csv").set_index("subject")
    assert list(after) == ["prediction", "p_$1+1", "p_<b>grade#1", "label"]
    pd.testing.assert_frame_equal(after.loc[before.index], before)
    assert torch.load(run / "models" / "model.pt", weights_only=True)["head.weight"].shape == (2, 9)
    assert json.loads((run / "configs" / "metadata.json").read_text())["format_version"] == 1
    assert not [file for file in (run / "configs").iterdir() if str(data) in file.read_text()]
    assert "<b>" not in (run / "report.html").read_text()


def test_evaluation_flags_the_training_subjects_even_under_other_names(run, data, tmp_path):
    table = pd.read_csv(data / "subjects.csv")
    table.assign(subject="new_" + table["subject"], image=f"{data}/" + table["image"]).to_csv(
        tmp_path / "subjects.csv", index=False
    )
    about = metrics_of(evaluate(run, tmp_path / "subjects.csv", tmp_path / "out"))["about"]
    trained = read_csv(run / "splits.csv").query("split == 'train'")["subject"]
    assert sorted(about["seen_in_training"]) == sorted("new_" + trained)
    assert metrics_of(run)["about"]["seen_in_training"] == []


def test_bad_scans_do_not_stop_inference_but_fail_it(run, data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    (copy / "s0.npy").write_bytes(b"damaged")
    (copy / "s5.npy").unlink()
    with pytest.raises(SystemExit, match=r"2 subjects failed"):
        infer(run, copy, tmp_path / "out")
    assert read_csv(tmp_path / "out" / "errors.csv")["subject"].tolist() == ["s0", "s5"]
    assert len(read_csv(tmp_path / "out" / "predictions.csv")) == 28
    with pytest.raises(SystemExit, match=r"s0"):
        infer(run, copy / "s0.npy", tmp_path / "one")
    with pytest.raises(SystemExit, match=r"(?s)s5.*s0.*\nerror: 2 problems"):
        train(TOY, copy, tmp_path / "run", positive_class="<b>grade#1")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rat": 1}, "no setting 'learning_rat'. Did you mean 'learning_rate'"),
        ({"epochs": 0}, "epochs is 0, but must be a whole number"),
        ({"official_split": "no"}, "official_split is 'no', but must be true or false"),
        ({"weight_decay": "0,1"}, "must be a number"),
        ({"size": "huge"}, "tiny, small or base"),
        ({"device": "cuda:99"}, "device is 'cuda:99'"),
        ({}, "--positive_class"),
    ],
)
def test_a_wrong_setting_is_one_line(data, tmp_path, settings, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}.*$"):
        train(TOY, data, tmp_path, **settings)


def test_inputs_finished_runs_and_busy_folders_are_not_written_to(run, data, tmp_path):
    with pytest.raises(SystemExit, match="holds a finished run"):
        train(TOY, data, run)
    with pytest.raises(SystemExit, match="output_dir is the dataset_dir"):
        infer(run, data, data)
    with FileLock(tmp_path / ".lock"), pytest.raises(SystemExit, match="Another run is using"):
        infer(run, data, tmp_path)
    with pytest.raises(SystemExit, match="Cannot write to output_dir"):
        infer(run, data, data / "subjects.csv" / "out")


def test_weights_that_are_missing_or_do_not_fit_are_refused(run, data, tmp_path):
    with pytest.raises(SystemExit, match="no weights at"):
        infer(TOY, data, tmp_path)
    with pytest.raises(SystemExit, match="do not fit"):
        infer(run, data, tmp_path, width=3)


def test_a_folder_named_like_a_number_keeps_its_name(run, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["monai.bundle", "run", "--output_dir", "2024_01"])
    infer(run, data, "202401")
    assert (tmp_path / "2024_01" / "predictions.csv").exists()


def test_folds_run_as_separate_jobs_pool_to_the_whole_studys_result(tmp_path):
    data, settings = write_cohort(tmp_path / "data"), NO_PLOTS | {"folds": 2, "epochs": 1}
    whole = study("CrossValidation", TOY, data, tmp_path / "whole", **settings)
    jobs = study("CrossValidation", TOY, data, tmp_path / "jobs", fold=1, **settings)
    assert [path.name for path in jobs.iterdir()] == ["fold1"]
    with pytest.raises(SystemExit, match="seed was 0, is 1"):
        study("CrossValidation", TOY, data, jobs, seed=1, **settings)
    assert not (jobs / "fold0").exists()
    study("CrossValidation", TOY, data, jobs, fold=0, **settings)
    predictions = read_csv(whole / "predictions.csv")
    pd.testing.assert_frame_equal(read_csv(jobs / "predictions.csv"), predictions)
    assert sorted(predictions["subject"]) == sorted(f"s{number}" for number in range(30))
    assert predictions["fold"].tolist() == read_csv(whole / "splits.csv")["fold"].tolist()

    later = study("CrossValidation", TOY, data, tmp_path / "later", pretrained=str(whole), **settings)
    assert metrics_of(later)["about"]["seen_in_training"] == []
    leaky = study("CrossValidation", TOY, data, tmp_path / "leaky", pretrained=str(whole / "fold0"), **settings)
    assert len(metrics_of(leaky)["about"]["seen_in_training"]) == 15
