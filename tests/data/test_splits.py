from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from custom.data import infer_classes, split_cohort
from custom.data.splits import held_out_folds
from custom.errors import InputError
from custom.targets import ClassTarget


def cohort(size=20, **columns):
    return [
        {"subject": f"s{n}", "patient": f"p{n}", "label": ["no", "yes"][n % 2], "covariates": {"site": "abc"[n % 3]}}
        | {name: values[n] for name, values in columns.items()}
        for n in range(size)
    ]


def names(subjects, key="subject"):
    return sorted(subject[key] for subject in subjects)


@given(st.lists(st.integers(0, 15), min_size=30, max_size=30).filter(lambda p: len(set(p)) > 9), st.integers(0, 99))
def test_folds_test_each_subject_once_and_never_part_a_patient(patients, seed):
    subjects = cohort(30, patient=[f"p{number}" for number in patients])
    tested = []
    for fold in range(3):
        parts = split_cohort(subjects, seed, inner_validation=0.25, folds=3, fold=fold)
        train, validation, test = (set(names(parts[name], "patient")) for name in ("train", "validation", "test"))
        assert not (train & validation or train & test or validation & test)
        assert names(parts["train"] + parts["validation"] + parts["test"]) == names(subjects)
        tested += parts["held_out"]
    assert names(tested) == names(subjects)


def test_folds_are_stratified_and_ignore_the_row_order():
    folds = held_out_folds(cohort())
    assert all(Counter(names(test, "label")) == {"no": 2, "yes": 2} for test in folds.values())
    assert [names(test) for test in held_out_folds(cohort()[::-1]).values()] == [names(test) for test in folds.values()]


def test_a_repeat_deals_new_folds_that_a_single_run_can_name():
    folds = held_out_folds(cohort(), repeats=2)
    assert list(folds) == list(range(10))
    assert names(folds[0]) != names(folds[5])
    assert split_cohort(cohort(), fold=7)["test"] == folds[7]


def test_the_split_column_is_obeyed_and_its_test_subjects_stay_out_of_folds():
    subjects = cohort(split=["train"] * 12 + ["validation"] * 4 + ["test"] * 4)
    parts = split_cohort(subjects)
    assert (parts["train"], parts["validation"], parts["held_out"]) == (subjects[:12], subjects[12:16], subjects[16:])
    parts = split_cohort(subjects, fold=0)
    assert names(parts["train"] + parts["test"]) == names(subjects[:16])


def test_the_fold_column_is_obeyed():
    subjects = cohort(fold=[1] * 10 + [2] * 10)
    assert held_out_folds(subjects) == {1: subjects[:10], 2: subjects[10:]}
    assert split_cohort(subjects)["validation"] == subjects[:10]


def test_a_group_is_named_as_its_heading_is_written():
    subjects = [subject | {"covariates": {"study_centre": subject["covariates"]["site"]}} for subject in cohort()]
    assert len(held_out_folds(subjects, group="Study Centre")) == 3


def test_a_group_is_left_out_whole():
    parts = split_cohort(cohort(), fold=1, group="Site")
    assert {subject["covariates"]["site"] for subject in parts["test"]} == {"b"}
    assert {subject["covariates"]["site"] for subject in parts["train"]} == {"a", "c"}


@pytest.mark.parametrize(
    ("subjects", "settings", "message"),
    [
        (cohort(4), {"fold": 0}, "4 patients, too few for 5 folds"),
        (cohort(8), {"fold": 0}, "'no' has 4 patients, too few for 5 folds"),
        (cohort(2, patient=["p", "p"], split=["train", "test"]), {}, "Patient p is in split test and train"),
        (cohort(), {"fold": 0, "group": "scanner"}, "group is 'scanner'"),
        (cohort(split=["train", "test"] * 10), {}, "No training patient has the class 'yes'"),
    ],
)
def test_impossible_splits_name_the_cause(subjects, settings, message):
    with pytest.raises(InputError, match=message):
        split_cohort(subjects, target=ClassTarget(infer_classes(subjects)), **settings)
