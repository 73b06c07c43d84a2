import json
import shutil

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from sklearn.metrics import roc_auc_score

from custom.files import read_csv, read_json, write_csv, write_json
from custom.results.comparison import compare_runs
from custom.runs.tracking import Tracker
from custom.studies.study import Study
from tests.commands import metrics_of, study
from tests.evidence import write_bundle, write_cohort

QUICK = {"folds": 2, "epochs": 2, "batch_size": 16, "learning_rate": 0.1, "cache_dir": None, "steps#audit": False}
ODD = r"=1 <b>50% & $\more_"
PLAIN = {"name": "plain"}
PRETRAIN = {"bundle": "sibling", "settings": {"epochs": 1, "learning_rate": 1e-9}}
FOLLOWING = "$weights.pretrained_setting(@pretrained, 'size', 6)"
ROWS = [
    # As in the real bundles, the network's settings follow the weights.
    {"name": "trained", "pretrain": PRETRAIN, "settings": {"network_def#width": FOLLOWING}},
    {"name": ODD, "pretrain": PRETRAIN, "overlays": ["slow.json"], "settings": {"learning_rate": 1e-9}},
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ablation")
    write_bundle(folder / "toy")
    write_bundle(folder / "sibling")
    write_cohort(folder / "cohort", 40, disease=4)
    write_json(folder / "toy" / "configs" / "ablation.json", {"rows": ROWS})
    write_json(folder / "toy" / "configs" / "slow.json", {"weight_decay": 0.5, "epochs": 50})
    return folder


def ablate(root, out, rows=None, **settings):
    if rows is not None:
        settings["rows"] = str(out.with_suffix(".json"))
        out.with_suffix(".json").write_text(rows if isinstance(rows, str) else json.dumps({"rows": rows}))
    return study("Ablation", root / "toy", root / "cohort", out, **QUICK | settings)


@pytest.fixture(scope="module")
def finished(root):
    out = ablate(root, root / "out")
    return out, [out / row["folder"] for row in metrics_of(out)["rows"]]


def test_rows_share_folds_and_the_table_holds_their_scores(finished):
    out, folders = finished
    assert len({(folder / "splits.csv").read_text() for folder in folders}) == 1
    table = read_csv(out / "ablation.csv")
    assert table["name"].tolist() == [row["name"] for row in ROWS]
    for row, folder in zip(table.itertuples(), folders, strict=True):
        own = read_csv(folder / "predictions.csv")
        each = [roc_auc_score(fold["label"] == "sick", fold["p_sick"]) for _, fold in own.groupby("fold")]
        pooled = roc_auc_score(own["label"] == "sick", own["p_sick"])
        assert [row.auroc_mean, row.auroc_sd] == pytest.approx([np.mean(each), np.std(each, ddof=1)])
        assert row.auroc_low <= row.auroc_pooled == pytest.approx(pooled)
    untrained = table.iloc[1]
    assert untrained.auroc_difference == pytest.approx(untrained.auroc_pooled - table["auroc_pooled"][0])
    assert untrained.auroc_difference_high < 0 and untrained.auroc_p < 0.05


def test_a_rows_settings_beat_the_command_line_which_beats_its_overlays(finished):
    settings = read_json(finished[1][1] / "fold0" / "run.json")["settings"]
    assert (settings["learning_rate"], settings["epochs"], settings["weight_decay"]) == (1e-9, 2, 0.5)


def test_rows_share_one_pretraining_and_start_from_its_matching_fold(finished):
    out, folders = finished
    (pretraining,) = out.glob("pretraining-*")
    for folder in folders:
        assert read_json(folder / "fold1" / "run.json")["settings"]["pretrained"] == str(pretraining / "fold1")
    assert metrics_of(out)["about"]["seen_in_training"] == []


def test_a_rows_name_stays_text_in_every_table(finished):
    out = finished[0]
    assert "=1 &lt;b&gt;50% &amp;" in (out / "report.html").read_text()
    assert "\n'=1 <b>" in (out / "ablation.csv").read_text()
    assert r"=1 \textless{}b\textgreater{}50\% \& \$\textbackslash{}more\_ &" in (out / "ablation.tex").read_text()


def test_a_finished_study_is_not_overwritten(root, finished):
    with pytest.raises(SystemExit, match="holds a finished run"):
        ablate(root, finished[0])


def test_a_stopped_study_goes_on_as_one_family_and_ends_as_cluster_jobs_do(root, empty_store, tmp_path, monkeypatch):
    uri, real = f"sqlite:///{shutil.copyfile(empty_store, tmp_path / 'runs.db')}", Study.part
    monkeypatch.setattr(Tracker, "_log_model", lambda *_: None)  # slow, and tested elsewhere

    def stop_at_last_fold(self, **settings):
        if settings["fold"] == 1:
            raise KeyboardInterrupt
        return real(self, **settings)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="Stopped"):
        patch.setattr(Study, "part", stop_at_last_fold)
        ablate(root, tmp_path / "out", [PLAIN], tracking_uri=uri)
    weights = tmp_path / "out" / "plain" / "fold0" / "models" / "model.pt"
    written = weights.stat().st_mtime_ns
    out = ablate(root, tmp_path / "out", [PLAIN], tracking_uri=uri)
    assert weights.stat().st_mtime_ns == written

    client = MlflowClient(uri)
    parent = client.get_run(read_json(out / "run.json")["mlflow_run"]).info
    children = client.search_runs([parent.experiment_id], f"tags.mlflow.parentRunId = '{parent.run_id}'")
    assert [(run.info.run_name, run.info.status) for run in children] == [("plain", "FINISHED")]
    assert len(client.search_runs([parent.experiment_id])) == 4

    jobs = ablate(root, tmp_path / "jobs", [PLAIN], fold=1)
    assert not (jobs / "ablation.csv").exists()
    ablate(root, jobs, [PLAIN], fold=0)
    assert metrics_of(jobs)["rows"] == metrics_of(out)["rows"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"name": "b", "settings": {"epoch": 3}}, "Row 'b' .* Did you mean 'epochs'"),
        ({"name": "b", "settings": {"network_def#depth": 3}}, "Row 'b' .*depth"),
        ({"name": "b", "settings": {"seed": 5}}, "folds differ from the first row's"),
        ({"name": "b", "settings": {"pretrained": "nowhere"}}, "nowhere doesn't exist"),
        ({"name": "b", "settings": {"output_dir": "x"}}, "sets output_dir itself"),
        ({"name": "b", "overlays": ["absent.json"]}, "no config .*absent.json"),
        ({"name": "b", "overlay": []}, "Did you mean 'overlays'"),
        ({"name": "b", "pretrain": {"bundle": "absent"}}, "bundle 'absent'"),
        ({"name": "b", "pretrain": {"bundle": "sibling", "settings": {"seed": 5}}}, "would see its test patients"),
        ({"name": "Plain"}, "2 rows called 'plain'"),
        ({"settings": {}}, "Row 2 .* no name"),
    ],
)
def test_a_faulty_later_row_is_refused_before_the_first_trains(root, tmp_path, row, message):
    with pytest.raises(SystemExit, match=message):
        ablate(root, tmp_path / "out", [PLAIN, row])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("text", "message"), [("{rows", "not valid JSON"), ("[]", "lists no rows")])
def test_a_file_that_is_no_list_is_refused(root, tmp_path, text, message):
    with pytest.raises(SystemExit, match=message):
        ablate(root, tmp_path / "out", text)


def test_a_small_steady_gain_in_dice_is_seen_through_the_patients_spread(tmp_path):
    names, dice = [f"s{number}" for number in range(20)], np.linspace(0.5, 0.9, 20)
    write_csv(tmp_path / "cohort.csv", pd.DataFrame({"subject": names, "patient": names}))
    for row, step, values in (("a", 1, dice), ("b", -1, dice + 0.01)):
        table = pd.DataFrame({"subject": names, "dice": values, "fold": np.arange(20) % 2})[::step]
        for name in ("scores.csv", "splits.csv"):
            write_csv(tmp_path / row / name, table)
        shutil.copy(tmp_path / "cohort.csv", tmp_path / row)
        for folder, part in {".": values, "fold0": values[::2], "fold1": values[1::2]}.items():
            write_json(tmp_path / row / folder / "metrics.json", {"dice": part.mean()})
    score = compare_runs(tmp_path, ["a", "b"])["rows"][1]["scores"]["dice"]
    assert score["high"] - score["low"] > 0.08
    assert [score["difference_low"], score["difference_high"]] == pytest.approx([0.01, 0.01])
