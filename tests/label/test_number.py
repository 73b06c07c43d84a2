import pytest

from custom.data import write_connectomes
from custom.runs import predict
from tests.commands import train
from tests.label.client import label_server


def test_a_number_comes_with_its_interval(tmp_path):
    studies, quick = write_connectomes(tmp_path / "data", 20), {"epochs": 1, "explain": 0, "report#sections": []}
    run = train("medidl_classification", studies, tmp_path / "ages", target="age", encoder="tangent", **quick)
    row = predict(run, studies).iloc[0]
    with label_server(studies, tmp_path, "--bundle", run) as server:
        mask, answer = server.infer("ages", row["subject"])
    assert mask is None and answer["target"] == "age"
    assert [answer["value"], answer["low"], answer["high"]] == pytest.approx(
        row[["prediction", "low", "high"]].tolist()
    )
