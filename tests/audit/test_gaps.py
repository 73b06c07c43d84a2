"""Whoever is declined, failed or unlabelled, and whatever is missing, the others keep their audit."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from custom.audit import Audit, cohort_table
from custom.files import write_csv, write_npz
from custom.metrics.scores import classification_intervals, classification_scores
from custom.reports.audit import audit_details, audit_verdict
from custom.reports.page import Page
from tests.audits import cohort_with

NAMES = ["control", "sick", "other"]
SHARES = st.sampled_from([0, 0.2, 0.9, 1])


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=8)
@given(st.sampled_from([1, 3, 14, 40]), st.integers(0, 3), SHARES, SHARES, SHARES, st.booleans())
@example(40, 2, 0.2, 0, 0, False)  # refused X-rays beside an age
@example(1, 1, 0, 0, 0, False)
@example(40, 0, 0.2, 0.2, 0.2, True)
def test_the_audit_is_of_those_with_an_answer_and_a_label(count, classes, declined, unlabelled, gaps, views):
    """No `classes` stands for a numeric target."""
    rng = np.random.default_rng(count)
    labels, truth = rng.integers(0, max(classes, 1), count), rng.normal(size=count)
    silent, unknown, failed = rng.random((3, count)) < [[declined], [unlabelled], [declined / 2]]
    columns = {"age": rng.normal(50, 9, count), "sex": rng.choice(["F", "M"], count), "q": rng.normal(size=count)}
    columns = {name: np.where(rng.random(count) < gaps, None, values).tolist() for name, values in columns.items()}
    cohort = cohort_with(np.zeros(count), columns | {"score": truth})
    for subject, label, absent in zip(cohort, labels, unknown, strict=True):
        subject |= {"label": NAMES[label]} | ({} if classes else {"target_column": "score"})
        if absent:
            del subject["label"]

    table, scored = cohort_table(cohort), ~(silent | unknown | failed)
    names, metrics = NAMES[: max(classes, 2)], {"about": {}}
    if classes:
        probabilities = softmax(rng.normal(size=(count, len(names))), 1)
        answers = {"prediction": np.array(names)[probabilities.argmax(1)]}
        answers |= {f"p_{name}": column for name, column in zip(names, probabilities.T, strict=True)}
        metrics["classes"] = {"names": names, "control": None}
        if scored.any():
            known = labels[scored], probabilities[scored]
            metrics |= classification_scores(*known)
            metrics["intervals"] = classification_intervals(*known, table["patient"][scored])
    else:
        answers = {"prediction": truth + 0.1, "target": np.where(unknown, np.nan, truth)}
        metrics |= {"target": {"name": "score"}, "mae": 0.1, "intervals": {"mae": [0.1, 0.1]}}
    predictions = table[["subject", "label"]].assign(**answers)
    predictions.loc[silent, [name for name in answers if name != "target"]] = np.nan
    embedding = rng.normal(size=(count, 2, 4) if views else (count, 4))
    embedding[silent | (rng.random(count) < gaps / 4)] = np.nan
    audit = Audit(covariates=[] if views else [{"name": "age"}, {"name": "sex"}], strata="age,sex")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_csv(folder / "cohort.csv", table)
        write_csv(folder / "predictions.csv", predictions[~failed])
        write_npz(
            folder / "embeddings.npz", subject=table["subject"].to_numpy(str)[~failed], disease=embedding[~failed]
        )
        metrics |= audit(folder, metrics, cohort)
        for section in (audit_verdict, audit_details):
            section(Page(folder, "", metrics))
    assert ("audit" in metrics) == scored.any()
    if scored.any():
        assert "nan" not in metrics["audit"]["summary"]
        counted = [row["subjects"] for row in metrics["audit"]["subgroups"] if row["variable"] == "sex"]
        assert sum(counted) in (0, scored.sum())
