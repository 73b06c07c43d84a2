"""One person's rows stay together, whatever the column that ties them is called."""

import numpy as np
import pandas as pd
import pytest

from custom.data import read_cohort
from custom.data.splits import held_out_folds
from custom.errors import InputError

PEOPLE = np.arange(60)


def cohort_of(folder, people, columns=None, **cells):
    """A row for each entry of `people`, whose label goes with the person."""
    labels = np.random.default_rng(0).choice(["control", "case"], people.max() + 1)[people]
    table = pd.DataFrame({"subject": [f"scan{n}" for n in range(len(people))], "label": labels} | cells)
    for n, name in enumerate(table["subject"]):
        np.save(folder / f"{name}.npy", np.random.default_rng(n).normal(size=(12, 4)))
    table.assign(image=table["subject"] + ".npy").to_csv(folder / "subjects.csv", index=False)
    return read_cohort(folder, labelled=True, columns=columns)


def patients_after_a_split(cohort):
    held_out_folds(cohort)
    return pd.factorize(pd.Series([subject["patient"] for subject in cohort]))[0].tolist()


@pytest.mark.parametrize("heading", ["MRN", "PatientNo", "participant", "Fallakte", "病历", "код"])
@pytest.mark.parametrize("spell", [lambda n: 7100000 + 37 * n, lambda n: n + 1, lambda n: f"AB-{n:03}"])
@pytest.mark.parametrize("visits", [2, np.random.default_rng(1).integers(1, 4, 60)], ids=["two", "uneven"])
def test_visits_are_tied_under_any_heading(tmp_path, heading, spell, visits):
    people = PEOPLE.repeat(visits)
    cohort = cohort_of(tmp_path, people, **{heading: list(map(spell, people))})
    assert patients_after_a_split(cohort) == people.tolist()
    assert {subject["patient"] for subject in cohort} <= {subject["subject"] for subject in cohort}


def test_measurements_that_repeat_tie_nobody(tmp_path):
    random, people = np.random.default_rng(0), np.arange(150)
    cells = {
        "iq": random.normal(105, 15, 150).round(),
        "pressure": 5 * random.normal(26, 4, 150).round(),
        "platelets": 1000 * random.normal(250, 60, 150).round(),
        "ados": random.integers(0, 25, 150),
        "ward": random.choice([f"W{n}" for n in range(12)], 150),
        "sex": random.choice(["M", "F"], 150),
    }
    assert patients_after_a_split(cohort_of(tmp_path, people, **cells)) == people.tolist()


def test_sites_that_each_count_from_one(tmp_path):
    people = PEOPLE.repeat(2)
    sex = np.random.default_rng(2).choice(["M", "F"], 60)[people]
    cohort = cohort_of(tmp_path, people, PatientNo=people % 20, site=people // 20, sex=sex)
    assert patients_after_a_split(cohort) == people.tolist()


def test_where_people_cannot_be_told_from_sites_the_user_decides(tmp_path):
    people = np.arange(12).repeat(10)
    cells = {"unit": [f"U{n}" for n in people]}
    with pytest.raises(InputError, match=r"column unit .* people, or sites.*--columns"):
        held_out_folds(cohort_of(tmp_path, people, **cells))
    assert patients_after_a_split(cohort_of(tmp_path, people, {"patient": "unit"}, **cells)) == people.tolist()
    assert patients_after_a_split(cohort_of(tmp_path, people, {"patient": "subject"}, **cells)) == list(range(120))


def test_a_given_split_that_parts_a_person_is_refused(tmp_path):
    people = PEOPLE.repeat(2)
    with pytest.raises(InputError, match="a leak"):
        held_out_folds(cohort_of(tmp_path, people, MRN=people, fold=np.arange(120) % 3))
