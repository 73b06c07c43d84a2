"""The short commands."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from custom.__main__ import main
from custom.data import write_connectomes
from custom.files import read_csv, read_json
from tests.commands import metrics_of, train
from tests.toy import NO_PLOTS, TOY, write_cohort

QUICK = ["--report#sections", "[]", "--steps#audit=None"]


def test_they_give_what_monais_command_gives(tmp_path, capsys):
    data, run = str(write_cohort(tmp_path / "data #1 @home")), tmp_path / "2024_01"
    main(["train", str(TOY), data, str(run), "--epochs", "2", "--learning-rate=0.1", *QUICK])
    assert capsys.readouterr().out.splitlines()[-1] == f"Report: {run / 'report.html'}"
    long = train(TOY, write_cohort(tmp_path / "data"), tmp_path / "long", epochs=2, learning_rate=0.1, **NO_PLOTS)
    assert (run / "predictions.csv").read_text() == (long / "predictions.csv").read_text()

    for command, part in (("predict", "new"), ("evaluate", "evaluation")):
        main([command, str(run), data, str(tmp_path / command), *QUICK])
        assert metrics_of(tmp_path / command)["about"]["part"] == part
        assert len(read_csv(tmp_path / command / "predictions.csv")) == 30
    (overlay := tmp_path / "short.json").write_text('{"epochs": 1}')
    main(["cross-validate", str(TOY), data, str(tmp_path / "cv"), "--folds", "2", "--overlay", str(overlay), *QUICK])
    assert read_csv(tmp_path / "cv" / "history.csv")["fold"].tolist() == [0, 1]
    (rows := tmp_path / "rows.json").write_text('{"rows": [{"name": "only", "settings": {"epochs": 1}}]}')
    main(["ablate", str(TOY), data, str(tmp_path / "study"), "--folds", "2", "--rows", str(rows), *QUICK])
    assert read_json(tmp_path / "study" / "metrics.json")["rows"][0]["name"] == "only"


def test_a_fifth_bundle_brings_its_own_rules_help_and_report_section(tmp_path, capsys):
    words = ["train", str(TOY), str(write_cohort(tmp_path / "data")), str(tmp_path / "run"), "--epochs", "1"]
    main([*words, "--help"])
    assert re.search(r"for experiments:\n  --dropout X +The share .* Default: 0.2.\s*$", capsys.readouterr().out)
    with pytest.raises(SystemExit, match=r"dropout is 0.7, but must be a number from 0 to 0.5"):
        main([*words, "--dropout", "0.7"])
    with pytest.raises(SystemExit, match=r"no section tests\.toy\.absent"):
        main([*words, "--report#sections", "['tests.toy.absent']"])
    assert not (tmp_path / "run").exists()
    main([*words, "--title", "1e3", "--report#sections", "['tests.toy.count_calls']", "--steps#audit=None"])
    page = (tmp_path / "run" / "report.html").read_text()
    assert "<title>1e3" in page and "The toy made 6 calls." in page


def test_a_run_with_a_shipped_bundles_name_is_the_one_that_predicts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = str(write_cohort(tmp_path / "data"))
    main(["train", str(TOY), data, "segmentation", "--epochs", "1", *QUICK])
    main(["predict", "segmentation", data, "out", *QUICK])
    assert len(read_csv(tmp_path / "out" / "predictions.csv")) == 30


def test_check_needs_no_bundle(tmp_path, capsys):
    main(["check", str(write_connectomes(tmp_path / "data", 6)), str(tmp_path / "out")])
    assert "6 subjects of 6 patients, with 6 scans: no problems." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        (["train", "movid", "--help"], "everyday settings:\n  --epochs X"),
        (["train", "mae", "--overlay", "paper", "--help"], r'--size X[^-]*Default:\s+"base"'),
        (["segment", "-h"], "--remove_islands"),
        (["segment", "absent", "out"], "error: absent does not exist"),
        (["train", "movie", ".", "out"], "error: movie is no bundle"),
        (["train", "mae", ".", "out", "--epoch", "3"], "Did you mean 'epochs'"),
        (["train", "mae", ".", "out", "--los#weight", "3"], "no setting 'los'"),
        (["train", "mae", ".", "out", "--overlay", "papre"], "one of the bundle's: .*paper"),
        (["predict", "mae", "."], "predict RUN NEW OUT"),
    ],
)
def test_help_and_slips_are_answered_without_torch(words, answer):
    code = "import sys; sys.modules['torch'] = None; from custom.__main__ import main; main()"
    done = subprocess.run([sys.executable, "-c", code, *words], cwd=Path(__file__).parents[1], capture_output=True)
    assert re.search(answer, (done.stdout + done.stderr).decode()) and b"Traceback" not in done.stderr
    assert (done.returncode == 0) == (words[-1] in ("-h", "--help"))


def test_a_mistyped_argument_of_a_component_is_one_line(tmp_path):
    with pytest.raises(SystemExit, match=r"^error: .* Did you mean 'loss#covariate_weight'\?$"):
        main(["train", "medidl", str(tmp_path), str(tmp_path / "run"), "--loss#covariate_wieght", "2"])
