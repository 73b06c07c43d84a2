"""The audit on made-up results, whose flaws are known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from custom.audit import Audit
from custom.files import write_csv, write_npz
from custom.reports import Report
from custom.reports.audit import audit_details, audit_verdict
from custom.results import ClassifierResults

CLASSES = {"names": ["control", "sick"], "positive": "sick", "control": "control"}
LABELS = np.arange(120) % 2
RNG = np.random.default_rng(0)
NOISE, OTHER = RNG.normal(size=120), np.arange(120) // 2 % 2
TIED = np.where(np.arange(120) // 2 % 6, LABELS, 1 - LABELS)


def scored(folder, logits, labels=LABELS, absent=None, **covariates):
    names, sick = [f"s{number}" for number in range(len(labels))], expit(logits)
    called, truth = np.where(sick > 0.5, "sick", "control"), np.where(labels, "sick", "control")
    table = {"subject": names, "prediction": called, "p_control": 1 - sick, "p_sick": sick, "label": truth}
    write_csv(folder / "predictions.csv", pd.DataFrame(table))
    write_csv(folder / "cohort.csv", pd.DataFrame({"subject": names, "patient": names, **covariates}))
    disease = np.ones((len(labels), 2, 3))
    if absent is not None:
        disease[absent.astype(bool), 1] = np.nan
    write_npz(folder / "embeddings.npz", subject=np.array(names), disease=disease)
    metrics = ClassifierResults(CLASSES).score(folder)
    return metrics | Audit()(folder, metrics, [])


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
        (NOISE + 3 * TIED, {"absent": TIED}, "shortcut likely", ["missing views"]),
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
