"""How often the audit gives each verdict on simulated predictions. Run it from the repository's root.

python -m tests.benchmarks.audit_verdicts [SUBJECTS [SEED]]

Each table has sex, age, twenty unrelated columns, and a variable that may be tied to the label: in turn a site, a
measure of head motion, and both under headings that say nothing.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from tests.audits import audited, cohort_with

# The share of subjects whose variable follows their label, and what the disease and the variable add to the logit.
CASES = {
    "clean": (0.5, 2, 0),
    "shortcut": (0.85, 0, 3),
    "both": (0.85, 2, 2),
    "both, weaker": (0.7, 2, 1),
    "no signal": (0.5, 0, 0),
}
COHORTS = 100
HEADINGS = {"study_centre": False, "mean_fd": True, "column_a": False, "column_b": True}  # whether it is a number


def unrelated(rng, count):
    kinds = [
        lambda: rng.normal(size=count),
        lambda: rng.lognormal(size=count),
        lambda: rng.choice(["yes", "no"], count, p=[0.2, 0.8]),
        lambda: rng.choice(list("ABCDEFGH"), count),
        lambda: np.where(rng.random(count) < 0.3, np.nan, rng.integers(0, 10, count)),
    ]
    return {f"extra_{number}": kinds[number % len(kinds)]() for number in range(20)}


def verdict(folder, rng, count, heading, agreement, disease, shortcut):
    labels = np.arange(count) % 2
    hidden = np.where(rng.random(count) < agreement, labels, 1 - labels)
    logits = rng.normal(size=count) + disease * (labels - 0.5) + shortcut * (hidden - 0.5)
    shown = np.exp(hidden + rng.normal(0, 0.2, count)) if HEADINGS[heading] else np.where(hidden, "north", "south")
    columns = {heading: shown, "sex": rng.choice(["F", "M"], count), "age": rng.integers(20, 80, count)}
    return audited(folder, logits, cohort_with(labels, columns | unrelated(rng, count)))["audit"]["verdict"]


def main(count=100, seed=1):
    rng, headings = np.random.default_rng(seed), list(HEADINGS)
    with tempfile.TemporaryDirectory() as folder:
        for name, case in CASES.items():
            found = Counter(verdict(Path(folder), rng, count, headings[k % 4], *case) for k in range(COHORTS))
            print(name, dict(found), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
