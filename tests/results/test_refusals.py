import pandas as pd
import pytest
import torch

from custom.results.classification import ClassifierResults
from custom.targets import ClassTarget


@pytest.mark.parametrize(
    ("label", "sample", "outputs", "warning"),
    [
        (None, {}, {"foreign": True}, "another kind of picture"),
        ("sick", {}, {"foreign": True}, None),
        (None, {"doubt": ""}, {"foreign": True}, None),
        ("sick", {"doubt": "a is still"}, {}, "a is still"),
        ("sick", {"doubt": "a is still"}, {"cines_only": False}, None),
    ],
    ids=["foreign", "vouched for", "an unusual heart", "no heartbeat", "a model of stills"],
)
def test_who_gets_no_diagnosis(label, sample, outputs, warning, tmp_path):
    results = ClassifierResults(ClassTarget({"names": ["well", "sick"], "control": "well"}))
    outputs = outputs | {"logits": torch.tensor([0.0, 2.0]), "disease": torch.ones(3)}
    row = results.add({"subject": "a", "label": label}, [sample | {"pred": outputs}], tmp_path)["row"]
    if warning:
        assert pd.isna([row["prediction"], row["p_well"], row["p_sick"]]).all() and warning in row["warning"]
    else:
        assert (row["prediction"], row["p_sick"]) == ("sick", pytest.approx(0.881, abs=0.001))
