import json
import shutil

import monai.bundle
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from monai.bundle import ConfigParser
from safetensors.torch import load_file

from custom.data import read_image, write_phantom
from custom.heart.measures import MAIN
from custom.metrics.overlap import dice
from custom.networks import ConvUNetR, SliceUNet
from custom.weights.pretrained import load_whole, pretrained_setting
from tests import sunnybrook
from tests.commands import BUNDLES, evaluate, infer, metrics_of, study, train

NAME = "cardiac_segmentation"
STARTER = BUNDLES / NAME
QUICK = {"size": "tiny", "spacing": 3.0, "patch_size": [32, 32, 1], "epochs": 1, "steps_per_epoch": 2}
NO_PLOTS = {"report#sections": []}


def voxels(path):
    return np.asarray(nib.load(path).dataobj)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantom")
    return write_phantom(folder, subjects=6, views=["sax", "4ch"], frames=5, masks="ed_es")


@pytest.fixture(scope="module")
def run(cohort, tmp_path_factory):
    settings = QUICK | {"patch_size": [48, 48, 1], "epochs": 2, "steps_per_epoch": 30, "val_interval": 2}
    return train(NAME, cohort, tmp_path_factory.mktemp("run"), **settings, warmup_epochs=0, learning_rate=0.02)


def test_training_on_some_frames_learns_to_outline_and_measure(run, cohort):
    metrics = metrics_of(run)
    assert metrics["dice"] > 0.7 and metrics["intervals"]["dice"][0] <= metrics["dice"]
    assert pd.read_csv(run / "history.csv")["val_dice"].iloc[-1] == pytest.approx(metrics["dice"], abs=0.02)
    scores = pd.read_csv(run / "structure_scores.csv")
    assert set(zip(scores["phase"], scores["frame"], strict=True)) == {("ED", 1), ("ES", 3)}
    first = scores.iloc[0]
    found, truth = (
        voxels(run / first["subject"] / "sax_seg.nii.gz"),
        voxels(cohort / first["subject"] / "sax_gt.nii.gz"),
    )
    assert first["dice"] == pytest.approx(dice(found[..., 0] == 1, truth[..., 0] == 1), abs=1e-4)
    measured = pd.read_csv(run / "measurements.csv").merge(pd.read_csv(cohort / "truth.csv"), on="subject")
    assert measured["lv_edv_ml_x"].tolist() == pytest.approx(measured["lv_edv_ml_y"].tolist(), rel=0.25)
    assert measured["lv_edv_ml_m2"].notna().all()
    assert {"contours_1", "volume_curves", "bland_altman"} <= {file.stem for file in (run / "figures").iterdir()}
    assert 'class="beat"' in (run / first["subject"] / "report.html").read_text()


def test_the_report_opens_cleanly_in_a_browser(run, faults_of):
    assert faults_of(run / "report.html") == []


def test_a_moved_run_segments_frames_stacks_and_cines_and_survives_a_bad_file(run, cohort, tmp_path):
    moved, scans = shutil.copytree(run, tmp_path / "moved"), tmp_path / "scans"
    scans.mkdir()
    source = nib.load(cohort / "phantom001" / "sax.nii.gz")
    cine = np.asarray(source.dataobj)
    arrays = {
        "cine": cine,
        "stack": cine[..., 0].astype(np.int16) * 16,
        "frame": cine[:, :, 3, 0],
        "blank": cine[..., 0] * 0,
    }
    for name, array in arrays.items():
        nib.save(nib.Nifti1Image(array, source.affine), scans / f"{name}.nii.gz")
    (scans / "broken.nii.gz").write_text("not a scan")
    with pytest.raises(SystemExit, match="broken"):
        infer(moved, scans, tmp_path / "out")
    assert pd.read_csv(tmp_path / "out" / "errors.csv")["subject"].tolist() == ["broken"]
    masks = {name: nib.load(tmp_path / "out" / name / f"{name}_seg.nii.gz") for name in arrays}
    for name, mask in masks.items():
        assert mask.shape == arrays[name].shape and np.allclose(mask.affine, source.affine)
    assert (masks["cine"].get_fdata()[..., 0] == masks["stack"].get_fdata()).mean() > 0.999
    assert dice(masks["frame"].get_fdata() == 3, masks["stack"].get_fdata()[:, :, 3] == 3) > 0.9
    measured = pd.read_csv(tmp_path / "out" / "measurements.csv", index_col="subject")
    assert measured.loc["cine", list(MAIN)].notna().all()
    assert measured["lv_ef"].drop("cine").isna().all() and "no_heart" in measured.loc["blank", "flags"]


def test_acdcs_false_affine_gives_true_millilitres(run, cohort, tmp_path):
    folder = tmp_path / "acdc" / "patient001"
    folder.mkdir(parents=True)
    (folder / "Info.cfg").write_text("ED: 1\nES: 3\nGroup: NOR\nHeight: 180\nNbFrame: 5\nWeight: 80\n")
    for ending in ("", "_gt"):
        source = nib.load(cohort / "phantom001" / f"sax{ending}.nii.gz")
        for frame in (1, 3):
            file = nib.Nifti1Image(np.asarray(source.dataobj)[..., frame - 1], np.diag([-1, -1, 1, 1]))
            file.header.set_zooms(source.header.get_zooms()[:3])
            nib.save(file, folder / f"patient001_frame{frame:02}{ending}.nii.gz")
    out = evaluate(run, folder.parent, tmp_path / "out", test_augmentation=True, **NO_PLOTS)
    reference, truth = pd.read_csv(out / "reference_measurements.csv"), pd.read_csv(cohort / "truth.csv")
    assert reference.loc[0, list(MAIN)].tolist() == pytest.approx(truth.loc[0, list(MAIN)].tolist(), rel=0.05)
    assert metrics_of(out)["dice"] > 0.7 and reference.loc[0, ["ed_frame", "es_frame", "bsa_m2"]].tolist() == [1, 3, 2]
    assert nib.load(out / "patient001" / "patient001_frame03_seg.nii.gz").header.get_zooms() == file.header.get_zooms()


def test_swapped_labels_stop_training_with_the_mend(cohort, tmp_path):
    with pytest.raises(SystemExit, match="set --labels"):
        train(NAME, cohort, tmp_path, **QUICK, labels={"lv": 1, "myocardium": 2, "rv": 3})


def test_folds_are_pooled_and_predict_together(cohort, tmp_path):
    folds = study("CrossValidation", NAME, cohort, tmp_path / "cv", **QUICK, **NO_PLOTS, folds=2, views="4ch")
    scores = pd.read_csv(folds / "scores.csv")
    assert len(scores) == 6 and metrics_of(folds)["dice"] == pytest.approx(scores["dice"].mean(), abs=1e-4)
    together = evaluate(folds / "fold0", cohort, tmp_path / "together", ensemble=str(folds))
    assert len(metrics_of(together)["about"]["seen_in_training"]) == 6
    alone = pd.read_csv(folds / "fold0" / "measurements.csv", index_col="subject")["uncertainty"]
    assert not pd.read_csv(together / "measurements.csv", index_col="subject")["uncertainty"][alone.index].equals(alone)


def test_pretrained_chooses_the_network_that_fits_it(run, cohort, tmp_path):
    source = ConvUNetR("tiny", (32, 32, 1)).state_dict()
    torch.save({key: value for key, value in source.items() if key.startswith("encoder.")}, tmp_path / "encoder.pt")
    settings = QUICK | NO_PLOTS | {"views": "4ch", "pretrained": str(tmp_path / "encoder.pt")}
    tuned = train(NAME, cohort, tmp_path / "tuned", **settings, freeze_encoder=True)
    weights = torch.load(tuned / "models" / "model.pt")
    assert all(weights[key].equal(value) for key, value in source.items() if key.startswith("encoder."))
    out = infer(tuned, cohort / "phantom001" / "sax.nii.gz", tmp_path / "out")
    assert voxels(out / "sax" / "sax_seg.nii.gz").shape == voxels(cohort / "phantom001" / "sax.nii.gz").shape
    with pytest.raises(SystemExit, match="no whole network"):
        infer(tuned, cohort, tmp_path / "half", pretrained=settings["pretrained"])
    again = train(NAME, cohort, tmp_path / "again", **settings | {"pretrained": str(run)})
    assert json.loads((again / "configs" / "inference.json").read_text())["architecture"] == "unet"
    # A new decoder needs the full rate, and a whole segmenter only a touch.
    rates = [json.loads((one / "configs" / "train.json").read_text())["learning_rate"] for one in (tuned, again)]
    assert rates == [0.008, 0.001]


def test_a_unet_without_context_predicts_and_is_tuned_as_it_is_or_given_some(cohort, tmp_path):
    torch.manual_seed(0)
    flat, scan = SliceUNet("tiny").eval(), cohort / "phantom001" / "sax.nii.gz"
    torch.save(flat.state_dict(), tmp_path / "flat.pt")
    start = {"pretrained": str(tmp_path / "flat.pt"), "spacing": 6.0} | NO_PLOTS
    masks = [
        voxels(infer(STARTER, scan, tmp_path / str(index), **start, **more) / "sax" / "sax_seg.nii.gz")
        for index, more in enumerate([{}, {"context": 1}])
    ]
    assert masks[0].any() and (masks[0] == masks[1]).mean() > 0.999
    tuned = train(NAME, cohort, tmp_path / "tuned", **start, epochs=1, steps_per_epoch=1, patch_size=[32, 32, 1])
    flat.load_state_dict(torch.load(tuned / "models" / "model.pt"))


def test_mamba_unet_trains_and_its_run_is_followed_as_pretrained(cohort, tmp_path):
    run = train(NAME, cohort, tmp_path / "run", **QUICK, **NO_PLOTS, architecture="mamba", views="4ch")
    assert "down.0.1.0.log_rates" in torch.load(run / "models" / "model.pt")
    assert [pretrained_setting(run, name, None) for name in ("architecture", "size")] == ["mamba", "tiny"]


@pytest.mark.parametrize(
    ("overlay", "network", "optimizer"), [("paper.json", "ConvUNetR", "AdamW"), ("full.json", "SliceUNet", "Muon")]
)
def test_the_large_recipes_train_their_own_network_and_optimiser(cohort, tmp_path, overlay, network, optimizer):
    saved = train(NAME, cohort, tmp_path, overlay, **QUICK, **NO_PLOTS, views="4ch") / "configs" / "train.json"
    config = ConfigParser.load_config_file(saved)
    assert [config[key]["_target_"].split(".")[-1] for key in ("network_def", "optimizer")] == [network, optimizer]


@pytest.mark.parametrize(("overlay", "view", "depth"), [("cinema_sax.json", "sax", 4), ("cinema_lax.json", "4ch", 1)])
def test_cinemas_overlays_run_its_segmenter(cohort, tmp_path, overlay, view, depth):
    size = [64, 64, depth]
    torch.save(ConvUNetR("tiny", size, stem="cinema").state_dict(), tmp_path / "cinema.pt")
    table = tmp_path / "subjects.csv"
    pd.DataFrame([{"subject": "a", view: cohort / "phantom001" / f"{view}.nii.gz"}]).to_csv(table, index=False)
    monai.bundle.run(
        config_file=[str(STARTER / "configs" / name) for name in ("inference.json", overlay)],
        dataset_dir=str(table),
        output_dir=str(tmp_path / "out"),
        pretrained=str(tmp_path / "cinema.pt"),
        **{"size": "tiny", "patch_size": size, "spacing": 4.0, **NO_PLOTS},
    )
    assert (
        voxels(tmp_path / "out" / "a" / f"{view}_seg.nii.gz").shape
        == voxels(cohort / "phantom001" / f"{view}.nii.gz").shape
    )


@pytest.mark.parametrize(("overlay", "name"), [("cinema_sax.json", "seg3d"), ("cinema_lax.json", "seg2d")])
def test_a_checkpoint_in_cinemas_format_gives_its_outputs_through_the_overlay(real_data, overlay, name):
    weights = real_data.parent / "reference" / "cinema" / f"{name}_weights.safetensors"
    if not weights.exists():
        pytest.skip("CineMA's fixtures are not beside the data")
    recorded = load_file(weights.with_name(f"{name}_io.safetensors"))
    image, logits = (next(v for k, v in recorded.items() if k.startswith(key)) for key in ("input.", "logits"))
    image, logits = (tensor.reshape(*tensor.shape[:4], -1)[:1] for tensor in (image, logits))
    config = ConfigParser()
    config.read_config([STARTER / "configs" / file for file in ("inference.json", overlay)])
    narrow = {"stem_channels": [8, 16], "width": 32, "depth": 2, "heads": 4, "channels": [4, 8, 16, 20, 24]}
    config["architectures#convunetr"] |= narrow
    config.update({"pretrained": str(weights), "patch_size": list(image.shape[2:]), "box_percentiles": None})
    load_whole(network := config.get_parsed_content("network_def").eval(), weights)
    found = config.get_parsed_content("inferer")(image, network)
    torch.testing.assert_close(found[0].float(), logits.softmax(1), atol=1e-3, rtol=0)  # kept in half precision


def test_the_parts_serve_monai_labels_bare_paths(run, cohort):
    config = ConfigParser(ConfigParser.load_config_file(run / "configs" / "inference.json"))
    load_whole(network := config.get_parsed_content("network_def").eval(), run)
    data = config.get_parsed_content("preprocessing")({"image": str(cohort / "phantom001" / "sax.nii.gz")})
    data["pred"] = config.get_parsed_content("inferer")(data["image"][None], network)[0]
    mask = config.get_parsed_content("postprocessing")(data)["pred"][0].numpy()
    assert dice(mask == 3, voxels(cohort / "phantom001" / "sax_gt.nii.gz")[..., 0] == 3) > 0.8


def test_the_starter_verifies_and_exports(tmp_path):
    files = {
        "meta_file": str(STARTER / "configs" / "metadata.json"),
        "config_file": str(STARTER / "configs" / "inference.json"),
    }
    weights = STARTER / "models" / "model.pt"
    assert weights.stat().st_size <= 10_000_000
    monai.bundle.verify_net_in_out("network_def", **files, device="cpu")
    monai.bundle.ckpt_export("network_def", str(tmp_path / "model.ts"), str(weights), **files)
    network, image = (
        monai.bundle.load(NAME, bundle_dir=BUNDLES, workflow_type="inference", device="cpu"),
        torch.rand(1, 1, 40, 56, 2),
    )
    torch.testing.assert_close(torch.jit.load(tmp_path / "model.ts").eval()(image), network.eval()(image))


def test_the_starter_outlines_another_vendors_dicom_cine(real_data, tmp_path):
    sunnybrook.unpack(real_data, tmp_path)
    out = infer(STARTER, tmp_path / "study", tmp_path / "out", **NO_PLOTS)
    (mask,) = out.glob("*/*_seg.nii.gz")
    assert sunnybrook.lv_dice(read_image(mask).array, real_data) >= 0.85


def test_the_starter_writes_a_mask_for_each_acdc_file_and_knows_its_patients(real_data, tmp_path):
    shutil.copytree(real_data / "cardiac" / "acdc_cine_cropped" / "patient090", tmp_path / "acdc" / "patient090")
    out = evaluate(STARTER, tmp_path / "acdc", tmp_path / "out", **NO_PLOTS)
    stems = {file.name.removesuffix("_seg.nii.gz") for file in out.glob("*/*_seg.nii.gz")}
    assert stems == {"patient090_4d", "patient090_frame04", "patient090_frame11"}
    assert metrics_of(out)["about"]["seen_in_training"] == ["patient090"]
    assert "incomplete_stack" in pd.read_csv(out / "measurements.csv").loc[0, "flags"]
