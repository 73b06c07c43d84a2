import json
import shutil

import huggingface_hub
import monai.bundle
import nibabel as nib
import numpy as np
import pandas as pd
import PIL.Image
import pytest
import torch
from monai.networks.nets import resnet18
from safetensors.torch import save_file
from scipy.stats import kendalltau

from custom.audit.covariates import mean_kendall
from custom.data import write_connectomes
from custom.explain.saliency import GraphRegions, saliency
from custom.transforms.correlations import denoised, pearson
from tests.commands import BUNDLES, evaluate, infer, metrics_of, study, train

BUNDLE = "medidl_classification"
BRIEF = {
    "report": "$lambda folder, metrics: None",
    "epochs": 3,
    "batch_size": 64,
    "learning_rate": 0.01,
}
QUICK = BRIEF | {"explain": 0, "steps#audit": False}
TWO_STEPS = {"epochs": 1, "epoch_subjects": 128}


def predictions(folder):
    return pd.read_csv(folder / "predictions.csv").set_index("subject")


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = write_connectomes(tmp_path_factory.mktemp("cohort"), 160, disease=1.0)
    table = pd.read_csv(folder / "subjects.csv")
    table.loc[::9, "age"], table.loc[::11, "site"] = None, None
    table.to_csv(folder / "subjects.csv", index=False)
    atlas = np.repeat(np.arange(1, 17, dtype=np.int16), 4).reshape(4, 4, 4)
    nib.save(nib.Nifti1Image(atlas, nib.affines.from_matvec(20 * np.eye(3), [-30] * 3)), folder / "atlas.nii.gz")
    names = (folder / "regions.txt").read_text().splitlines()
    pd.DataFrame({"name": names, "network": [name[:-2].strip() for name in names]}).to_csv(
        folder / "regions.csv", index=False
    )
    return folder


@pytest.fixture(scope="module")
def run(cohort, tmp_path_factory):
    atlas = {"atlas": str(cohort / "atlas.nii.gz"), "atlas_labels": str(cohort / "regions.csv")}
    return train(BUNDLE, cohort, tmp_path_factory.mktemp("run") / "run", validation_fraction=0.4, **atlas)


def test_the_disease_is_found_and_the_covariates_go_to_their_own_embedding(run):
    metrics = metrics_of(run)
    probes = pd.DataFrame(metrics["probes"]).query("not within_class").groupby(["embedding", "target"])["score"].max()
    assert metrics["auroc"] > 0.9
    assert probes["disease", "site"] < 0.65 < 0.9 < probes["covariate", "site"]
    assert probes["disease", "age"] < 0.2 < 0.4 < probes["covariate", "age"]
    taus = pd.DataFrame(metrics["kendall"]).pivot(index="embedding", columns="covariate", values="tau")
    assert taus.idxmax().to_dict() == {name: f"projection for {name}" for name in ("age", "sex", "site")}
    assert metrics["within_strata"][-1]["within"] == "age, sex, site"
    with np.load(run / "embeddings.npz") as arrays:
        assert {arrays[name].shape for name in ("disease", "covariate", "individual")} == {(64, 64)}
        variances = np.linalg.eigvalsh(np.cov(arrays["disease"].T))
    assert variances.sum() ** 2 / np.square(variances).sum() > 4


def test_the_findings_are_the_planted_ones(run):
    edges, networks, regions = (pd.read_csv(run / f"{name}.csv") for name in ("edges", "networks", "regions"))
    assert set(zip(edges["number_1"][:3], edges["number_2"][:3], strict=True)) == {(3, 4), (3, 5), (4, 5)}
    assert edges[:3].eval("direction == 'stronger' and q < 0.001").all()
    assert (edges["q"] < 0.05).sum() < 15
    assert networks.loc[networks["t"].idxmax(), ["network_1", "network_2"]].tolist() == ["affected"] * 2
    assert regions.query("number == 3")[["x", "y", "z"]].to_numpy().tolist() == [[-30, 10, 0]]
    painted = nib.load(run / "regions_thresholded.nii.gz").get_fdata()[..., 0].ravel()
    assert painted[2:5].all() and np.count_nonzero(painted) < 8
    figures = {path.stem for path in (run / "figures").iterdir()}
    assert {"regions", "brain", "edges", "networks", "counterfactual"} <= figures


def test_each_class_has_its_own_findings_and_a_study_counts_the_folds_that_agree(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for index in range(36):
        matrix, kind = rng.uniform(20, 30, (8, 8)), index % 3
        matrix[2 * kind, 2 * kind + 1] += 60
        np.save(tmp_path / f"{index}.npy", np.triu(matrix, 1))
        rows.append((f"m{index}", f"{index}.npy", "ABC"[kind]))
    pd.DataFrame(rows, columns=["subject", "image", "label"]).to_csv(tmp_path / "subjects.csv", index=False)
    folder = study(
        "CrossValidation", BUNDLE, tmp_path / "subjects.csv", tmp_path / "cv", folds=2, **BRIEF | {"explain": 1}
    )
    regions, edges = (pd.read_csv(folder / f"{name}.csv").groupby("class") for name in ("regions", "edges"))
    assert regions.head(2).groupby("class")["number"].apply(set).tolist() == [{1, 2}, {3, 4}, {5, 6}]
    assert edges.first()[["number_1", "folds_agreeing"]].to_numpy().tolist() == [[1, 2], [3, 2], [5, 2]]


def test_the_weights_hold_no_lone_control_and_no_lone_site(tmp_path):
    data = write_connectomes(tmp_path / "data", 24)
    table = pd.read_csv(data / "subjects.csv").assign(split="train", age=None, sex=None, site="large")
    table.loc[2:, "label"], table.loc[3, "site"] = "patient", "lone"
    table.to_csv(data / "subjects.csv", index=False)
    run = train(BUNDLE, data, tmp_path / "run", validation_fraction=0, **QUICK | TWO_STEPS)
    state = torch.load(run / "models" / "model.pt")
    graphs = np.array([pearson(denoised(np.load(data / path), 2.0)) for path in table["image"]])
    np.testing.assert_allclose(state["control_mean"][0, :, :16], graphs.mean(0), atol=1e-5)
    assert len(state["eraser.basis"]) and not state["eraser.basis"].any()
    assert state["components.weight"].any(0).sum() == 4
    assert "fewer than 5 patients of the class 'control'" in str(metrics_of(run)["about"]["warnings"])


def test_kendall_is_scipys():
    embedding, values = np.random.default_rng(0).normal(size=(9, 3)), np.arange(9.0) % 4
    unit = embedding / np.linalg.norm(embedding, axis=1, keepdims=True)
    for categorical, true in {True: values[:, None] == values, False: -abs(values[:, None] - values)}.items():
        taus = [kendalltau(np.delete(unit @ unit[i], i), np.delete(true[i], i)).statistic for i in range(9)]
        assert mean_kendall(embedding, values, categorical) == pytest.approx(np.mean(taus))


def test_saliency_names_the_planted_regions_and_replacing_them_removes_the_disease(run):
    assert set(pd.read_csv(run / "regions.csv")["region"][:3]) == {"affected 3", "affected 4", "affected 5"}
    assert nib.load(run / "regions.nii.gz").get_fdata()[..., 0].argmax() in (2, 3, 4)
    curves = metrics_of(run)["counterfactual"]
    assert curves["salient"][3] < curves["random"][3] - 0.3


def test_saliency_changes_with_random_weights_and_the_network_traces(run):
    network = monai.bundle.load(run.name, bundle_dir=run.parent, workflow_type="inference").eval()
    graphs = network.control_mean + 0.05 * torch.randn(2, 1, 16, 19, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(torch.jit.trace(network, graphs[:1])(graphs[1:]), network(graphs[1:]))
    trained = saliency(network, graphs[0], 1)
    assert set(GraphRegions(graphs[0]).scores(trained).topk(3).indices.tolist()) == {2, 3, 4}
    torch.manual_seed(0)
    network.discriminant.weight.normal_()
    network.graph_encoder.shared.data.normal_()
    assert np.corrcoef(trained.flatten(), saliency(network, graphs[0], 1).flatten())[0, 1] < 0.5


def test_a_moved_bundle_needs_no_covariates_and_goes_past_a_bad_scan(cohort, run, tmp_path):
    moved, before = shutil.copytree(run, tmp_path / "moved"), predictions(run)["p_patient"][:3]
    for name in before.index:
        np.savetxt(tmp_path / f"{name}.txt", np.load(cohort / "series" / f"{name}.npy").T)
    (tmp_path / "bad.txt").write_text("1 2 3\n" * 40)
    names = [*before.index, "bad"]
    table = pd.DataFrame({"subject": names, "image": [f"{name}.txt" for name in names], "tr": 2, "site": "elsewhere"})
    table.to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(SystemExit, match="16 regions"):
        infer(moved, tmp_path / "new.csv", tmp_path / "out", report=BRIEF["report"])
    np.testing.assert_allclose(predictions(tmp_path / "out")["p_patient"], before, atol=1e-4)


def test_series_that_were_prepared_otherwise_get_no_answer_but_the_reason(cohort, run, tmp_path):
    series = np.load(cohort / "series" / f"{predictions(run).index[0]}.npy")
    given = {"same": 5 * series + 100, "global": series - series.mean(1, keepdims=True)}
    for name, values in given.items():
        np.save(tmp_path / f"{name}.npy", values)
    found = predictions(infer(run, tmp_path, tmp_path / "out", tr=2.0, explain=0, report=BRIEF["report"]))
    assert found["prediction"].notna().to_dict() == {"same": True, "global": False}
    assert "global signal" in found["warning"]["global"]
    assert metrics_of(run)["declined"] <= 0.03 and metrics_of(run)["coverage"] >= 0.85


def test_evaluation_and_fine_tuning_on_another_cohort(run, tmp_path):
    other = write_connectomes(tmp_path / "other", 30, seed=1, disease=1.0)
    assert metrics_of(evaluate(run, other, tmp_path / "out", report=BRIEF["report"], explain=0))["auroc"] > 0.9
    train(BUNDLE, other, tmp_path / "tuned", pretrained=str(run), covariates="age", **QUICK | TWO_STEPS)
    with pytest.raises(SystemExit, match="pretrained weights don't fit"):
        train(BUNDLE, other, tmp_path / "misfit", pretrained=str(run), encoder="gin", **QUICK)


def test_erasure_holds_where_a_site_shortcut_turns_round(tmp_path):
    shifted = write_connectomes(tmp_path / "data", 260, site_bias=0.8, test_fraction=0.3, test_site_bias=-0.8)
    ours, plain = (
        metrics_of(train(BUNDLE, shifted, tmp_path / str(erasure), erasure=erasure, **QUICK))["auroc"]
        for erasure in (True, False)
    )
    assert ours > 0.8
    assert plain < ours - 0.2


def test_the_graph_encoder_gets_the_vote_where_no_linear_model_sees_the_disease(run, tmp_path):
    rng, rows = np.random.default_rng(0), []
    for index in range(200):
        matrix = rng.normal(20, 1, (8, 8))
        matrix[:4, :4] += index % 2 * rng.choice([-5, 5])
        np.save(tmp_path / f"{index}.npy", np.triu(matrix, 1))
        rows.append((index, f"{index}.npy", index % 2))
    pd.DataFrame(rows, columns=["subject", "image", "label"]).to_csv(tmp_path / "subjects.csv", index=False)
    curved = train(BUNDLE, tmp_path / "subjects.csv", tmp_path / "run", **QUICK | {"epochs": 6})
    shares = [torch.load(folder / "models" / "model.pt")["vote.share"] for folder in (run, curved)]
    assert shares[0] < shares[1] and metrics_of(curved)["auroc"] > 0.9


def test_nothing_is_fitted_on_test_subjects(tmp_path):
    data = write_connectomes(tmp_path / "data", 24, test_fraction=0.25)
    first = train(BUNDLE, data, tmp_path / "first", **QUICK | TWO_STEPS)
    np.save(data / "series" / "synthetic_0_023.npy", np.random.default_rng(0).normal(size=(50, 16)))
    pd.read_csv(data / "subjects.csv").eval("age = age + 50 * (split == 'test')").to_csv(
        data / "subjects.csv", index=False
    )
    second = train(BUNDLE, data, tmp_path / "second", **QUICK | TWO_STEPS)
    torch.testing.assert_close(*(torch.load(r / "models" / "model.pt") for r in (first, second)), rtol=0, atol=0)


def test_leaving_one_site_out(tmp_path):
    data = write_connectomes(tmp_path / "data", 40, disease=1.2)
    folder = study("CrossValidation", BUNDLE, data, tmp_path / "cv", group="site", explain=1, **BRIEF | TWO_STEPS)
    table = predictions(folder).join(pd.read_csv(data / "subjects.csv", index_col="subject")["site"])
    assert table.groupby("fold")["site"].nunique().tolist() == [1, 1]
    assert len(pd.read_csv(folder / "regions.csv")) == 16


ROWS = json.loads((BUNDLES / BUNDLE / "configs" / "ablation.json").read_text())["rows"]


@pytest.mark.parametrize(
    "row",
    [row for row in ROWS[4:] if not row["name"].startswith(("latent", "weights", "G", "MLP", "without the spread"))],
    ids=lambda row: row["name"],
)
def test_ablation_rows_train_on_the_generated_default(row, tmp_path):
    settings = BRIEF | {"explain": 0, "epochs": 2} | row.get("settings", {})
    run = train(BUNDLE, None, tmp_path / "run", *row.get("overlays", ()), **settings)
    assert metrics_of(run)["about"]["synthetic"]
    assert row["name"] == "as published" or metrics_of(run)["auroc"] > 0.7


@pytest.fixture(scope="module")
def xrays(tmp_path_factory):
    folder, rng, rows = tmp_path_factory.mktemp("xrays"), np.random.default_rng(0), []
    for index in range(40):
        picture, male = rng.normal(100, 10, (60, 80)), index % 4 < 2
        picture[10:22, 56:72] += 70 * (index % 2)
        picture[45:, :20] += 40 * male
        picture[0, :8], picture[-1, -8:] = 0, 255
        PIL.Image.fromarray(picture.clip(0, 255).astype(np.uint8)).save(folder / f"{index}.png")
        rows.append((f"s{index}", f"{index}.png", ("normal", "nodule")[index % 2], "FM"[male]))
    pd.DataFrame(rows, columns=["subject", "image", "label", "sex"]).to_csv(folder / "subjects.csv", index=False)
    return folder


def test_xrays_offline_with_the_encoder_that_the_given_weights_are_for(xrays, tmp_path, monkeypatch):
    def offline(*arguments):
        raise OSError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(SystemExit, match="--pretrained FILE"):
        train(BUNDLE, xrays, tmp_path / "refused", image_side=64)
    resnet = resnet18(spatial_dims=2, n_input_channels=3, conv1_t_stride=2, shortcut_type="B", bias_downsample=False)
    save_file(resnet.state_dict(), weights := tmp_path / "model.safetensors")
    run = train(
        BUNDLE,
        xrays,
        tmp_path / "run",
        image_side=64,
        pretrained=str(weights),
        ridge_penalty=1,
        covariate_head=False,
        individual_head=False,
        **QUICK,
    )
    assert metrics_of(run)["auroc"] > 0.9
    assert torch.equal(torch.load(run / "models" / "model.pt")["encoder.conv1.weight"], resnet.conv1.weight)
    out = infer(run, xrays / "1.png", tmp_path / "out", report=BRIEF["report"], explain=1)
    heat = np.array(PIL.Image.open(out / "1" / "1_saliency.png"))
    assert heat[:30, 40:].max() == heat.max() > heat[40:].max()


def test_dino_is_the_default_and_a_margin_changes_neither_the_answer_nor_the_heat(xrays, tmp_path):
    run = train(BUNDLE, xrays, tmp_path / "run", image_side=56, **QUICK | {"epochs": 1})
    assert metrics_of(run)["auroc"] > 0.9
    assert "encoder.embeddings.cls_token" in torch.load(run / "models" / "model.pt")
    (new := tmp_path / "new").mkdir()
    shutil.copy(xrays / "1.png", new / "bare.png")
    PIL.Image.fromarray(np.pad(PIL.Image.open(xrays / "1.png"), ((30, 5), (20, 40)))).save(new / "framed.png")
    out = infer(run, new, tmp_path / "out", report=BRIEF["report"], explain=2)
    assert predictions(out)["p_nodule"].nunique() == 1
    bare, framed = (np.array(PIL.Image.open(out / name / f"{name}_saliency.png")) for name in ("bare", "framed"))
    assert bare[:30, 40:].max() == bare.max() > bare[40:].max()
    np.testing.assert_array_equal(framed, np.pad(bare, ((30, 5), (20, 40))))


def test_a_learned_encoder_is_erased_too_and_its_heat_lies_on_the_lesion(xrays, tmp_path):
    settings = BRIEF | {"epochs": 12, "batch_size": 16, "learning_rate": 0.005, "explain": 1, "latent_size": 16}
    run = train(BUNDLE, xrays, tmp_path / "run", encoder="cnn", size="tiny", image_side=32, **settings)
    assert metrics_of(run)["auroc"] > 0.9
    assert torch.load(run / "models" / "model.pt")["eraser.basis"].norm() == pytest.approx(1, abs=1e-4)
    heat = np.array(PIL.Image.open(next(run.glob("*/*_saliency.png"))))
    assert heat.shape == (60, 80)
    assert heat[10:22, 56:72].max() == heat.max() > 0


def test_a_volumes_heat_lands_on_its_own_grid(tmp_path):
    rng, rows = np.random.default_rng(0), []
    affine = np.array([[0, 0, 3, 5], [-2, 0, 0, 9], [0, 2, 0, 1], [0, 0, 0, 1]])
    for index in range(20):
        volume = rng.normal(100, 5, (24, 20, 14)).astype(np.float32)
        volume[3:8, 12:17, 2:6] -= 40 * (index % 2)
        nib.save(nib.Nifti1Image(volume, affine), tmp_path / f"{index}.nii.gz")
        rows.append((index, f"{index}.nii.gz", ("HC", "AD")[index % 2]))
    pd.DataFrame(rows, columns=["subject", "image", "label"]).to_csv(tmp_path / "subjects.csv", index=False)
    settings = BRIEF | {"explain": 1, "latent_size": 16}
    run = train(
        BUNDLE,
        tmp_path / "subjects.csv",
        tmp_path / "run",
        prepared=True,
        image_side=16,
        validation_fraction=0.4,
        **settings,
    )
    heat = nib.load(next(run.glob("*/*_saliency.nii.gz")))
    np.testing.assert_allclose(heat.affine, affine)
    assert heat.get_fdata()[3:8, 12:17, 2:6].max() == heat.get_fdata().max() > 0.5
    assert metrics_of(run)["auroc"] == 1
    group = nib.load(run / "group.nii.gz")
    peak = nib.affines.apply_affine(
        np.linalg.inv(affine) @ group.affine, np.unravel_index(abs(group.get_fdata()).argmax(), group.shape)
    )
    assert np.linalg.norm(peak - [5, 14, 3.5]) < 5
