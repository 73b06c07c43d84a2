"""What all bundles share, through the commands, on a toy classifier."""

import json
import re
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from filelock import FileLock

from custom.__main__ import main
from custom.data import read_cohort
from custom.data.identity import already_seen, read_seen, remember
from custom.files import read_csv, read_npz
from custom.results import ClassifierResults
from custom.runs import predict
from tests.commands import evaluate, infer, metrics_of, study, train
from tests.toy import NO_PLOTS, TOY, LoadVectord, ToyNet, write_cohort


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
    assert list(after) == ["prediction", "p_$1+1", "p_<b>grade#1", "candidates", "label", "warning"]
    pd.testing.assert_frame_equal(after.loc[before.index], before)
    assert torch.load(run / "models" / "model.pt", weights_only=True)["head.weight"].shape == (2, 9)
    assert json.loads((run / "configs" / "metadata.json").read_text())["format_version"] == 3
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
        ({"ensemble": "runs"}, "no setting 'ensemble'"),
        ({"repeats": 3}, "makes no use of the setting repeats"),
        ({}, "--positive_class"),
    ],
)
def test_a_wrong_setting_is_one_line(data, tmp_path, settings, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}.*$"):
        train(TOY, data, tmp_path, **settings)


def test_inputs_finished_runs_and_busy_folders_are_not_written_to(run, data, tmp_path):
    with pytest.raises(SystemExit, match="holds a finished run"):
        train(TOY, data, run, positive_class="<b>grade#1")
    with pytest.raises(SystemExit, match="output_dir is the dataset_dir"):
        infer(run, data, data)
    with FileLock(tmp_path / ".lock"), pytest.raises(SystemExit, match="Another run is using"):
        infer(run, data, tmp_path)
    with pytest.raises(SystemExit, match="Cannot write to output_dir"):
        infer(run, data, data / "subjects.csv" / "out")


@pytest.mark.parametrize("name", ["cohort.csv", "predictions.csv", "run.json", "figures/roc.svg"])
def test_a_users_file_in_the_output_folder_is_never_replaced(run, data, tmp_path, name):
    (mine := tmp_path / name).parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    draw = "$lambda page: page.figure(__import__('matplotlib.figure').figure.Figure(), 'roc', '')"
    with pytest.raises(SystemExit, match=f"{name} is in the way"):
        infer(run, data, tmp_path, **{"report#sections": [draw]})
    assert mine.read_text() == "mine"


def test_results_never_land_among_a_subjects_scans_but_may_among_other_files(run, data, tmp_path):
    (tmp_path / "p1").mkdir()
    shutil.copy(data / "s0.npy", tmp_path / "p1")
    (table := tmp_path / "mine.csv").write_text("subject,image\np1,p1/s0.npy\n")
    with pytest.raises(SystemExit, match="p1 holds scans"):
        infer(run, table, tmp_path)
    assert len(read_csv(infer(run, data, tmp_path) / "predictions.csv")) == 30


def test_inference_goes_on_with_the_new_changed_and_failed_subjects_and_keeps_the_rest(
    run, data, tmp_path, monkeypatch
):
    whole = read_csv(infer(run, data, tmp_path / "whole") / "predictions.csv").set_index("subject")
    copy, out, read = shutil.copytree(data, tmp_path / "data"), tmp_path / "out", []
    table, load = pd.read_csv(copy / "subjects.csv"), LoadVectord.__call__
    monkeypatch.setattr(LoadVectord, "__call__", lambda self, item: read.append(item["subject"]) or load(self, item))
    table[:5].to_csv(copy / "subjects.csv", index=False)
    np.save(copy / "s1.npy", np.zeros(4, "float32"))
    (copy / "s2.npy").write_bytes(b"damaged")
    with pytest.raises(SystemExit, match="1 subjects failed"):
        infer(run, copy, out)

    read.clear()
    shutil.copytree(data, copy, dirs_exist_ok=True)
    table[1:7].to_csv(copy / "subjects.csv", index=False)
    infer(run, copy, out)
    assert read == ["s1", "s2", "s5", "s6"] and not (out / "errors.csv").exists()
    pd.testing.assert_frame_equal(read_csv(out / "predictions.csv").set_index("subject"), whole[1:7])
    table[7:8].to_csv(copy / "more.csv", index=False)
    infer(run, copy / "more.csv", out)
    pd.testing.assert_frame_equal(read_csv(out / "predictions.csv").set_index("subject"), whole[1:8])
    assert metrics_of(out)["about"]["subjects"] == len(read_npz(out / "embeddings.npz")["disease"]) == 7

    with pytest.raises(SystemExit, match="began with other settings: precision"):
        infer(run, copy, out, precision="bfloat16")
    other = shutil.copytree(run, tmp_path / "other")
    torch.save({k: v * 2 for k, v in torch.load(run / "models" / "model.pt").items()}, other / "models" / "model.pt")
    with pytest.raises(SystemExit, match="began with another model"):
        infer(other, copy, out)


def test_a_fault_in_writing_one_subjects_results_spares_the_others(run, data, tmp_path, monkeypatch):
    add = ClassifierResults.add
    monkeypatch.setattr(ClassifierResults, "add", lambda *given: {}[0] if given[1]["subject"] == "s3" else add(*given))
    with pytest.raises(SystemExit, match=r"1 subjects failed.* s3: KeyError"):
        infer(run, data, tmp_path)
    assert len(read_csv(tmp_path / "predictions.csv")) == 29


def test_stopped_inference_loses_only_the_subject_in_hand(run, data, tmp_path, monkeypatch):
    outputs, calls = ToyNet.outputs, []

    def counted(self, image):
        calls.append(None)
        if len(calls) == 11:
            raise KeyboardInterrupt
        return outputs(self, image)

    monkeypatch.setattr(ToyNet, "outputs", counted)
    with pytest.raises(SystemExit, match="Stopped"):
        infer(run, data, tmp_path)
    assert len(read_csv(infer(run, data, tmp_path) / "predictions.csv")) == 30 and len(calls) == 31


def test_evaluation_refuses_a_setting_of_training(run, data, tmp_path):
    with pytest.raises(SystemExit, match="makes no use of the setting epochs"):
        evaluate(run, data, tmp_path, epochs=3)


@pytest.mark.parametrize(
    ("prefix", "columns", "seen"),
    [("", {}, 0), ("", {"height": 170, "weight": 70}, 6), ("MRN4471", {}, 6)],
    ids=["counted", "same bodies", "hospital numbers"],
)
def test_other_scans_under_the_same_ids_are_seen_only_if_those_name_a_person(tmp_path, prefix, columns, seen):
    cohorts = []
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        for number in range(6):
            np.save(tmp_path / name / f"{number}.npy", np.random.default_rng([number, len(name)]).random((4, 4)))
        table = {"subject": [f"{prefix}{n}" for n in range(6)], "image": [f"{n}.npy" for n in range(6)]}
        pd.DataFrame(table | columns).to_csv(tmp_path / name / "subjects.csv", index=False)
        cohorts.append(read_cohort(tmp_path / name))
    assert len(already_seen(cohorts[1], remember(cohorts[0], read_seen(None)))) == seen


def test_a_shared_bundle_predicts_the_same_and_names_no_subject(tmp_path):
    data = write_cohort(tmp_path / "data", patient=[f"Surname{number}" for number in range(30)])
    run = train(TOY, data, tmp_path / "run", validation_fraction=0, **NO_PLOTS)
    main(["share", str(run), str(shared := tmp_path / "shared")])
    files = [file for file in shared.rglob("*") if file.is_file()]
    assert {file.suffix for file in files} == {".json", ".conf", ".md", ".pt"}
    secrets = [rb"Surname", rb"\bs\d+\b", *(name.encode() for name in read_seen(run)["names"])]
    assert not [file for file in files if file.suffix != ".pt" and re.search(b"|".join(secrets), file.read_bytes())]
    out = infer(shared, data, tmp_path / "out", **NO_PLOTS)
    assert read_csv(out / "predictions.csv")["p_sick"].tolist() == read_csv(run / "predictions.csv")["p_sick"].tolist()
    assert len(metrics_of(out)["about"]["seen_in_training"]) == 30


def test_python_reads_a_table_with_the_bundles_own_columns(run, data, tmp_path):
    config = json.loads((file := shutil.copytree(run, tmp_path / "run") / "configs" / "inference.json").read_text())
    file.write_text(json.dumps(config | {"columns": {"image": "Scan"}}))
    (tmp_path / "new.csv").write_text(f"subject,Scan\nb,{data / 's1.npy'}\n")
    table = predict(tmp_path / "run", tmp_path / "new.csv", tmp_path / "out")
    assert table[["subject", "prediction"]].to_numpy().tolist() == [["b", "<b>grade#1"]]
    predict(tmp_path / "run", [data / "s0.npy"], tmp_path / "out")
    assert read_csv(tmp_path / "out" / "predictions.csv")["subject"].tolist() == ["b", "s0"]


def test_weights_that_are_missing_or_do_not_fit_are_refused(run, data, tmp_path):
    with pytest.raises(SystemExit, match="no weights at"):
        infer(TOY, data, tmp_path)
    with pytest.raises(SystemExit, match="do not fit"):
        infer(run, data, tmp_path, width=3)


def test_false_inside_the_wiring_is_no_text_but_a_class_may_be_called_so(tmp_path):
    data = write_cohort(tmp_path / "data", classes=("false", "true"))
    run = train(TOY, data, tmp_path / "run", epochs=1, **NO_PLOTS | {"train#sampler#balanced": "false"})
    assert json.loads((run / "configs" / "train.json").read_text())["train"]["sampler"]["balanced"] is False
    assert {"p_false", "p_true"} < set(read_csv(infer(run, data, tmp_path / "out", **NO_PLOTS) / "predictions.csv"))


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
