"""Calibration, declined scans and ensembles, through the real commands."""

import numpy as np
import pandas as pd
import pytest
import torch

from tests.commands import infer, metrics_of, study, train
from tests.evidence import CalibratedToy, write_bundle, write_cohort

QUICK = {"epochs": 3, "batch_size": 32, "learning_rate": 0.1, "cache_dir": None}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibration")
    write_bundle(folder / "toy")
    write_cohort(folder / "rare", 200, disease=1.5, prevalence=0.1)
    write_cohort(folder / "even", 30, seed=1)
    write_cohort(folder / "new", 8, seed=2)
    return folder


def predictions(folder):
    return pd.read_csv(folder / "predictions.csv").set_index("subject")


def network_of(run):
    network = CalibratedToy(2).eval()
    network.load_state_dict(torch.load(run / "models" / "model.pt", weights_only=True))
    return network


def test_probabilities_follow_the_prevalence_and_forward_agrees(root, tmp_path):
    run = train(root / "toy", root / "rare", tmp_path / "run", validation_fraction=0.5, **QUICK)
    table = predictions(run)
    assert table["p_sick"].mean() == pytest.approx(0.1, abs=0.03)
    assert ((table["p_sick"] > 0.1) == (table["prediction"] == "sick")).all()
    assert metrics_of(run)["sensitivity"] > 0.5
    image = torch.from_numpy(np.stack([np.load(root / "rare" / f"{name}.npy") for name in table.index]))
    assert network_of(run)(image).softmax(1)[:, 1].tolist() == pytest.approx(table["p_sick"].tolist(), abs=1e-5)


def test_without_validation_subjects_only_the_prior_is_corrected_and_the_report_says_so(root, tmp_path):
    sections = {"report#sections": ["calibration.class_calibration"]}
    run = train(root / "toy", root / "rare", tmp_path / "run", fold=0, **QUICK, **sections)
    calibration = network_of(run).calibration
    assert calibration.scale == 1 and calibration.bias.exp().tolist() == pytest.approx([0.9, 0.1])
    assert "no subject was held out" in (run / "report.html").read_text()
    assert all(sorted(listed.split("; ")) == ["control", "sick"] for listed in predictions(run)["candidates"])


def test_a_required_sensitivity_is_met_and_warned_of_when_cases_are_few(root, tmp_path):
    sections = {"report#sections": ["calibration.class_calibration"]}
    run = train(root / "toy", root / "rare", tmp_path / "run", required_sensitivity=0.95, **QUICK, **sections)
    table, threshold = predictions(run), metrics_of(run)["calibration"][0]["threshold"]
    assert metrics_of(run)["sensitivity"] == 1
    assert threshold == pytest.approx(table.loc[table["label"] == "sick", "p_sick"].min(), rel=1e-3)
    page = (run / "report.html").read_text()
    assert "only 4 cases" in page and "too few to vouch" in page and "very subjects scored here" in page


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"required_sensitivity": 90}, "at most 1"), ({"required_sensitivity": 0.9, "fold": 0}, "inner_validation")],
)
def test_a_sensitivity_that_cannot_be_fitted_is_refused_before_training(root, tmp_path, settings, message):
    with pytest.raises(SystemExit, match=message):
        train(root / "toy", root / "even", tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_nothing_fitted_depends_on_the_test_subjects(root, tmp_path):
    cohort = write_cohort(tmp_path / "cohort", 40)
    first = train(root / "toy", cohort, tmp_path / "first", fold=0, inner_validation=0.3, **QUICK)
    for name in predictions(first).index:
        np.save(cohort / f"{name}.npy", np.load(cohort / f"{name}.npy") * -30)
    second = train(root / "toy", cohort, tmp_path / "second", fold=0, inner_validation=0.3, **QUICK)
    torch.testing.assert_close(network_of(first).state_dict(), network_of(second).state_dict(), rtol=0, atol=0)


@pytest.fixture(scope="module")
def folds(root):
    return study("CrossValidation", root / "toy", root / "even", root / "cv", folds=2, **QUICK)


def test_a_strange_scan_is_declined_in_the_table_the_log_the_scores_and_the_report(folds, tmp_path, capfd):
    cohort = write_cohort(tmp_path / "new", 4, seed=2)
    np.save(cohort / "s2_1.npy", np.array([[90, -70, 0, 50]], "float32"))
    sections = {"report#sections": ["classification.classifier_scores"]}
    out = infer(folds / "fold0", cohort, tmp_path / "out", **sections)
    table, metrics = predictions(out), metrics_of(out)
    assert table["warning"].dropna().index.tolist() == ["s2_1"]
    assert table.loc["s2_1", ["prediction", "p_sick", "p_control", "candidates"]].isna().all()
    assert "s2_1 gets no answer: the scan is unlike the training data" in "".join(capfd.readouterr())
    assert metrics["declined"] == 0.25
    assert metrics["declined_as_errors"]["accuracy"] == pytest.approx(0.75 * metrics["accuracy"])
    assert "With the declined as errors" in (out / "report.html").read_text()


def test_an_ensemble_gives_the_mean_of_its_folds(root, folds, tmp_path):
    first, second = (predictions(infer(folds / f"fold{k}", root / "new", tmp_path / str(k)))["p_sick"] for k in (0, 1))
    out = infer(folds / "fold0", root / "new", tmp_path / "both", ensemble=str(folds))
    assert (first - second).abs().max() > 0.01
    assert predictions(out)["p_sick"].tolist() == pytest.approx(((first + second) / 2).tolist(), abs=1e-6)
    assert "the mean of 2 models" in (out / "report.html").read_text()


def test_an_ensemble_has_seen_what_any_member_has(root, folds, tmp_path):
    about = metrics_of(infer(folds / "fold0", root / "even", tmp_path / "out", ensemble=str(folds)))["about"]
    assert len(about["seen_in_training"]) == 30 and len(about["warnings"]) == 1


def test_an_ensemble_of_no_runs_or_of_other_classes_is_refused(root, folds, tmp_path):
    with pytest.raises(SystemExit, match="no weights at"):
        infer(folds / "fold0", root / "new", tmp_path / "out", ensemble=str(root / "new"))
    other = train(root / "toy", root / "even", tmp_path / "other", control_class="sick", **QUICK)
    with pytest.raises(SystemExit, match=r"differs from .* in classes"):
        infer(folds / "fold0", root / "new", tmp_path / "out", ensemble=[str(folds), str(other)])
