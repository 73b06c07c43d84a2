import json
import shutil

import monai.bundle
import numpy as np
import pandas as pd
import pytest
import torch

from custom.data import write_phantom
from tests import commands

BUNDLE = "mae_pretraining"
SMALL = {"size": "tiny", "image_size": [32, 32], "frames": 4, "spacing": 4}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Unlabelled, with one to three views a subject."""
    folder = tmp_path_factory.mktemp("cohort")
    write_phantom(folder, subjects=6, views=("2ch", "3ch", "4ch"), missing=0.3, frames=6, masks=None)
    table = pd.read_csv(folder / "subjects.csv")
    table.drop(columns="label").to_csv(folder / "subjects.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def run(cohort, tmp_path_factory):
    return commands.train(BUNDLE, cohort, tmp_path_factory.mktemp("runs") / "mae", epochs=2, mask_ratio=0.625, **SMALL)


@pytest.fixture(scope="module")
def inferred(run, cohort, tmp_path_factory):
    moved = shutil.copytree(run, tmp_path_factory.mktemp("moved") / "bundle")
    return commands.infer(moved, cohort, moved.parent / "out")


def weights(run):
    return torch.load(run / "models" / "model.pt", weights_only=True)


def test_training_reports_its_loss_beside_interpolations(run):
    metrics, history = commands.metrics_of(run), pd.read_csv(run / "history.csv")
    assert metrics["loss"] == pytest.approx(pd.read_csv(run / "reconstruction.csv")["loss"].mean())
    assert metrics["loss"] != metrics["interpolation_loss"]
    assert history["val_loss"].iloc[-1] == pytest.approx(metrics["loss"])
    assert history["val_interpolation_loss"].tolist() == pytest.approx([metrics["interpolation_loss"]] * 2)
    assert "Interpolation from the visible pixels" in (run / "report.html").read_text()
    assert (run / "figures" / "reconstruction_median.svg").is_file()


def test_compiling_changes_neither_the_losses_nor_the_trained_bundle(run, cohort, tmp_path):
    graphs = []

    def backend(graph, inputs, **options):
        graphs.append(graph)
        return graph  # making machine code would take minutes

    with torch.compiler.set_stance(force_backend=backend):
        commands.train(BUNDLE, cohort, tmp_path, epochs=2, mask_ratio=0.625, compile=True, **SMALL)
    assert len(graphs) == 1
    torch.testing.assert_close(weights(tmp_path), weights(run))
    assert commands.metrics_of(tmp_path)["loss"] == pytest.approx(commands.metrics_of(run)["loss"])
    assert json.loads((tmp_path / "configs" / "train.json").read_text())["compile"] is False


def test_a_missing_compiler_is_named(cohort, tmp_path):
    def backend(graph, inputs, **options):
        raise RuntimeError("No working C++ compiler")

    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=backend), pytest.raises(SystemExit, match=r"false.*No working"):
        commands.train(BUNDLE, cohort, tmp_path, epochs=1, compile=True, **SMALL)


def test_the_report_opens_offline_in_a_browser(run, faults_of):
    assert faults_of(run / "report.html") == []


def test_a_moved_run_gives_features_and_reconstructions_of_every_view(run, inferred, cohort):
    table, errors = pd.read_csv(cohort / "subjects.csv"), pd.read_csv(inferred / "reconstruction.csv")
    assert errors["clips"].tolist() == table[["2ch", "3ch", "4ch"]].notna().sum(axis=1).tolist()
    assert np.load(inferred / "embeddings.npz")["features"].shape == (6, 32)

    held_out = pd.read_csv(run / "reconstruction.csv").iloc[0]
    clips = np.load(inferred / held_out["subject"] / "reconstruction.npz")
    original, hidden = clips["original"], clips["hidden"]
    assert original.shape == (held_out["clips"], 32, 32, 4)
    assert hidden.mean() == 0.625 and hidden[..., 2:].all()
    assert np.array_equal(clips["reconstruction"][~hidden], original[~hidden])
    assert np.square(clips["reconstruction"] - original)[hidden].mean() == pytest.approx(held_out["loss"], rel=1e-4)


def test_evaluation_flags_the_subjects_that_were_trained_on(run, inferred, cohort, tmp_path):
    metrics = commands.metrics_of(commands.evaluate(run, cohort, tmp_path / "out"))
    assert metrics["loss"] == pytest.approx(commands.metrics_of(inferred)["loss"])
    trained = pd.read_csv(run / "splits.csv").query("split == 'train'")["subject"]
    assert sorted(metrics["about"]["seen_in_training"]) == sorted(trained)


def test_a_run_continues_at_another_size_with_a_frozen_encoder(run, cohort, tmp_path, capsys):
    settings = SMALL | {"image_size": [48, 32], "pretrained": str(run), "freeze_encoder": True, "epochs": 2}
    before, after = weights(run), weights(commands.train(BUNDLE, cohort, tmp_path / "more", **settings))
    assert "Adapted: positions resized (2)" in capsys.readouterr().out
    changed = {key for key in before if "positions" not in key and not torch.equal(before[key], after[key])}
    assert {key.split(".")[0] for key in changed} == {"decoder", "correction"}


def test_weights_of_another_size_stop_the_run(run, cohort, tmp_path):
    with pytest.raises(SystemExit, match="Set size to tiny"):
        commands.train(BUNDLE, cohort, tmp_path / "out", **SMALL | {"size": "small"}, pretrained=str(run))


def test_the_papers_recipe_cross_validates(cohort, tmp_path):
    study = commands.study("CrossValidation", BUNDLE, cohort, tmp_path / "cv", "paper.json", folds=2, epochs=1, **SMALL)
    errors = pd.read_csv(study / "reconstruction.csv")
    assert errors["subject"].nunique() == len(errors) == 6
    assert commands.metrics_of(study)["loss"] == pytest.approx(errors["loss"].mean())
    assert {"pixels.weight", "encoder.stem.stages.0.conv.weight"} <= weights(study / "fold1").keys()


def test_the_trained_bundle_exports_to_torchscript(run, tmp_path):
    configs = run / "configs"
    monai.bundle.ckpt_export(
        "network_def",
        filepath=str(tmp_path / "model.ts"),
        ckpt_file=str(run / "models" / "model.pt"),
        meta_file=str(configs / "metadata.json"),
        config_file=str(configs / "inference.json"),
        use_trace=True,
    )
    shape = json.loads((configs / "metadata.json").read_text())["network_data_format"]["inputs"]["image"]
    clips = torch.rand(2, 3, *shape["spatial_shape"])
    network = monai.bundle.load(run.name, bundle_dir=run.parent, workflow_type="inference").eval()
    torch.testing.assert_close(torch.jit.load(tmp_path / "model.ts")(clips), network(clips))


def test_the_shipped_network_has_the_shapes_of_its_metadata():
    configs = commands.BUNDLES / BUNDLE / "configs"
    files = {"meta_file": str(configs / "metadata.json"), "config_file": str(configs / "inference.json")}
    monai.bundle.verify_net_in_out("network_def", device="cpu", **files)  # raises on another shape or type
