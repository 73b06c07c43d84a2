import numpy as np
import pytest

from custom.metrics.probes import Probe, adjusted_p, probe

PATIENTS = list(range(80))
SITES, LABELS = np.arange(80) % 2, np.arange(80) // 40


def noise(seed=0, rows=80, size=4):
    return np.random.default_rng(seed).normal(size=(rows, size))


def test_a_planted_category_and_number_are_read():
    found = probe(noise() + 3 * SITES[:, None], SITES, PATIENTS, categorical=True)
    assert found.score > 0.95 and found.chance == 0.5 and found.p == 1 / 201
    assert found.permuted.mean() == pytest.approx(0.5, abs=0.05)
    assert probe(noise(), 50 + 10 * noise()[:, 0], PATIENTS, categorical=False).score > 0.99


def test_only_the_non_linear_probe_reads_a_ring():
    ring = noise(size=2)
    ring *= (0.3 + 2 * SITES[:, None]) / np.linalg.norm(ring, axis=1, keepdims=True)
    linear, other = (probe(ring, SITES, PATIENTS, categorical=True, linear=kind).score for kind in (True, False))
    assert linear < 0.7 and other > 0.95


def test_what_the_disease_says_of_the_site_does_not_count_within_class():
    sites = np.where(np.arange(80) % 10, LABELS, 1 - LABELS)
    disease = noise() + 5 * LABELS[:, None]
    assert probe(disease, sites, PATIENTS, categorical=True).p < 0.01
    assert probe(disease, sites, PATIENTS, categorical=True, within=LABELS).p > 0.05


def test_repeated_scans_of_a_patient_raise_no_false_alarms():
    patients = np.arange(120) // 6
    found = [
        probe(noise(seed, 20)[patients], patients % 2, patients, categorical=True, permutations=50).p
        for seed in range(20)
    ]
    assert np.mean(np.array(found) < 0.05) <= 0.15
    assert np.mean(found) == pytest.approx(0.5, abs=0.17)


def test_many_probes_of_noise_rarely_give_one_finding():
    def family(seed):
        return [Probe(scores[0], 0, scores[1:]) for scores in noise(seed, 10, 201)]

    assert np.mean([min(found.p for found in family(seed)) < 0.05 for seed in range(200)]) > 0.3
    assert np.mean([min(adjusted_p(family(seed))) < 0.05 for seed in range(200)]) < 0.09
    assert adjusted_p([*family(0), Probe(9, 0, noise(1, 200)[:, 0])])[-1] < 0.01


def test_there_is_no_probe_of_too_few_patients_or_of_a_constant():
    assert probe(noise(), SITES, SITES, categorical=True) is None
    assert probe(noise(), np.ones(80), PATIENTS, categorical=True) is None
