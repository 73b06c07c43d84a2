import pytest

from custom.data import infer_classes
from custom.errors import InputError
from custom.targets import ClassTarget


def cohort(*labels):
    return [{"subject": f"s{number}", "label": label} for number, label in enumerate(labels)]


@pytest.mark.parametrize(
    ("control", "disease"),
    [("0", "1"), ("No", "Yes"), ("normal", "abnormal"), ("control", "autism"), ("HC", "SCZ"), ("other", "case")],
)
def test_the_usual_words_name_the_classes_whatever_their_order(control, disease):
    expected = {"names": [control, disease], "positive": disease, "control": control}
    assert infer_classes(cohort(disease, control)) == infer_classes(cohort(control, disease)) == expected


@pytest.mark.parametrize("labels", [("1", "2"), ("A", "B"), ("healthy", "normal")])
def test_two_classes_that_cannot_be_told_ask_for_the_setting(labels):
    with pytest.raises(InputError, match="--positive_class"):
        infer_classes(cohort(*labels))


def test_a_setting_beats_the_words_and_may_arrive_as_a_number():
    assert infer_classes(cohort("0", "1"), positive_class=0)["names"] == ["1", "0"]
    assert infer_classes(cohort("A", "B"), control_class="b")["positive"] == "A"


def test_many_classes_put_the_control_first():
    assert infer_classes(cohort("RV", "NOR", "DCM")) == {
        "names": ["NOR", "DCM", "RV"],
        "positive": None,
        "control": "NOR",
    }


def test_one_class_and_an_unknown_class_are_refused():
    with pytest.raises(InputError, match="only the class 'a'"):
        infer_classes(cohort("a", "a"))
    with pytest.raises(InputError, match="positive_class is 'c'"):
        infer_classes(cohort("a", "b"), positive_class="c")


def test_labels_take_a_trained_models_spelling():
    target = ClassTarget(infer_classes(cohort("NOR", "DCM")))
    assert [subject["label"] for subject in target.match(cohort("dcm", "Nor"))] == ["DCM", "NOR"]
    with pytest.raises(InputError, match="s1 has the label 'HCM'"):
        target.match(cohort("DCM", "HCM"))
