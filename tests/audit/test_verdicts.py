"""The audit on made-up results, whose flaws are known."""

import json

import numpy as np
import pytest

from custom.audit import cohort_table
from custom.reports import Report
from custom.reports.audit import audit_details, audit_verdict
from tests.audits import audited, cohort_with
from tests.benchmarks.audit_verdicts import unrelated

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
        (NOISE + 3 * TIED, {"site": TIED, "sex": OTHER}, "shortcut likely", ["site"]),
        (NOISE + 3 * LABELS, {"site": LABELS}, "shortcut likely", ["site"]),
        (NOISE + 3 * LABELS, {"site": TIED}, "shortcut possible", ["site"]),
        (NOISE + 3 * TIED, {"age": 40 + 20 * TIED + RNG.normal(size=120)}, "shortcut likely", ["age"]),
        (NOISE + 3 * TIED, {"age": np.where(TIED, np.nan, 50)}, "shortcut likely", ["age"]),
        (NOISE + 3 * TIED, {"study_centre": TIED}, "shortcut likely", ["study_centre"]),
        (NOISE + 3 * LABELS, {"site": OTHER, "sex": OTHER ^ LABELS}, "shortcut possible", ["all together"]),
        (NOISE, {"site": OTHER}, "not shown to beat chance", []),
        (NOISE + 3 * LABELS, {"site": "one"}, "not checked for shortcuts", []),
    ],
)
def test_the_verdict_names_the_planted_flaw(tmp_path, logits, covariates, verdict, flagged):
    audit = scored(tmp_path, logits, **covariates)["audit"]
    assert (audit["verdict"], audit["flagged"]) == (verdict, flagged)


@pytest.mark.parametrize(("shift", "verdict"), [(0.8, "shortcut likely"), (0, "shortcut possible")])
def test_a_shift_of_the_outputs_is_seen_among_twenty_sites(tmp_path, shift, verdict):
    rng, labels = np.random.default_rng(1), np.arange(400) % 2
    sicker = np.where(rng.random(400) < 0.85, labels, 1 - labels)
    sites = [f"site{number}" for number in 10 * sicker + rng.integers(0, 10, 400)]
    audit = scored(tmp_path, rng.normal(size=400) + 2 * labels + shift * sicker - 1, labels, site=sites)["audit"]
    assert audit["verdict"] == verdict


def test_missing_views_are_a_variable(tmp_path):
    cohort = cohort_with(LABELS, {})
    for subject, absent in zip(cohort, TIED, strict=True):
        subject["scans"] = [{"source": "unread.nii", "view": view} for view in ["sax", "4ch"][: 2 - absent]]
    audit = audited(tmp_path, NOISE + 3 * TIED, cohort)["audit"]
    assert (audit["verdict"], audit["flagged"]) == ("shortcut likely", ["missing views"])
    assert [row["group"] for row in audit["subgroups"]] == ["4ch", "none"]


@pytest.mark.parametrize(
    ("logits", "column", "to_decide"),
    [
        (NOISE + 3 * TIED, np.where(TIED, "x", "y"), ["q"]),
        (NOISE + 3 * LABELS + 2 * OTHER, OTHER, ["q"]),  # followed, though it says nothing of the label
        (NOISE + 3 * TIED, 2 * RNG.integers(0, 10, 120) + TIED, ["q"]),  # codes, whose order means nothing
        (NOISE + 3 * LABELS, LABELS, ["q"]),  # it cannot be told from the label
        (NOISE + 3 * LABELS, LABELS + RNG.normal(size=120), []),
    ],
)
def test_an_undecided_column_bars_a_pass_while_the_model_may_follow_it(tmp_path, logits, column, to_decide):
    audit = scored(tmp_path, logits, q=column, **unrelated(np.random.default_rng(1), 120))["audit"]
    assert audit["verdict"] == ("shortcut possible" if to_decide else "no shortcut found")
    assert (audit["to_decide"], audit["flagged"], len(audit["undecided"])) == (to_decide, [], 21)


def test_the_user_decides_a_column(tmp_path):
    cohort = cohort_with(LABELS, {"ados": TIED, "sex": OTHER})
    found = [audited(tmp_path, NOISE + 3 * TIED, cohort, **{role: "ADOS"}) for role in ("confounders", "diagnostic")]
    assert [metrics["audit"]["verdict"] for metrics in found] == ["shortcut likely", "no shortcut found"]
    assert "Not examined, as part of the diagnosis: ados." in page_of(tmp_path, found[1])


def test_a_followed_variable_need_only_lean_towards_a_class(tmp_path):
    view = np.where(np.arange(120) // 2 < np.where(LABELS, 24, 13), "AP", "PA")  # AUROC 0.59
    follows = audited(tmp_path, NOISE + 3 * LABELS + (view == "AP"), cohort_with(LABELS, {"view": view}))["audit"]
    assert (follows["verdict"], follows["flagged"]) == ("shortcut possible", ["view"])
    assert follows["shortcuts"][0]["auroc_alone"] == pytest.approx(0.59, abs=0.01)
    assert scored(tmp_path, NOISE + 3 * LABELS, view=view)["audit"]["verdict"] == "no shortcut found"


@pytest.mark.parametrize("site", [np.r_[OTHER[:40], TIED[40:]], np.r_[LABELS[:40], 1 - LABELS[:40], OTHER[:40]]])
def test_the_label_is_predicted_on_all_rows_and_on_the_scored(tmp_path, site):
    assert scored(tmp_path, (NOISE + 3 * LABELS)[:40], site=site)["audit"]["flagged"] == ["site"]


def test_a_patient_s_repeated_scans_are_no_evidence(tmp_path):
    patients, passed = np.arange(240) // 6, 0
    for seed in range(8):
        rng, labels = np.random.default_rng(seed), patients % 2
        cohort = cohort_with(
            labels, {"age": rng.normal(size=40)[patients], "q": rng.normal(size=40)[patients]}, patients
        )
        passed += audited(tmp_path, rng.normal(size=40)[patients] + 3 * labels, cohort)["audit"]["verdict"][:2] == "no"
    assert passed >= 7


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
