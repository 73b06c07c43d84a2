import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from custom.data import named_classes
from custom.errors import InputError
from custom.metrics.numbers import compare_gaps, interval_margin, number_scores
from custom.networks.numbers import NumberCalibration, Warp
from custom.reports.page import Page, score_table
from custom.targets import choose_target
from custom.targets.calibrating import fit_number

SHAPES = {
    "normal": lambda t: 60 + 8 * t,
    "skewed": lambda t: 1e6 * t.exp(),
    "ceiling": lambda t: 30 - (-0.7 * t).exp(),
    "mostly zero": lambda t: (t - 0.3).clamp(min=0),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_intervals_hold_on_new_subjects_despite_an_outlier(shape):
    torch.manual_seed(0)
    signal, noise = torch.randn(2, 6000).double()
    truth, scores, calibration = shape(0.8 * signal + 0.6 * noise), 3 * signal + 1, NumberCalibration(1).eval()
    truth[0] = 1000 * truth.max()
    fit_number(calibration, truth[:1000], truth[:1000], scores[:1000], crossed=True)
    low, high = calibration.interval(scores[1000:, None])["interval"].T
    assert 0.87 < ((low <= truth[1000:]) & (truth[1000:] <= high)).double().mean() < 0.97
    error = (calibration(scores[1000:, None])[:, 0] - truth[1000:]).abs().mean()
    assert error < 0.95 * (truth[1000:] - truth.median()).abs().mean()


def test_eight_validation_subjects_stretch_a_timid_networks_answers_and_the_intervals_hold():
    torch.manual_seed(0)
    calibration, errors, held = NumberCalibration(1).eval(), [], []
    for signal, noise in torch.randn(100, 2, 200).double():
        truth, scores = 50 + 10 * (0.85 * signal + 0.53 * noise), 0.25 * signal[:, None]
        fit_number(calibration, truth[8:48], truth[:8], scores[:8, 0], crossed=False)
        low, high = calibration.interval(scores[48:])["interval"].T
        errors.append((calibration(scores[48:])[:, 0] - truth[48:]).abs().mean())
        held.append(((low <= truth[48:]) & (truth[48:] <= high)).double().mean())
    assert np.mean(errors) < 5.7 and 0.86 < np.mean(held) < 0.95  # unstretched, the error is 6.6


@given(st.lists(st.floats(-1e4, 1e4, width=32), min_size=2, max_size=30))
def test_a_warp_keeps_the_order_and_stays_finite(values):
    values = torch.tensor(sorted(values)).double()
    encoded = Warp().fit(values).encode(values)
    assert encoded.isfinite().all() and (encoded.diff() >= 0).all()


def test_the_margin_is_the_conformal_rank():
    assert interval_margin(-np.arange(1.0, 20)) == 18


def test_a_site_mean_has_no_correlation_within_sites():
    truth, predicted = np.array([9.0, 11, 9, 11, 19, 21, 19, 21]), np.array([9.0, 9, 11, 11, 19, 19, 21, 21])
    scores = number_scores(truth, predicted, predicted - 1, predicted + 1, np.ones((1, 8)), pd.Series([*"aaaabbbb"]))
    expected = {"mae": 1, "r2": 24 / 26, "correlation": 25 / 26, "correlation_within_sites": 0, "coverage": 0.5}
    assert {name: value[0] for name, value in scores.items()} == pytest.approx(expected)


def test_a_table_of_scores_shows_tiny_errors_and_folds_of_one_site(tmp_path):
    scores = {"mae": 0.00014, "correlation_within_sites": 0.5}
    metrics = scores | {"intervals": {"mae": [0.00012, 0.00017], "correlation_within_sites": [0.4, 0.6]}}
    page = Page(tmp_path, "", metrics | {"folds": {"0": {"mae": 0.0001}, "1": {"mae": 0.0002}}})
    score_table(page, {name: name for name in scores})
    page.write()
    text = (tmp_path / "report.html").read_text()
    assert all(cell in text for cell in ("0.00014 (0.00012 to 0.00017)", "0.00015 ± 0.00007", "0.500 (0.400 to 0.600)"))


def test_gaps_are_compared_within_sites():
    rng = np.random.default_rng(0)
    site = rng.integers(2, size=400)
    ill = rng.random(400) < 0.3 + 0.6 * site
    table = pd.DataFrame({"patient": range(400), "site": site, "label": np.where(ill, "AD", "HC")})
    healthy, patients = compare_gaps(table.assign(target=rng.normal(70, 5, 400), gap=rng.normal(5 * site + 2 * ill)))
    assert healthy["label"] == "HC" and patients["gap"] - healthy["gap"] > 4
    assert patients["difference"] == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize(("positive", "control", "first"), [(None, "b", "B"), ("HC", None, "A"), (None, None, "HC")])
def test_the_settings_choose_the_class_that_gaps_are_measured_from(positive, control, first):
    rng, labels = np.random.default_rng(0), [*"AAAAAAABBB", "HC", "HC", "HC"]
    table = pd.DataFrame({"patient": range(13), "label": labels, "target": rng.random(13), "gap": rng.random(13)})
    target = choose_target(named_classes(table.to_dict("records"), positive, control), "age")
    assert target.describe(table)["gaps"][0]["label"] == first


def test_a_class_setting_that_would_do_nothing_is_refused():
    with pytest.raises(InputError, match="ef is no age"):
        choose_target(named_classes([{"label": "A"}], None, "A"), "ef")
    with pytest.raises(InputError, match="has no labels"):
        named_classes([{}], None, "A")
