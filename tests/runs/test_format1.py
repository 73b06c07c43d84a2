"""What release 0.1 stored still opens, with its results. `tests/format1/make.py` made the archives."""

import shutil
from pathlib import Path

import monai.bundle
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from monai.bundle import ConfigWorkflow

from custom.__main__ import main
from custom.data import write_phantom
from custom.files import read_csv, read_json, read_npz, write_json
from custom.runs import predict
from tests.commands import evaluate, infer, metrics_of, train

COHORTS = {
    "mae": "new_cines",
    "movid": "new_cines",
    "segmentation": "new_cines",
    "medidl": "graphs",
    "logistic": "graphs",
}
QUICK = {"steps#report": False}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format1")
    for archive in (Path(__file__).parents[1] / "format1").glob("*.tar.xz"):
        shutil.unpack_archive(archive, folder, filter="data")
    return folder


def assert_same_outputs(now, then):
    masks = sorted(then.glob("*/*_seg.nii.gz"))
    for mask in masks:
        ours, theirs = (np.asarray(nib.load(file).dataobj) for file in (now / mask.relative_to(then), mask))
        assert theirs.any() and np.mean(ours != theirs) < 1e-4  # another processor may round a voxel the other way
    if not masks:
        ours, theirs = read_npz(now / "embeddings.npz"), read_npz(then / "embeddings.npz")
        assert ours.pop("subject").tolist() == theirs.pop("subject").tolist()
        torch.testing.assert_close({key: ours[key] for key in theirs}, theirs, rtol=1e-3, atol=1e-4, equal_nan=True)
    if (then / "predictions.csv").exists():
        theirs = read_csv(then / "predictions.csv").filter(regex="^(subject|p_|prediction)")
        pd.testing.assert_frame_equal(read_csv(now / "predictions.csv")[list(theirs)], theirs, atol=1e-4)


@pytest.mark.parametrize("name", COHORTS)
def test_a_bundle_predicts_evaluates_and_loads_as_it_did(stored, name, tmp_path):
    run, data = stored / name / "run", stored / COHORTS[name]
    assert read_json(run / "configs" / "metadata.json")["format_version"] == 1
    # As MLflow and MONAI Label call it.
    predict(run, data, tmp_path / "predicted")
    assert_same_outputs(tmp_path / "predicted", stored / name / "predicted")

    now, then = metrics_of(evaluate(run, data, tmp_path / "evaluated")), metrics_of(stored / name / "evaluated")
    score = next(key for key in ("auroc", "dice", "loss") if key in then)
    assert now[score] == pytest.approx(then[score], abs=1e-3)

    network = monai.bundle.load("run", bundle_dir=stored / name, workflow_type="inference", device="cpu")
    torch.testing.assert_close(network.state_dict(), torch.load(run / "models" / "model.pt"), equal_nan=True)


def test_the_command_takes_its_settings_and_flags_the_subjects_that_it_was_trained_on(stored, tmp_path):
    out = infer(stored / "medidl" / "run", stored / "graphs", tmp_path, explain=0)
    assert not (out / "counterfactual.csv").exists()
    assert_same_outputs(out, stored / "medidl" / "predicted")
    trained = read_csv(stored / "medidl" / "run" / "splits.csv").query("split == 'train'")["subject"]
    assert set(metrics_of(out)["about"]["seen_in_training"]) >= set(trained)


@pytest.mark.parametrize("name", ["medidl", "movid", "segmentation"])
def test_sharing_it_gives_a_bundle_of_todays_format(stored, name, tmp_path):
    main(["share", str(stored / name / "run"), str(shared := tmp_path / "shared")])
    settings = {"bundle_root": str(shared), "dataset_dir": str(stored / COHORTS[name])}
    workflow = ConfigWorkflow(str(shared / "configs" / "inference.json"), workflow_type="infer", **settings)
    workflow.initialize()
    assert workflow.check_properties() == []
    out = infer(shared, stored / COHORTS[name], tmp_path / "out", **QUICK)
    assert_same_outputs(out, stored / name / "predicted")


def test_it_trains_as_monai_labels_stock_app_asks(stored, tmp_path):
    bundle, phantom = shutil.copytree(stored / "segmentation" / "run", tmp_path / "bundle"), stored / "new_cines"
    items = []
    for name in ("phantom001", "phantom002"):
        image = shutil.copy(phantom / name / "sax.nii.gz", tmp_path / f"{name}.nii.gz")
        items.append({"image": str(image), "label": str(phantom / name / "sax_gt.nii.gz")})
    request = {"train#trainer#max_epochs": 1, "train#dataset#data": items[:1], "validate#dataset#data": items[1:]}
    before = (bundle / "models" / "model.pt").read_bytes()
    config = str(bundle / "configs" / "train.json")
    monai.bundle.run(config_file=config, bundle_root=str(bundle), steps_per_epoch=1, **request)
    [replaced] = bundle.glob("output/*/replaced.pt")
    assert replaced.read_bytes() == before != (bundle / "models" / "model.pt").read_bytes()
    assert read_csv(replaced.with_name("run") / "splits.csv")["split"].tolist() == ["train", "validation"]


def test_its_configs_train_from_its_weights_into_todays_format(stored, tmp_path):
    run, data = stored / "segmentation" / "run", stored / "new_cines"
    settings = {"epochs": 1, "steps_per_epoch": 1, "learning_rate": 1e-9, "validation_fraction": 0}
    tuned = train(run, data, tmp_path / "tuned", pretrained=str(run), **settings)
    assert read_json(tuned / "configs" / "metadata.json")["format_version"] == 2
    assert metrics_of(evaluate(tuned, data, tmp_path / "out"))["dice"] > 0.85


def test_its_movid_still_learns_to_outline_in_the_main_training(stored, tmp_path):
    run, data = stored / "movid" / "run", write_phantom(tmp_path / "data", 8, views=["sax"], frames=4, masks="ed_es")
    again = train(run, data, tmp_path / "again")
    ours, theirs = (read_csv(folder / "history.csv").filter(like="loss") for folder in (again, run))
    pd.testing.assert_frame_equal(ours, theirs, rtol=0.05)
    assert torch.load(again / "models" / "model.pt")["anatomy.fitted"].all()
    assert (infer(again, stored / "new_cines", tmp_path / "out") / "figures" / "areas.svg").exists()


@pytest.mark.parametrize(
    ("bundle", "name"), [("movid_classification", "mae"), ("cardiac_segmentation", "segmentation")]
)
def test_it_serves_as_pretrained(stored, bundle, name, tmp_path, capsys):
    small = {"image_size": [32, 32], "frames": 4} if name == "mae" else {"size": "tiny", "steps_per_epoch": 1}
    settings = {"epochs": 1, "validation_fraction": 0, "steps#predict": False, "steps#score": False} | small | QUICK
    settings |= {"steps#audit": False, "anatomy": False} if name == "mae" else {}
    run = train(bundle, stored / "new_cines", tmp_path, pretrained=str(stored / name / "run"), **settings)
    assert "Loaded: nothing" not in capsys.readouterr().out
    before, after = (read_json(folder / "models" / "seen.json")["scans"] for folder in (stored / name / "run", run))
    assert set(before) < set(after)


def test_a_stopped_run_goes_on_or_starts_a_new_one(stored, tmp_path, capsys):
    stopped, finished = shutil.copytree(stored / "stopped", tmp_path / "stopped"), stored / "medidl" / "run"
    train(finished, stored / "graphs", tmp_path / "new", pretrained=str(stopped), epochs=1, explain=0)
    assert "Left random: calibration" in capsys.readouterr().out
    settings = {"size": "tiny", "epochs": 2, "validation_fraction": 0.25, "latent_size": 8, "epoch_subjects": 0}
    with pytest.raises(SystemExit, match="--pretrained"):  # today's default is another network
        train("medidl_classification", stored / "graphs", stopped, explain=1, **settings)
    release = shutil.copytree(finished, tmp_path / "release")
    inferred = dict.fromkeys(("control_class", "positive_class", "encoder", "modality", "covariates"))
    write_json(release / "configs" / "train.json", read_json(finished / "configs" / "train.json") | inferred)
    with pytest.raises(SystemExit, match="latent_size was 8, is 4"):
        train(release, stored / "graphs", stopped, latent_size=4)
    train(release, stored / "graphs", stopped)
    assert "Going on after epoch 1" in capsys.readouterr().out
    # One site has four training patients, whose direction is no longer stored.
    ours, theirs = (read_csv(run / "predictions.csv")["p_patient"] for run in (stopped, finished))
    np.testing.assert_allclose(ours, theirs, atol=5e-3)


@pytest.mark.parametrize(
    ("bundle", "name", "settings"),
    [
        ("mae_pretraining", "mae", {"image_size": [32, 32], "frames": 4}),
        ("cardiac_segmentation", "segmentation", {"steps_per_epoch": 60, "spacing": 3, "patch_size": [48, 48, 1]}),
    ],
)
def test_a_stopped_run_that_todays_configs_refuse_still_goes_on_with_its_own(stored, tmp_path, bundle, name, settings):
    stopped, finished = shutil.copytree(stored / f"stopped_{name}", tmp_path / "stopped"), stored / name / "run"
    data = write_phantom(tmp_path / "data", 8, views=["sax"], frames=4, masks="ed_es")
    with pytest.raises(SystemExit, match="--pretrained"):
        train(bundle, data, stopped, size="tiny", epochs=2, validation_fraction=0.25, **settings)
    train(finished, data, stopped)
    ours, theirs = (read_csv(run / "history.csv")["train_loss"] for run in (stopped, finished))
    np.testing.assert_allclose(ours, theirs, rtol=0.1)  # another processor rounds otherwise
