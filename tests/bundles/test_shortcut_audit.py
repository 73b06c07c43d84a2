"""The audit of a real bundle, on generated connectomes whose flaws are known."""

import numpy as np
import pandas as pd
import pytest

from custom.data import write_connectomes
from tests.commands import metrics_of, train

QUICK = {"epochs": 2, "epoch_subjects": 256, "explain": 0, "cache_dir": None}
VERDICT_ONLY = {"report#sections": ["audit.audit_verdict"]}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    cohort = write_connectomes(folder / "cohort", 120, disease=0, site_bias=0.85, test_fraction=0.5)
    return train("medidl_classification", cohort, folder / "run", erasure=False, **QUICK)


def test_a_good_score_that_comes_from_the_site_is_flagged_at_the_top(planted):
    metrics, page = metrics_of(planted), (planted / "report.html").read_text()
    assert metrics["auroc"] > 0.8
    assert (metrics["audit"]["verdict"], metrics["audit"]["flagged"]) == ("shortcut likely", ["site"])
    assert page.index("Shortcut audit: shortcut likely") < page.index("<h2")


@pytest.mark.parametrize(("heading", "erased"), [("Study Centre", ["study_centre"]), ("room", [])])
def test_a_site_under_another_heading_never_passes_and_no_name_is_copied(tmp_path, heading, erased):
    cohort = write_connectomes(tmp_path / "cohort", 100, disease=0, site_bias=0.8, test_fraction=0.5)
    table = pd.read_csv(cohort / "subjects.csv").rename(columns={"site": heading})
    table.assign(Surname="Okafor", contact=table["subject"] + "@example.org").to_csv(cohort / "subjects.csv")
    run = train("medidl_classification", cohort, tmp_path / "run", **QUICK, **VERDICT_ONLY)
    audit = metrics_of(run)["audit"]
    assert audit["erased"] == ["age", "sex", *erased] and audit["verdict"] != "no shortcut found"
    assert audit["to_decide"] == ([] if erased else [heading])
    assert (metrics_of(run)["auroc"] < 0.65) == bool(erased)
    written = b"".join(file.read_bytes() for file in run.rglob("*") if file.is_file())
    assert b"okafor" not in written.lower() and b"@example.org" not in written


def test_a_clean_cohort_passes(tmp_path):
    cohort = write_connectomes(tmp_path / "cohort", 120, seed=1, test_fraction=0.5)
    metrics = metrics_of(train("medidl_classification", cohort, tmp_path / "run", **QUICK, **VERDICT_ONLY))
    assert (metrics["audit"]["verdict"], metrics["audit"]["flagged"]) == ("no shortcut found", [])
    assert metrics["declined"] == 0


def test_shuffled_labels_leave_nothing_to_praise(tmp_path):
    cohort = write_connectomes(tmp_path / "cohort", 160, test_fraction=0.6)
    table = pd.read_csv(cohort / "subjects.csv")
    table.assign(label=np.random.default_rng(0).permutation(table["label"])).to_csv(
        cohort / "subjects.csv", index=False
    )
    metrics = metrics_of(train("medidl_classification", cohort, tmp_path / "run", **QUICK, **VERDICT_ONLY))
    assert metrics["auroc"] == pytest.approx(0.5, abs=0.15)
    assert metrics["audit"]["verdict"] == "not shown to beat chance"


def test_the_report_renders_offline_while_a_faulty_page_is_caught(planted, tmp_path, faults_of):
    faulty = tmp_path / "faulty.html"
    faulty.write_text('<img src="absent.png" alt="gone"><p style="width: 500px">wide<script>undefined_name</script>')
    assert faults_of(planted / "report.html") == []
    faults = " | ".join(faults_of(faulty))
    assert all(fault in faults for fault in ("request: ", "broken picture: gone", "error: ", "wider than 375"))
