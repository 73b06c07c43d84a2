"""How often the audit gives each verdict on simulated predictions, with site, sex and age as covariates.

python tests/benchmarks/audit_verdicts.py
"""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from custom.audit import Audit
from custom.files import write_csv, write_npz
from custom.results import ClassifierResults

COHORTS = 40
RESULTS = ClassifierResults({"names": ["control", "sick"], "positive": "sick", "control": "control"})
# The share of subjects whose site follows their label, and what the disease and the site add to the logit.
CASES = {"clean": (0.5, 2, 0), "site shortcut": (0.85, 0, 3), "both": (0.85, 2, 2), "no signal": (0.5, 0, 0)}


def verdict(folder, rng, count, agreement, disease, shortcut):
    names, labels = [f"s{number}" for number in range(count)], np.arange(count) % 2
    sites = np.where(rng.random(count) < agreement, labels, 1 - labels)
    sick = expit(rng.normal(size=count) + disease * (labels - 0.5) + shortcut * (sites - 0.5))
    called, truth = np.where(sick > 0.5, "sick", "control"), np.where(labels, "sick", "control")
    table = {"subject": names, "prediction": called, "p_control": 1 - sick, "p_sick": sick, "label": truth}
    covariates = {"site": sites, "sex": rng.choice(["F", "M"], count), "age": rng.integers(20, 80, count)}
    write_csv(folder / "predictions.csv", pd.DataFrame(table))
    write_csv(folder / "cohort.csv", pd.DataFrame({"subject": names, "patient": names, **covariates}))
    write_npz(folder / "embeddings.npz", subject=np.array(names))
    return Audit()(folder, RESULTS.score(folder), [])["audit"]["verdict"]


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for count in (30, 100):
            for name, case in CASES.items():
                print(count, name, dict(Counter(verdict(Path(folder), rng, count, *case) for _ in range(COHORTS))))
