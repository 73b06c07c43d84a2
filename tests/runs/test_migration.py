"""What earlier releases stored still opens, with its results."""

import shutil

import monai.bundle
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from monai.bundle import ConfigWorkflow

from custom.__main__ import main
from custom.files import read_csv, read_json, read_npz
from custom.runs import predict
from custom.weights.storage import FORMAT_VERSION
from tests.commands import evaluate, infer, metrics_of, train
from tests.releases import unpack

COHORTS = dict.fromkeys(("mae", "movid", "segmentation"), "new_cines") | dict.fromkeys(("medidl", "logistic"), "graphs")
BUNDLES = [(version, name) for version in (1, 2) for name in COHORTS] + [(2, "xray"), (2, "t1")]
COHORTS |= {"xray": "xrays", "t1": "brains"}
QUICK = {"steps#report": False}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return {version: unpack(version, tmp_path_factory.mktemp(f"format{version}")) for version in (1, 2)}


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


@pytest.mark.parametrize(("version", "name"), BUNDLES)
def test_a_bundle_predicts_evaluates_and_loads_as_it_did(stored, version, name, tmp_path):
    then, data = stored[version] / name, stored[version] / COHORTS[name]
    assert read_json(then / "run" / "configs" / "metadata.json")["format_version"] == version
    # As MLflow and MONAI Label call it.
    predict(then / "run", data, tmp_path / "predicted")
    assert_same_outputs(tmp_path / "predicted", then / "predicted")

    scores = metrics_of(evaluate(then / "run", data, tmp_path / "evaluated", **{"report#sections": []}))
    score = next(key for key in ("auroc", "dice", "loss") if key in scores)
    assert scores[score] == pytest.approx(metrics_of(then / "evaluated")[score], abs=1e-3)

    network = monai.bundle.load("run", bundle_dir=then, workflow_type="inference", device="cpu")
    saved = torch.load(then / "run" / "models" / "model.pt")
    saved.pop("calibration.record", None)  # it has grown, so MONAI skips it; `forward` does not read it
    torch.testing.assert_close({key: network.state_dict()[key] for key in saved}, saved, equal_nan=True)


@pytest.mark.parametrize("version", [1, 2])
def test_the_command_takes_its_settings_and_flags_the_subjects_that_it_was_trained_on(stored, version, tmp_path):
    then = stored[version] / "medidl"
    out = infer(then / "run", stored[version] / "graphs", tmp_path, explain=0, **{"report#sections": []})
    assert not (out / "counterfactual.csv").exists()
    assert_same_outputs(out, then / "predicted")
    trained = read_csv(then / "run" / "splits.csv").query("split == 'train'")["subject"]
    assert set(metrics_of(out)["about"]["seen_in_training"]) >= set(trained)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["medidl", "movid", "segmentation"])
def test_a_shared_copy_is_a_valid_bundle_that_predicts_the_same(stored, version, name, tmp_path):
    then, data = stored[version] / name, stored[version] / COHORTS[name]
    main(["share", str(then / "run"), str(shared := tmp_path / "shared")])
    settings = {"bundle_root": str(shared), "dataset_dir": str(data)}
    workflow = ConfigWorkflow(str(shared / "configs" / "inference.json"), workflow_type="infer", **settings)
    workflow.initialize()
    assert workflow.check_properties() == []
    out = infer(shared, data, tmp_path / "out", **QUICK)
    if (version, name) == (2, "movid"):  # its classes have four patients each, whose measurements stay at home
        assert not torch.load(shared / "models" / "model.pt")["anatomy.ranges"].any()
        tables = (read_csv(folder / "anatomy.csv").drop(columns="notes") for folder in (out, then / "predicted"))
        pd.testing.assert_frame_equal(*tables, rtol=1e-3)
    else:
        assert_same_outputs(out, then / "predicted")


@pytest.mark.parametrize("version", [1, 2])
def test_a_segmenter_trains_as_monai_labels_stock_app_asks(stored, version, tmp_path):
    bundle, items = shutil.copytree(stored[version] / "segmentation" / "run", tmp_path / "bundle"), []
    for scans in sorted((stored[version] / "new_cines").glob("phantom*/")):
        image = shutil.copy(scans / "sax.nii.gz", tmp_path / f"{scans.name}.nii.gz")
        items.append({"image": str(image), "label": str(scans / "sax_gt.nii.gz")})
    request = {"train#trainer#max_epochs": 1, "train#dataset#data": items[:1], "validate#dataset#data": items[1:]}
    before = (bundle / "models" / "model.pt").read_bytes()
    config = str(bundle / "configs" / "train.json")
    monai.bundle.run(config_file=config, bundle_root=str(bundle), steps_per_epoch=1, **request)
    [replaced] = bundle.glob("output/*/replaced.pt")
    assert replaced.read_bytes() == before != (bundle / "models" / "model.pt").read_bytes()
    run = replaced.with_name("run")
    assert read_csv(run / "splits.csv")["split"].tolist() == ["train", "validation"]
    assert read_json(run / "configs" / "metadata.json")["format_version"] == FORMAT_VERSION


def test_a_recipe_that_is_gone_names_the_way_on(stored, tmp_path):
    with pytest.raises(SystemExit, match="--pretrained"):
        train(stored[1] / "movid" / "run", stored[1] / "new_cines", tmp_path, validation_fraction=0)


@pytest.mark.parametrize(
    ("bundle", "name"), [("movid_classification", "mae"), ("cardiac_segmentation", "segmentation")]
)
def test_it_serves_as_pretrained(stored, bundle, name, tmp_path, capsys):
    small = {"image_size": [32, 32], "frames": 4} if name == "mae" else {"size": "tiny", "steps_per_epoch": 1}
    settings = {"epochs": 1, "validation_fraction": 0, "steps#predict": False, "steps#score": False} | small | QUICK
    settings |= {"steps#audit": False, "anatomy": False} if name == "mae" else {}
    start = stored[1] / name / "run"
    run = train(bundle, stored[1] / "new_cines", tmp_path, pretrained=str(start), **settings)
    assert "Loaded: nothing" not in capsys.readouterr().out
    before, after = (read_json(folder / "models" / "seen.json")["scans"] for folder in (start, run))
    assert set(before) < set(after)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stopped_run_is_left_as_it_is_and_opens_as_pretrained(stored, version, tmp_path, capsys):
    stopped, data = shutil.copytree(stored[version] / "stopped", tmp_path / "stopped"), stored[version] / "graphs"
    settings = {"size": "tiny", "epochs": 1, "latent_size": 8, "epoch_subjects": 0, "explain": 0} | QUICK
    before = {file: file.read_bytes() for file in stopped.iterdir()}
    with pytest.raises(SystemExit, match=r"an earlier release.*--pretrained"):
        train("medidl_classification", data, stopped, **settings)
    assert {file: file.read_bytes() for file in stopped.iterdir()} == before
    train("medidl_classification", data, tmp_path / "new", pretrained=str(stopped), **settings)
    printed = capsys.readouterr().out
    assert "Starting from" in printed and "Loaded: nothing" not in printed
