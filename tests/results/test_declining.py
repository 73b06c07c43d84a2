import numpy as np
import pandas as pd
import pytest
import torch

from custom.results.classification import ClassifierResults
from custom.results.declining import another_kind_of_scan, no_heartbeat
from custom.targets import ClassTarget

TARGET = ClassTarget({"names": ["well", "sick"], "positive": "sick", "control": "well"})


def never_sick(sample, answer):
    return "no" if answer["prediction"] == "sick" else None


@pytest.mark.parametrize(
    ("check", "sample", "outputs", "warning"),
    [
        (another_kind_of_scan, {}, {"foreign": True}, "another kind of picture"),
        (another_kind_of_scan, {}, {"unfamiliarity": 4}, "far outside"),
        (another_kind_of_scan, {}, {"unfamiliarity": 2}, None),
        (no_heartbeat, {"doubt": ""}, {"foreign": True}, None),
        (no_heartbeat, {"doubt": "a is still"}, {}, "a is still"),
        (no_heartbeat, {"doubt": "a is still"}, {"cines_only": False}, None),
        (never_sick, {}, {}, "no"),
    ],
    ids=["foreign", "far", "another scanner", "an unusual heart", "no heartbeat", "a model of stills", "by the answer"],
)
def test_who_gets_no_diagnosis_whatever_the_label(check, sample, outputs, warning, tmp_path):
    outputs = outputs | {"logits": torch.tensor([0.0, 2.0]), "disease": torch.ones(3)}
    results = ClassifierResults(TARGET, checks=[check])
    row = results.add({"subject": "a", "label": "sick"}, [sample | {"pred": outputs}], tmp_path)["row"]
    if warning:
        assert pd.isna([row[key] for key in ("prediction", "p_well", "p_sick", "candidates")]).all()
        assert warning in row["warning"]
    else:
        assert (row["prediction"], row["p_sick"], row["warning"]) == ("sick", pytest.approx(0.881, abs=0.001), None)


@pytest.mark.parametrize(("floor", "candidates"), [(0.1, "sick; well"), (0.2, "sick")])
def test_the_candidates_are_the_call_and_the_classes_above_their_floors(floor, candidates):
    outputs = {"logits": torch.tensor([0.0, 2.0]), "floors": torch.tensor([floor, 0.99])}
    assert TARGET.answer(outputs)["candidates"] == candidates


def test_a_declined_subject_is_left_out_of_the_scores_and_wrong_in_the_strict_ones():
    table = pd.DataFrame({"label": ["sick", "sick", "well", "well"], "prediction": ["sick", None, "well", None]})
    table = table.assign(p_sick=[0.9, None, 0.1, None], p_well=[0.1, None, 0.9, None], candidates=table["prediction"])
    plain, strict = (scores(table, np.ones((1, 4))) for scores in (TARGET.scores, TARGET.scores_of_all))
    assert [plain[key] for key in ("accuracy", "auroc", "coverage", "declined")] == [1, 1, 1, 0.5]
    assert [strict[key] for key in ("accuracy", "sensitivity", "specificity", "coverage")] == [0.5] * 4
    assert strict["auroc"] == 0.25
    assert TARGET.scores(table[1::2], np.ones((1, 2))) == {"declined": 1}
