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
