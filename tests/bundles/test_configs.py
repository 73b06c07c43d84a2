"""The shape that the four bundles' configs share, and what a saved one freezes."""

import re

import pytest

from custom.files import read_json
from custom.reports import Report
from custom.rules import rules_of
from custom.runs.config import leaves
from tests.commands import BUNDLES
from tests.demo_run import TRAINED, demo_folder


def test_the_plumbing_is_the_same_in_all_four():
    shared = ("train#dataloader", "train#trainer", "train#handlers#0", "train#handlers#1", "run", "check", "subjects")
    found = [
        {
            key: value
            for key, value in leaves(read_json(BUNDLES / name / "configs" / "train.json"))
            if key.startswith(shared) and "prepare_batch" not in key
        }
        for name in TRAINED
    ]
    assert found[0] and all(one == found[0] for one in found)


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.parametrize("file", ["train.json", "inference.json"])
def test_the_defaults_follow_their_descriptions_and_keep_their_rules(name, file):
    config, metadata = (read_json(BUNDLES / name / "configs" / one) for one in (file, "metadata.json"))
    described = config["_desc_"]
    assert list(config)[1 : len(described) + 1] == list(described)
    experimental = [text.startswith("For experiments: ") for text in described.values()]
    assert experimental == sorted(experimental)
    values = {key: config[key] for key in described if config[key] is not None and str(config[key])[0] not in "$@"}
    assert [key for key, rule in rules_of(metadata, values).items() if not rule.allows(values[key])] == []
    Report(config["report"]["title"], config["report"]["sections"])


@pytest.mark.parametrize("run", TRAINED.values())
def test_a_saved_inference_config_names_little_of_the_library(run, tmp_path_factory):
    config = read_json(demo_folder(tmp_path_factory) / run / "configs" / "inference.json")
    text = str({key: value for key, value in config.items() if key not in ("_desc_", "imports")})
    names = set(re.findall(r"\b(?:custom\.\w+|job|data|results|runs|engines|transforms)\.\w+", text))
    assert 10 < len(names) <= 26
    assert "_mode_" not in text  # only the encoder and the loader that were trained
