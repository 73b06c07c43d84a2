"""The audit on made-up results, whose flaws are known."""

import json

import numpy as np
import pandas as pd
import pytest

from custom.audit import cohort_table
from custom.reports import Report
from custom.reports.audit import audit_details, audit_verdict
from tests.audits import audited, audited_number, cohort_with, unrelated

LABELS = np.arange(120) % 2
RNG = np.random.default_rng(0)
NOISE, OTHER = RNG.normal(size=120), np.arange(120) // 2 % 2
TIED = np.where(np.arange(120) // 2 % 6, LABELS, 1 - LABELS)


def scored(folder, logits, labels=LABELS, **columns):
    return audited(folder, logits, cohort_with(labels, columns))


def page_of(folder, metrics):
    about = {"subjects": 1, "part": "test", "warnings": []}
    Report("classifier", [audit_verdict, audit_details])(folder, metrics | {"about": about})
    return (folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("logits", "covariates", "verdict", "flagged"),
    [
        (NOISE + 3 * LABELS, {"site": OTHER, "age": RNG.integers(20, 80, 120)}, "no shortcut found", []),
        (NOISE + 3 * LABELS + 3 * OTHER, {"site": OTHER}, "no shortcut found", []),
        (NOISE + 3 * LABELS, {"site": TIED}, "no shortcut found", []),  # a risk factor that the model ignores
        (NOISE + 3 * TIED, {"site": TIED, "sex": OTHER}, "shortcut likely", ["site"]),
        (NOISE + 2 * LABELS + 2 * TIED, {"site": TIED}, "shortcut likely", ["site"]),
        (NOISE + 3 * LABELS, {"site": LABELS, "sex": OTHER}, "shortcut possible", ["site"]),
        (NOISE + 3 * TIED, {"age": 40 + 20 * TIED + RNG.normal(size=120)}, "shortcut likely", ["age"]),
        (NOISE + 3 * TIED, {"age": np.where(TIED, np.nan, 50)}, "shortcut likely", ["age"]),
        (NOISE + 3 * TIED, {"site": OTHER, "sex": OTHER ^ TIED}, "shortcut likely", ["site", "sex"]),
        (NOISE, {"site": OTHER}, "not shown to beat chance", []),
        (NOISE + 3 * LABELS, {"site": "one"}, "not checked for shortcuts", []),
    ],
)
def test_the_verdict_names_the_planted_flaw(tmp_path, logits, covariates, verdict, flagged):
    audit = scored(tmp_path, logits, **covariates)["audit"]
    assert (audit["verdict"], audit["flagged"]) == (verdict, flagged)


def test_the_headline_is_the_score_among_the_alike_and_its_fall(tmp_path):
    metrics = scored(tmp_path, 3.0 * TIED, site=TIED)
    assert (metrics["audit"]["headline"]["auroc"], metrics["auroc"]) == pytest.approx((0.5, 5 / 6), abs=0.01)
    assert metrics["audit"]["headline"]["fall"] == pytest.approx(1 / 3, abs=0.01)
    assert "Among subjects alike in site it is 0.50" in page_of(tmp_path, metrics)


def test_half_a_percent_of_the_outputs_does_not_fail_a_large_cohort(tmp_path):
    rng = np.random.default_rng(0)
    age = rng.normal(size=3000)
    labels = rng.logistic(size=3000) < 0.6 * age
    audit = scored(tmp_path, rng.normal(size=3000) + 1.2 * labels + 0.07 * age, labels, age=50 + 9 * age)["audit"]
    assert audit["verdict"] == "no shortcut found" and audit["headline"]["fall"] < 0.02


def test_missing_views_are_a_variable(tmp_path):
    cohort = cohort_with(LABELS, {})
    for subject, absent in zip(cohort, TIED, strict=True):
        subject["scans"] = [{"source": "unread.nii", "view": view} for view in ["sax", "4ch"][: 2 - absent]]
    audit = audited(tmp_path, NOISE + 3 * TIED, cohort)["audit"]
    assert (audit["verdict"], audit["flagged"]) == ("shortcut likely", ["missing views"])
    assert [row["group"] for row in audit["subgroups"]] == ["4ch", "none"]


DAYS = pd.Timestamp("2021-01-01") + pd.to_timedelta(RNG.integers(0, 200, 120) + 200 * TIED, "D")


@pytest.mark.parametrize(
    ("logits", "columns", "to_decide"),
    [
        (NOISE + 3 * TIED, {"q": np.where(TIED, "x", "y")}, ["q"]),
        (NOISE + 3 * TIED, {"q": 2 * RNG.integers(0, 10, 120) + TIED}, ["q"]),  # codes, whose order means nothing
        (NOISE + 3 * TIED, {"q": DAYS.strftime("%d/%m/%y")}, ["q"]),
        (NOISE + 3 * TIED, {"q": [f"{8 + 5 * tied + k % 5}:{k % 59:02}" for k, tied in enumerate(TIED)]}, ["q"]),
        (NOISE + 3 * TIED, {"q": OTHER, "r": (2 * (OTHER ^ TIED) - 1) * RNG.random(120)}, ["q", "r"]),
        (NOISE + 3 * LABELS, {"q": LABELS, "r": 1 - LABELS}, ["q", "r"]),  # neither can be told from the label
        (NOISE + 3 * LABELS + 2 * OTHER, {"q": OTHER}, []),  # followed, but it cannot raise the score
        (NOISE + 3 * LABELS, {"q": LABELS + RNG.normal(size=120)}, []),
    ],
)
def test_an_undecided_column_bars_a_pass_if_the_score_may_come_from_it(tmp_path, logits, columns, to_decide):
    audit = scored(tmp_path, logits, **columns, **unrelated(np.random.default_rng(1), 120))["audit"]
    assert audit["verdict"] == ("shortcut possible" if to_decide else "no shortcut found")
    assert (sorted(audit["to_decide"]), audit["flagged"]) == (to_decide, [])


def test_the_user_decides_a_column(tmp_path):
    cohort = cohort_with(LABELS, {"ados": TIED, "sex": OTHER})
    found = [audited(tmp_path, NOISE + 3 * TIED, cohort, **{role: "ADOS"}) for role in ("confounders", "diagnostic")]
    assert [metrics["audit"]["verdict"] for metrics in found] == ["shortcut likely", "no shortcut found"]
    assert "Not examined, as part of the diagnosis: ados." in page_of(tmp_path, found[1])


def test_repeating_each_scan_narrows_no_interval(tmp_path):
    once = scored(tmp_path, NOISE + LABELS + TIED, site=TIED)["audit"]["headline"]
    rows = np.arange(480) // 4
    often = audited(tmp_path, (NOISE + LABELS + TIED)[rows], cohort_with(LABELS[rows], {"site": TIED[rows]}, rows))
    assert often["audit"]["headline"]["interval"] == pytest.approx(once["interval"], abs=0.005)


SITES = np.arange(120) % 6
WITHIN = RNG.normal(size=120)


@pytest.mark.parametrize(
    ("predicted", "verdict"),
    [
        (2 * SITES + WITHIN + NOISE / 3, "no shortcut found"),
        (2 * SITES + NOISE / 3, "shortcut likely"),
        (2.0 * SITES, "shortcut likely"),
        (np.full(120, 5.0), "not shown to beat chance"),
    ],
)
def test_a_number_must_be_predicted_better_than_by_its_site(tmp_path, predicted, verdict):
    cohort = cohort_with(LABELS, {"age": 2 * SITES + WITHIN, "site": SITES})
    metrics = audited_number(tmp_path, predicted, cohort, "age")
    audit = metrics["audit"]
    assert audit["verdict"] == verdict and [row["variable"] for row in audit["shortcuts"]] == ["site"]
    assert audit["headline"]["mae_alone"] == pytest.approx(0.8, abs=0.12)  # of normal noise
    assert "Error without the scan" in page_of(tmp_path, metrics)


def test_a_label_beside_a_number_is_reported(tmp_path):
    metrics = audited_number(tmp_path, 9 * WITHIN + 2 * LABELS, cohort_with(LABELS, {"age": 9 * WITHIN}), "age")
    biases = {row["group"]: row["bias"] for row in metrics["audit"]["subgroups"] if row["variable"] == "label"}
    assert biases == pytest.approx({"control": 0, "sick": 2})
    assert metrics["audit"]["verdict"] == "not checked for shortcuts"


def test_no_value_of_an_identifier_or_an_unknown_column_is_written(tmp_path):
    secrets = {"surname": "Okafor", "clan": np.where(TIED, "Lindqvist", "Okafor"), "k": 77_001_000 + TIED}
    cohort = cohort_with(LABELS, secrets | {"contact": [f"{n}@example.org" for n in range(120)], "gender": OTHER})
    metrics = audited(tmp_path, NOISE + 3 * TIED, cohort)
    assert metrics["audit"]["to_decide"] == ["clan", "k"]
    assert list(cohort_table(cohort)) == ["subject", "patient", "label", "gender"]
    written = json.dumps(metrics) + page_of(tmp_path, metrics) + (tmp_path / "cohort.csv").read_text()
    assert not [secret for secret in ("Okafor", "Lindqvist", "example.org", "7700100") if secret in written]


def test_a_perfect_score_on_six_positives_is_too_few_to_tell(tmp_path):
    labels = np.arange(120) % 20 == 0
    page = page_of(tmp_path, scored(tmp_path, 9 * labels - 4.0, labels, site=RNG.permutation(OTHER)))
    assert "too few cases to tell" in page and "rest on 6 cases, fewer than ten positives" in page
    assert "<td>1%</td><td>1.000 (0.159 to 1.000)</td>" in page  # from Wilson's 0.610 for 6 and 0.967 for 114


@pytest.mark.parametrize("labels", [[0], [1, 1, 1], [0, 1], [0] * 12])
def test_tiny_and_one_class_cohorts_get_a_report(tmp_path, labels):
    count = len(labels)
    metrics = scored(tmp_path, NOISE[:count], np.array(labels), age=np.arange(count), site=OTHER[:count])
    assert "too few cases to tell" in page_of(tmp_path, metrics)


def test_each_site_is_scored_by_itself_and_its_name_stays_text(tmp_path):
    metrics = scored(tmp_path, np.where(OTHER, 1, -1) * (2 * LABELS - 1), site=np.where(OTHER, "<b>good", "bad"))
    groups = {row["group"]: row for row in metrics["audit"]["subgroups"]}
    assert {name: row["auroc"] for name, row in groups.items()} == {"<b>good": 1, "bad": 0}
    assert groups["bad"]["counts"] == [30, 30] and np.isnan(groups["bad"]["intervals"]["auroc"]).all()
    assert groups["bad"]["intervals"]["sensitivity"] == pytest.approx([0, 0.1135], abs=1e-4)
    assert "&lt;b&gt;good" in page_of(tmp_path, metrics)
