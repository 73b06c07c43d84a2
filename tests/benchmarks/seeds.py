"""Scores averaged over seeds, with intervals from resampling the same patients for every seed and row."""

import numpy as np

from custom.metrics.scores import interval, patient_weights

SEEDS = (2, 3, 4)


def weights_of(patients):
    """(1 + resamples, N): the cohort as it is, then its resamples."""
    return np.vstack([np.ones(len(patients)), patient_weights(list(patients))])


def print_rows(title, rows):
    """`rows` holds, by name, each seed's scores under `weights_of`. Differences are from the first row."""

    def in_words(values, form):
        mean = values.mean(axis=0)
        return f"{mean[0]:{form}} ({' to '.join(format(end, form) for end in interval(mean[1:]))})"

    print(f"\n{title}")
    first = np.array(next(iter(rows.values())))
    for name, scores in rows.items():
        scores = np.array(scores)
        each = " ".join(f"{score:.3f}" for score in scores[:, 0])
        print(f"{name}: {in_words(scores, '.3f')}; difference {in_words(scores - first, '+.3f')}; seeds {each}")
