"""How often the audit passes sound models, and models that owe their score to a recorded variable.

python -m tests.benchmarks.audit_verdicts [SUBJECTS [DRAWS [SEED]]]

Each table has sex, age, twenty unrelated columns, and a variable of one of the `KINDS`, half of the time under a
heading that says nothing. Cohorts have two or three classes, equally or unequally common, and in a quarter of them each
patient has two scans. What a model owes is how far its AUROC, in a cohort of 20,000, falls when the variable is
shuffled. Numeric targets follow.
"""

import sys
from collections import Counter

import numpy as np
import pandas as pd
from scipy.special import softmax

from custom.audit.record import audit_scores
from custom.audit.verdict import CLEAN
from custom.data.variables import read_variables
from custom.metrics.scores import auroc, interval, patient_weights, weighted_scores
from custom.metrics.subgroups import wilson
from custom.targets.scored import Labelled, Measured
from tests.audits import cohort_with, unrelated

POPULATION = 20_000


def standard(values):
    return (values - values.mean()) / values.std()


def days(rng, count, pattern):
    day = rng.integers(0, 900, count)
    return day, (pd.Timestamp("2019-01-01") + pd.to_timedelta(np.arange(900), "D")).strftime(str(pattern))[day]


# Each kind gives its columns, by the heading that makes them confounders, and their effect on a subject.
def two_sites(rng, count):
    site = rng.integers(0, 2, count)
    return {"site": np.array(["north", "south"])[site]}, site


def many_sites(rng, count):
    site = rng.choice(16, count, p=rng.dirichlet(np.full(16, 5)))
    return {"site": site + 1}, rng.normal(size=16)[site]


def skewed_number(rng, count):
    motion = rng.normal(size=count)
    return {"mean_fd": np.where(rng.random(count) < 0.05, np.nan, np.exp(motion))}, motion


def u_shape(rng, count):
    weight = rng.uniform(-1, 1, count)
    return {"weight": 80 + 30 * weight}, weight**2


def gaps(rng, count):
    absent = rng.random(count) < 0.4
    return {"bmi": np.where(absent, np.nan, rng.normal(26, 4, count))}, absent


def date(rng, count):
    day, text = days(rng, count, rng.choice(["%d/%m/%y", "%d-%b-%Y", "%Y-%m-%d"]))
    return {"scan_date": text}, day > rng.integers(300, 600)


def batches_of_days(rng, count):
    day = rng.integers(0, 900, count)
    return {"scan_day": 43_000 + day}, day // rng.integers(130, 250) % 2


def time_of_day(rng, count):
    minute = rng.integers(7 * 60, 20 * 60, count)
    return {"scan_time": [f"{m // 60:02}:{m % 60:02}" for m in minute]}, minute


def two_categories(rng, count):
    site, coil = rng.integers(0, 4, count), rng.integers(0, 2, count)
    return {"site": np.array(list("ABCD"))[site], "coil": np.array(["head", "body"])[coil]}, (site + coil) % 2


def category_and_number(rng, count):
    coil, weight = rng.integers(0, 2, count), rng.normal(size=count)
    return {"coil": np.array(["head", "body"])[coil], "weight": 80 + 12 * weight}, (2 * coil - 1) * weight


def two_numbers(rng, count):
    height, weight = rng.normal(size=(2, count))
    return {"height": 170 + 9 * height, "weight": 80 + 12 * weight}, (height > 0.2) ^ (weight > -0.1)


KINDS = [two_sites, many_sites, skewed_number, u_shape, gaps, date, batches_of_days, time_of_day]
KINDS += [two_categories, category_and_number, two_numbers]
# The ranges of the variable's effect on the label, and of what the disease and the variable add to the outputs.
SOUND = {
    "sound": ((0, 0), (1, 2.5), (0, 0)),
    "sound, beside a risk factor": ((0.5, 1.5), (1, 2.5), (0, 0)),
    "sound, leaning slightly on a risk factor": ((0.3, 0.8), (1, 2.5), (0.05, 0.1)),
}
OWING = {
    "reads only the variable": ((0.6, 2.5), (0, 0), (1, 4)),
    "reads the disease and the variable": ((0.6, 2.5), (0.5, 2), (0.5, 2.5)),
}
# The ranges of the variable's effect on a number, and of how much of the rest and of that effect the model reads.
NUMBERS = {
    "number, sound": ((0, 1.2), (1, 1), (1, 1)),
    "number that is only the variable plus noise": ((0.7, 3), (0, 0), (0.7, 1)),
}


def table_of(rng, columns, rows):
    """The first of the population's `columns`, among unrelated ones."""
    count, hidden = rows.max() + 1, rng.random() < 0.5
    columns = {f"column_{k}" if hidden else name: values for k, (name, values) in enumerate(columns.items())}
    columns |= {"sex": rng.choice(["F", "M"], count), "age": rng.integers(20, 80, count)} | unrelated(rng, count)
    cohort = cohort_with(np.zeros(len(rows)), {name: np.asarray(v)[rows] for name, v in columns.items()}, rows)
    return pd.DataFrame(cohort)[["subject", "patient"]], read_variables(cohort)


def simulate_classes(rng, kind, ranges, owing):
    while True:
        columns, effect = kind(rng, POPULATION)
        effect, (tie, disease, lean) = standard(np.asarray(effect, float)), (rng.uniform(*ends) for ends in ranges)
        steps = np.linspace(-0.5, 0.5, rng.choice([2, 2, 3]))
        noise = rng.gumbel(size=(POPULATION, len(steps)))
        labels = (np.outer(tie * effect - rng.choice([0, 0.8]), steps) + noise).argmax(1)
        read = disease * np.eye(len(steps))[labels] + 2**0.5 * rng.normal(size=noise.shape)
        logits, shuffled = (read + 2 * np.outer(lean * values, steps) for values in (effect, rng.permutation(effect)))
        if not owing or auroc(labels, softmax(logits, 1)) - auroc(labels, softmax(shuffled, 1)) >= 0.1:
            return columns, labels, logits


def audit_classes(rng, count, kind, ranges, owing):
    columns, labels, logits = simulate_classes(rng, kind, ranges, owing)
    rows = np.arange(count) // rng.choice([1, 1, 1, 2])
    table, variables = table_of(rng, columns, rows)
    labels, probabilities = labels[rows], softmax(logits[rows] + rng.normal(0, 0.1, logits[rows].shape), 1)
    ends = interval(weighted_scores(labels, probabilities, patient_weights(rows, 100))["auroc"])
    metrics = {"auroc": auroc(labels, probabilities), "intervals": {"auroc": ends}}
    return audit_scores(Labelled(table, labels, probabilities, probabilities.argmax(1)), variables, metrics, "auroc")


def audit_number(rng, count, kind, ranges, _):
    columns, effect = kind(rng, count)
    effect, (tie, of_rest, of_effect) = standard(np.asarray(effect, float)), (rng.uniform(*ends) for ends in ranges)
    rest = standard(rng.gamma(rng.choice([2, 50]), size=count))
    target = tie * effect + rest
    predicted = rng.uniform(0.7, 1) * (of_effect * tie * effect + of_rest * rest + rng.normal(0, 0.5, count))
    table, variables = table_of(rng, columns, np.arange(count))
    metrics = {"mae": abs(predicted - target).mean(), "intervals": {"mae": [np.nan, np.nan]}}
    return audit_scores(Measured(table, target, predicted), variables, metrics, "mae")


def main(count=200, draws=110, seed=1):
    rng = np.random.default_rng([seed, count])
    for name, ranges in (SOUND | OWING | NUMBERS).items():
        audit, kinds = audit_number if name in NUMBERS else audit_classes, [KINDS[k % len(KINDS)] for k in range(draws)]
        verdicts = [audit(rng, count, kind, ranges, name in OWING)["verdict"] for kind in kinds]
        passed, (low, high) = np.equal(verdicts, CLEAN), wilson(np.equal(verdicts, CLEAN))
        rarer = Counter(kind.__name__ for kind, one in zip(kinds, passed, strict=True) if one != (passed.mean() > 0.5))
        print(f"{name}: {passed.sum()} of {draws} pass ({low:.1%} to {high:.1%})")
        print(f"  {dict(Counter(verdicts))}\n  exceptions: {dict(rarer)}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
