import pandas as pd

from tests.brain_tables import write_tables
from tests.commands import infer, metrics_of, train


def test_findings_name_the_region_and_new_tables_need_no_labels(tmp_path):
    settings = {"epochs": 1, "validation_fraction": 0.4, "report#sections": ["findings.brain_findings"]}
    run = train("medidl_classification", write_tables(tmp_path / "data"), tmp_path / "run", **settings)
    regions = pd.read_csv(run / "regions.csv")
    assert metrics_of(run)["auroc"] > 0.85
    found = regions[regions["q"] < 0.05].set_index("region")["direction"].to_dict()
    assert found == {"Left-Hippocampus": "smaller", "SupraTentorialVol": "larger"}
    new = write_tables(tmp_path / "new", 20, seed=1, first=500)
    truth = pd.read_csv(new / "subjects.csv")["label"]
    (new / "subjects.csv").unlink()
    out = infer(run, new, tmp_path / "out", report=None)
    assert (pd.read_csv(out / "predictions.csv")["prediction"] == truth).mean() >= 0.75
    assert not metrics_of(out)["about"]["seen_in_training"]
