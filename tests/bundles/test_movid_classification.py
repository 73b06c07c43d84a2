import json
import re
import shutil

import monai.bundle
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

from custom.__main__ import main
from custom.data import write_phantom
from custom.results.review import Review, Step
from custom.studies.rows import read_rows
from tests.commands import BUNDLES, evaluate, infer, metrics_of, train

NAME = "movid_classification"
CONFIGS = BUNDLES / NAME / "configs"
QUICK = {"size": "tiny", "image_size": [32, 32], "frames": 4, "poses": 2, "batch_size": 4, "epochs": 2}
IMAGES_ALONE = QUICK | {"anatomy": False}
NO_REPORT = {"report#sections": []}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """A stack and a four-chamber view, with some of each missing, and masks for half of the patients."""
    folder = write_phantom(tmp_path_factory.mktemp("c") / "cohort", 16, views=("sax", "4ch"), missing=0.15, frames=4)
    table = pd.read_csv(folder / "subjects.csv")
    table.loc[::2, table.columns.str.startswith("mask")] = None
    table.to_csv(folder / "subjects.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def run(cohort, starter, tmp_path_factory):
    return train(NAME, cohort, tmp_path_factory.mktemp("r") / "run", **QUICK, segmenter=str(starter))


ignore_masks = shutil.ignore_patterns("*_gt.nii.gz")


def probabilities(folder):
    return pd.read_csv(folder / "predictions.csv", index_col="subject").filter(like="p_")


def test_training_measures_the_hearts_by_default_and_reports_it(run, cohort):
    assert metrics_of(run)["views"] == ["basal", "mid", "apical", "4ch"]
    assert metrics_of(run)["branches"].keys() == {"image", "anatomy"}
    assert pd.read_csv(run / "history.csv").filter(like="loss_").shape[1] == 5
    assert {"crops", "grad_cam_1", "grad_cam_2"} <= {file.stem for file in (run / "figures").iterdir()}
    assert pd.read_csv(run / "heat.csv")["chance"].between(0.01, 0.5).all()
    found, truth = (pd.read_csv(file, index_col="subject") for file in (run / "anatomy.csv", cohort / "truth.csv"))
    found = found.dropna(subset="lv_ef")
    assert len(found)
    np.testing.assert_allclose(found["lv_edv_ml"], truth.loc[found.index, "lv_edv_ml"], rtol=0.2)


def test_the_evidence_adds_up_to_the_predicted_odds(run):
    reasons, predicted = pd.read_csv(run / "explanations.csv"), probabilities(run)
    assert reasons["value"].notna().any()
    for (subject, called, other), rows in reasons.groupby(["subject", "prediction", "rather_than"]):
        odds = predicted.loc[subject, f"p_{called}"] / predicted.loc[subject, f"p_{other}"]
        assert rows["evidence"].sum() == pytest.approx(np.log(odds), abs=1e-3)
    # With two classes, the calibration adds the same to everyone's odds of disease, and then tempers them.
    named, state = reasons.query("measurement != 'rest'"), torch.load(run / "models/model.pt")
    odds = (named["evidence"] * np.where(named["prediction"] == "control", -1, 1)).groupby(named["subject"]).sum()
    plain, humility = expit(odds + state["calibration.bias"].diff().item()), state["calibration.humility"].item()
    expected = (1 - humility) * plain + humility * state["calibration.operating_point"][1].item()
    np.testing.assert_allclose(predicted.loc[odds.index].iloc[:, 1], expected, atol=1e-3)


def test_a_shared_copy_has_the_segmenter_and_names_its_licence(run, starter, tmp_path):
    main(["share", str(run), str(tmp_path / "shared")])
    for name in ("models/model.pt", "configs/inference.json"):
        assert (tmp_path / "shared/models/segmenter" / name).read_bytes() == (starter / name).read_bytes()
    assert "CC BY-NC-SA 4.0" in (tmp_path / "shared/docs/README.md").read_text()
    assert not any(
        str(folder) in file.read_text() for file in (run / "configs").iterdir() for folder in (run, starter, BUNDLES)
    )


def test_predict_writes_what_segment_does_and_diagnoses_from_it(run, starter, cohort, tmp_path):
    pd.read_csv(cohort / "subjects.csv").dropna(subset="sax").head(2).to_csv(table := cohort / "two.csv", index=False)
    ours, theirs = infer(run, table, tmp_path / "ours", explain=False), infer(starter, table, tmp_path / "theirs")
    names = ["measurements.csv", "volumes.csv", "segments.csv", "*/*_seg.nii.gz"]
    files = [file.relative_to(theirs) for name in names for file in theirs.glob(name)]
    assert len(files) == 5 and all((ours / file).read_bytes() == (theirs / file).read_bytes() for file in files)
    signs, measured = (pd.read_csv(ours / name)["lv_edv_ml"] for name in ("anatomy.csv", "measurements.csv"))
    assert signs.notna().any() and signs.tolist() == pytest.approx(measured.tolist(), rel=1e-5, nan_ok=True)
    page = files[3].with_name("report.html")
    before, _, after = re.split(r'(?s)(<section class="diagnosis".*?</section>\n?)', (ours / page).read_text())
    assert before + after == (theirs / page).read_text()
    assert f'href="{page.as_posix()}"' in (ours / "report.html").read_text()


def test_a_bundle_keeps_its_own_list_of_signs(run, monkeypatch):
    monkeypatch.setattr("custom.heart.sign_names", lambda views: ["a_later_sign"])
    network = monai.bundle.load("run", bundle_dir=run.parent, workflow_type="inference")
    assert torch.equal(network.anatomy.means, torch.load(run / "models/model.pt")["anatomy.means"])


def test_diagnoses_alone_give_the_segmentation_bundles_measurements(starter, real_data, tmp_path):
    for number in (1, 3, 4, 5, 6, 7, 61, 63, 64, 65, 67, 68):
        name = f"patient{number:03}"
        shutil.copytree(real_data / "cardiac/acdc/training" / name, tmp_path / "data" / name, ignore=ignore_masks)
    settings = QUICK | {"epochs": 1, "explain": False, "validation_fraction": 0.17, "segmenter": str(starter)}
    run = train(NAME, tmp_path / "data", tmp_path / "run", **settings, **{"report#sections": ["signs.explanations"]})
    assert metrics_of(run)["accuracy"] == 1 and (run / "figures" / "explanations.svg").exists()
    ours = pd.read_csv(run / "anatomy.csv", index_col="subject")
    assert metrics_of(run)["about"]["seen_in_training"] == list(ours.index)
    out = infer(starter, tmp_path / "data" / ours.index[0], tmp_path / "out", report=False)
    theirs = pd.read_csv(out / "measurements.csv").iloc[0]
    names = ["lv_edv_ml", "lv_esv_ml_m2", "lv_ef", "rv_ef", "lv_mass_g_m2"]
    np.testing.assert_allclose(ours.iloc[0][names].astype(float), theirs[names].astype(float), rtol=1e-5)


def test_the_report_renders_offline(run, faults_of):
    assert faults_of(run / "report.html") == []


def test_a_moved_run_predicts_the_same_without_masks_or_labels(run, cohort, tmp_path):
    table = pd.read_csv(cohort / "subjects.csv").filter(regex="^(?!label|mask)")
    expected, first_of_its_views = probabilities(run), ~table[["sax", "4ch"]].isna().duplicated()
    table = table[table["subject"].isin(expected.index) | first_of_its_views]
    table.to_csv(cohort / "new.csv", index=False)
    out = infer(shutil.copytree(run, tmp_path / "moved"), cohort / "new.csv", tmp_path / "out")
    np.testing.assert_allclose(probabilities(out).loc[expected.index], expected, atol=1e-6)
    absent = table[["sax", "sax", "sax", "4ch"]].isna().to_numpy()
    assert absent.any()
    absent = absent | probabilities(out).isna().to_numpy()[:, :1]  # who is declined has no embedding
    assert (np.isnan(np.load(out / "embeddings.npz")["view"]).all(2) == absent).all()
    row = table[~absent.any(1)].iloc[0]
    scan, heat = nib.load(cohort / row["sax"]), nib.load(out / row["subject"] / "sax_gradcam.nii.gz")
    assert heat.shape == scan.shape
    np.testing.assert_array_equal(heat.affine, scan.affine)
    assert set(np.flatnonzero(heat.get_fdata().any((0, 1, 3)))) <= {1, 3, 5}


def test_evaluation_scores_every_subset_of_the_views(run, starter, cohort, tmp_path):
    outlined_already = {"segmenter": str(starter)}
    metrics = metrics_of(evaluate(run, cohort, tmp_path / "out", explain=False, **outlined_already, **NO_REPORT))
    subsets = {tuple(row["views"]): row for row in metrics["view_subsets"]}
    assert len(subsets) == 15
    assert subsets[tuple(metrics["views"])]["auroc"] == pytest.approx(metrics["branches"]["image"]["auroc"])
    answered = pd.read_csv(cohort / "subjects.csv", index_col="subject").drop(list(metrics["undiagnosed"]))
    assert len(answered) >= 13 and subsets["4ch",]["subjects"] == answered["4ch"].count()


@pytest.mark.parametrize("with_a_heart", [True, False])
def test_a_scan_that_is_no_heartbeat_gets_no_diagnosis(run, cohort, tmp_path, with_a_heart):
    heart = nib.load(next(cohort.glob("*/4ch.nii.gz")))
    ball = np.linalg.norm(np.mgrid[-30:30, -30:30, -30:30], axis=0) < 25
    scans = {"ball": 100.0 * ball, "still": heart.get_fdata()[:, :, 0, 0], "repeated": heart.get_fdata()[..., [0] * 4]}
    for name, array in scans.items():
        nib.save(nib.Nifti1Image(array, np.diag([3.0, 3, 3, 1])), tmp_path / f"{name}.nii")
    files = {"subject": list(scans), "4ch": [f"{name}.nii" for name in scans], "label": "control"}
    row = pd.read_csv(cohort / "subjects.csv").dropna(subset="sax").filter(regex="^(label|sax|.._frame)$").iloc[0]
    sound = [dict(row) | {"subject": "heart", "sax": cohort / row["sax"]}] * with_a_heart
    pd.concat([pd.DataFrame(files), pd.DataFrame(sound)]).to_csv(tmp_path / "subjects.csv", index=False)
    out = infer(run, tmp_path / "subjects.csv", tmp_path / "out")
    table = pd.read_csv(out / "predictions.csv", index_col="subject")
    assert table.filter(regex="^p").notna().sum(axis=1).tolist() == [0, 0, 0, 3][: 3 + with_a_heart]
    assert table["warning"][:3].str.contains("no cine of a heart").all()
    assert np.isnan(np.load(out / "embeddings.npz")["disease"][:3]).all()
    assert [file.parent.name for file in out.glob("*/*_gradcam.nii.gz")] == ["heart"] * with_a_heart
    assert list(metrics_of(out)["undiagnosed"]) == ["ball", "still", "repeated"]
    assert "gives no answer for 3" in (out / "report.html").read_text()


def test_a_model_that_was_trained_on_other_scans_than_heartbeats_diagnoses_them(tmp_path):
    data = write_phantom(tmp_path / "data", 6, views=["4ch"], frames=2, spacing=6, masks=None)
    for file in data.glob("*/4ch.nii.gz"):
        nib.save(nib.Nifti1Image(nib.load(file).get_fdata()[..., [0, 0]], nib.load(file).affine), file)
    run = train(NAME, data, tmp_path / "run", **QUICK | NO_REPORT | {"epochs": 1, "explain": False})
    assert not torch.load(run / "models/model.pt")["calibration.cines_only"]
    assert probabilities(run).notna().all(axis=None)


def test_neither_loader_workers_nor_anatomy_change_the_image_branch(run, cohort, tmp_path):
    again = train(NAME, cohort, tmp_path / "run", **IMAGES_ALONE, **NO_REPORT, num_workers=2, explain=False)
    np.testing.assert_array_equal(*(np.load(folder / "embeddings.npz")["disease"] for folder in (again, run)))
    assert not (again / "models/segmenter").exists() and "CC BY" not in (again / "docs/README.md").read_text()


@pytest.mark.parametrize("overlays", [["paper.json"], ["backbone.json", "vit.json"]])
def test_an_overlay_gives_a_bundle_that_loads(overlays, cohort, tmp_path):
    settings = QUICK | NO_REPORT | {"epochs": 1, "views": ["basal", "mid", "4ch"]}
    run = train(NAME, cohort, tmp_path / "run", *overlays, **settings)
    network = monai.bundle.load("run", bundle_dir=tmp_path, workflow_type="inference")
    torch.testing.assert_close(network.state_dict(), torch.load(run / "models/model.pt"))
    assert network.anatomy is None
    assert network(torch.rand(2, 3, 32, 32, 4)).shape == (2, 2)


def test_the_shipped_metadata_fits_the_network():
    monai.bundle.verify_net_in_out("network_def", CONFIGS / "metadata.json", CONFIGS / "inference.json", device="cpu")


@pytest.mark.parametrize(("focal_alpha", "weight"), [(0, 0), (1, 0.3)])
def test_a_focal_weight_brings_the_disease_term_with_it(focal_alpha, weight):
    config = json.loads((CONFIGS / "train.json").read_text()) | {"focal_alpha": focal_alpha, "imports": []}
    config["classes"] = {"names": ["a", "b"], "positive": "b", "control": "a"}
    assert monai.bundle.ConfigParser(config).get_parsed_content("loss").weights["disease"] == weight


@pytest.mark.parametrize("name", ["ablation.json", "baselines.json"])
def test_study_lists_name_real_settings_and_overlays(name):
    settings = json.loads((CONFIGS / "train.json").read_text())["_desc_"]
    for row in read_rows(CONFIGS / name):
        assert row.get("settings", {}).keys() <= settings.keys()
        assert all((CONFIGS / overlay).is_file() for overlay in row.get("overlays", ()))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"views": "2ch"}, "the model reads 2ch"),
        ({"views": "short"}, "views is 'short'"),
        ({"frames": 1}, "frames is 1"),
        ({"image_size": 64}, "image_size is 64"),
        ({"motion_cue": "no"}, "motion_cue is 'no'"),
        ({"view_weight": "high"}, "view_weight is 'high'"),
        ({"disease_weight": -1}, "disease_weight is -1"),
        ({"margin": 0.7}, "margin is 0.7"),
        ({"adversary": "site"}, "adversary is 'site'"),
    ],
)
def test_a_wrong_setting_is_named_before_training(setting, message, cohort, tmp_path):
    with pytest.raises(SystemExit, match=message):
        train(NAME, cohort, tmp_path / "run", **QUICK | setting)
    assert not (tmp_path / "run" / "history.csv").exists()


def test_a_real_dicom_study_gives_every_view(run, real_data, tmp_path):
    shutil.unpack_archive(real_data / "cardiac/bivme_multiview_dicom/patient1.tar.xz", tmp_path / "dicom")
    out = infer(run, tmp_path / "dicom", tmp_path / "out", **NO_REPORT)
    assert np.isfinite(np.load(out / "embeddings.npz")["disease"]).all()
    assert len(list(out.glob("*/*_gradcam.nii.gz"))) == 2


def test_predicting_again_diagnoses_from_a_corrected_mask(run, cohort, tmp_path):
    row = pd.read_csv(cohort / "subjects.csv").dropna(subset="sax").head(1)
    row.to_csv(table := cohort / "one.csv", index=False)
    name, settings = row["subject"].item(), {"explain": False, "report#sections": ["segmentation.measured_hearts"]}
    before = pd.read_csv(infer(run, table, tmp_path, **settings) / "anatomy.csv")["lv_edv_ml"].item()
    shutil.copy(cohort / name / "sax_gt.nii.gz", tmp_path / name / "sax_seg.nii.gz")
    main(["measure", str(tmp_path)])
    assert "Run predict again" in (page := tmp_path / name / "report.html").read_text()
    infer(run, table, tmp_path, **settings)
    assert "The model's diagnosis" in page.read_text() and "Run predict again" not in page.read_text()
    signs, measured = (pd.read_csv(tmp_path / file).iloc[0] for file in ("anatomy.csv", "measurements.csv"))
    assert measured["edited"] and signs["lv_edv_ml"] == pytest.approx(measured["lv_edv_ml"], rel=1e-5) != before

    Review(steps=[Step(what="", time="", phases={"ED": 1})]).save(tmp_path / name)
    main(["measure", str(tmp_path)])
    assert pd.read_csv(tmp_path / "predictions.csv")["prediction"].isna().all()
    infer(run, table, tmp_path, **settings)
    chosen, row = (pd.read_csv(tmp_path / file).iloc[0] for file in ("anatomy.csv", "measurements.csv"))
    assert chosen["lv_edv_ml"] == pytest.approx(row["lv_edv_ml"], rel=1e-5) != measured["lv_edv_ml"]
    assert row["ed_frame"] == 2 and "predict again" not in (tmp_path / "predictions.csv").read_text()
