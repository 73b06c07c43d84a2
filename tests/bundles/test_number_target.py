import json

import numpy as np
import pandas as pd
import pytest
import torch

from custom.data import write_connectomes, write_phantom
from custom.errors import InputError
from custom.runs import predict
from custom.runs.in_process import open_bundle, run_bundle
from custom.studies.cross_validation import plan_folds
from tests.brain_tables import write_tables
from tests.commands import BUNDLES, evaluate, infer, metrics_of, study, train

BUNDLE = "medidl_classification"
BRIEF = {"epochs": 1, "epoch_subjects": 0, "report#sections": []}
SMALL = BRIEF | {"encoders#measures#waves": 64}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Patients' brains look a quarter older than they are. Some ages are missing, and one is mistyped."""
    folder = write_tables(tmp_path_factory.mktemp("cohort"), 200)
    table = pd.read_csv(folder / "subjects.csv")
    table.loc[table["label"] == "patient", "age"] /= 1.25
    table["age_in_months"] = (12 * table["age"]).round()
    table.loc[:2, "age"], table.loc[3, "age"] = None, 110
    table.to_csv(folder / "subjects.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def folds(cohort, tmp_path_factory):
    sections = ("classification.classifier_scores", "audit.audit_details", "findings.brain_findings")
    settings = SMALL | {"report#sections": list(sections), "target": "Age", "folds": 2}
    return study("CrossValidation", BUNDLE, cohort, tmp_path_factory.mktemp("study") / "cv", **settings)


def test_age_is_predicted_with_intervals_that_hold(folds):
    metrics, rows = metrics_of(folds), pd.read_csv(folds / "predictions.csv")
    assert len(rows) == 197 and "p_age" not in rows
    assert metrics["mae"] == pytest.approx((rows["prediction"] - rows["target"]).abs().mean())
    assert metrics["mae"] < 0.6 * (rows["target"] - rows["target"].median()).abs().mean()
    assert 0.84 < rows["target"].between(rows["low"], rows["high"]).mean() == pytest.approx(metrics["coverage"])
    assert metrics["audit"]["erased"] == ["site"]
    assert metrics["audit"]["verdict"] == "no shortcut found"


def test_the_report_names_the_regions_and_the_class_that_looks_older(folds):
    regions = pd.read_csv(folds / "regions.csv")[:4]
    assert regions["region"].str.contains("_pre").all() and set(regions["direction"]) == {"smaller"}
    controls, patients = metrics_of(folds)["gaps"]
    assert controls["label"] == "control" and patients["difference_interval"][0] > 0
    rows = pd.read_csv(folds / "predictions.csv").query("target < 100")
    assert abs(rows["gap"].corr(rows["target"])) < 0.25 < -(rows["prediction"] - rows["target"]).corr(rows["target"])
    assert "Bland" in (folds / "figures" / "agreement.svg").read_text()


def test_a_fold_is_a_bundle_and_the_folds_are_an_ensemble(folds, tmp_path):
    new = write_tables(tmp_path / "new", 12, seed=1, first=500)
    scored = evaluate(folds / "fold0", new, tmp_path / "scored", **{"report#sections": []})
    (new / "subjects.csv").unlink()
    thickness = pd.read_csv(new / "lh.txt", sep="\t", index_col=0)
    thickness.iloc[0, :-1] *= 10
    thickness.to_csv(new / "lh.txt", sep="\t")
    first, second = (predict(folds / name, new).set_index("subject") for name in ("fold0", "fold1"))
    together = pd.read_csv(infer(folds / "fold0", new, tmp_path / "out", ensemble=str(folds)) / "predictions.csv")
    columns = ["prediction", "low", "high"]
    assert np.allclose(together[columns][1:], (first[columns] + second[columns])[1:] / 2, rtol=1e-4)
    assert np.allclose(first["prediction"][1:], pd.read_csv(scored / "predictions.csv")["prediction"][1:])
    assert together.loc[0, columns].isna().all() and "unlike the training data" in together["warning"][0]
    assert all(v.isfinite().all() for v in torch.load(folds / "fold0/models/model.pt", weights_only=True).values())


def test_from_python_the_target_is_no_confounder_either(folds, cohort, tmp_path):
    predict(folds / "fold0", cohort, tmp_path / "out")
    assert [row["variable"] for row in metrics_of(tmp_path / "out")["audit"]["shortcuts"]] == ["site"]


def test_a_site_mean_plus_noise_does_not_pass_the_audit(tmp_path):
    folder = write_tables(tmp_path / "data")
    table = pd.read_csv(folder / "subjects.csv").drop(columns="label")
    table["score"] = 10 * (table["site"] == "B") + np.random.default_rng(1).normal(0, 2, len(table))
    table.to_csv(folder / "subjects.csv", index=False)
    run = train(BUNDLE, folder, tmp_path / "run", target="score", erasure=False, validation_fraction=0.5, **SMALL)
    assert metrics_of(run)["r2"] > 0.3
    assert metrics_of(run)["audit"]["verdict"] == "shortcut likely"


def test_an_ablation_on_graphs_compares_errors(tmp_path):
    ridge = {"name": "ridge", "overlays": [str(BUNDLES / BUNDLE / "configs" / "logistic.json")]}
    (tmp_path / "rows.json").write_text(json.dumps({"rows": [{"name": "ours"}, ridge]}))
    settings = {"target": "age", "folds": 2, "epochs": 1, "explain": 1, "rows": str(tmp_path / "rows.json")}
    settings["report#sections"] = ["classification.embedding_maps"]
    folder = study("Ablation", BUNDLE, write_connectomes(tmp_path / "data", 80), tmp_path / "out", **settings)
    table = pd.read_csv(folder / "ablation.csv")
    assert (table["correlation_pooled"] > 0.4).all() and table["mae_difference"].notna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "site"}, "holds text such as '.'. To predict its classes.*'label': 'site'"),
        ({"columns": {"label": "age"}}, "name its column with --target"),
        ({"target": "weight"}, "columns of numbers are: age"),
    ],
)
def test_the_wrong_kind_of_column_names_the_other_setting(cohort, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        run_bundle(BUNDLES / BUNDLE, "train.json", dataset_dir=cohort, output_dir=tmp_path / "run", **settings)


def test_a_pretraining_with_the_target_has_movids_folds(tmp_path):
    folder = write_phantom(tmp_path / "data", 21, views=["4ch"], frames=2, masks=None)
    table = pd.read_csv(folder / "subjects.csv").drop(columns="label")
    table.assign(ef=[None, *range(20)]).to_csv(folder / "subjects.csv", index=False)

    def folds_of(bundle, target):
        job = open_bundle(BUNDLES / bundle, "train.json", dataset_dir=folder, target=target, folds=2)
        return [{subject["subject"] for subject in test} for test in plan_folds(job.wiring).values()]

    wanted = folds_of("movid_classification", "ef")
    assert folds_of("mae_pretraining", None) != wanted == folds_of("mae_pretraining", "ef")


def test_movid_predicts_an_ejection_fraction_from_its_measurements(starter, tmp_path):
    folder = write_phantom(tmp_path / "data", 20, classes=("control", "dilation"), views=["sax"], frames=4, masks=None)
    table = pd.read_csv(folder / "subjects.csv").drop(columns="label")
    table.assign(ef=pd.read_csv(folder / "truth.csv")["lv_ef"]).to_csv(folder / "subjects.csv", index=False)
    quick = {"size": "tiny", "image_size": [32, 32], "frames": 4, "poses": 1, "epochs": 1, "segmenter": str(starter)}
    sections = {"report#sections": ["signs.explanations", "cines.heat_maps", "cines.view_scores"]}
    run = train("movid_classification", folder, tmp_path / "run", target="ef", **quick, **sections)
    rows, reasons = (pd.read_csv(run / name, index_col=0) for name in ("predictions.csv", "explanations.csv"))
    assert metrics_of(run)["mae"] < 0.5 * (rows["target"] - rows["target"].mean()).abs().mean()
    assert np.allclose(reasons.groupby("subject")["evidence"].sum()[rows.index], rows["prediction"])
    parts, views = metrics_of(run)["branches"], metrics_of(run)["view_subsets"][-1]
    assert parts["anatomy"]["mae"] == pytest.approx(metrics_of(run)["mae"], rel=0.3)
    assert parts["anatomy"]["mae"] < views["mae"] == parts["image"]["mae"] < 30
    new = table[table["subject"] == rows.index[0]]
    again = predict(run, new.assign(sax=folder / new["sax"].item())).iloc[0]
    assert again["low"] < again["prediction"] == pytest.approx(rows["prediction"].iloc[0], rel=1e-4)
