"""Made-up predictions with known flaws, audited as a run's would be."""

import numpy as np
import pandas as pd
from scipy.special import expit

from custom.audit import Audit, cohort_table
from custom.files import write_csv, write_npz
from custom.results import ClassifierResults
from custom.targets import ClassTarget

CLASSES = {"names": ["control", "sick"], "positive": "sick", "control": "control"}


def cohort_with(labels, columns, patients=None):
    """Subjects without scans. `columns` are typed as a table's are: floats, text, or None for a gap."""
    table = pd.DataFrame(columns, index=range(len(labels)))
    table = table.astype(dict.fromkeys(table.select_dtypes("number"), float)).astype(object)
    rows = table.where(table.notna(), None).to_dict("index")
    patients = range(len(labels)) if patients is None else patients
    return [
        {"subject": f"s{k}", "patient": f"p{patient}", "label": CLASSES["names"][int(label)]}
        | {"scans": [], "covariates": rows[k]}
        for k, (label, patient) in enumerate(zip(labels, patients, strict=True))
    ]


def audited(folder, logits, cohort, **settings):
    """The metrics of a model that gave `logits` for the cohort's first subjects."""
    scored, sick = cohort_table(cohort[: len(logits)]), expit(logits)
    table = {"prediction": np.where(sick > 0.5, "sick", "control"), "p_control": 1 - sick, "p_sick": sick}
    write_csv(folder / "predictions.csv", scored[["subject", "label"]].assign(**table))
    write_csv(folder / "cohort.csv", scored)
    write_npz(folder / "embeddings.npz", subject=scored["subject"].to_numpy(str))
    metrics = ClassifierResults(ClassTarget(CLASSES)).score(folder)
    return metrics | Audit(**settings)(folder, metrics, cohort)


def audited_number(folder, predicted, cohort, target):
    """The metrics of a model that `predicted` the column `target`."""
    cohort = [subject | {"target_column": target} for subject in cohort]
    scored, truth = cohort_table(cohort), np.array([subject["covariates"][target] for subject in cohort], float)
    write_csv(folder / "predictions.csv", scored[["subject", "label"]].assign(prediction=predicted, target=truth))
    write_csv(folder / "cohort.csv", scored)
    write_npz(folder / "embeddings.npz", subject=scored["subject"].to_numpy(str))
    error = np.abs(predicted - truth).mean()
    metrics = {"target": {"name": target}, "mae": error, "intervals": {"mae": [np.nan, np.nan]}}
    return metrics | Audit()(folder, metrics, cohort)


def unrelated(rng, count):
    """Twenty columns of five kinds that go with nothing."""
    kinds = [
        lambda: rng.normal(size=count),
        lambda: rng.lognormal(size=count),
        lambda: rng.choice(["yes", "no"], count, p=[0.2, 0.8]),
        lambda: rng.choice(list("ABCDEFGH"), count),
        lambda: np.where(rng.random(count) < 0.3, np.nan, rng.integers(0, 10, count)),
    ]
    return {f"extra_{number}": kinds[number % len(kinds)]() for number in range(20)}
