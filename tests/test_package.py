"""The package as it is declared, and its own command."""

import ast
import os
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from custom.__main__ import main
from custom.files import read_json
from custom.studies import demo
from tests.demo_run import TRAINED, demo_folder

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIRED = {canonicalize_name(r.name): r for r in map(Requirement, PROJECT["dependencies"])}


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            yield from (name.partition(".")[0] for name in names)


def test_every_import_is_a_declared_dependency():
    modules = {module for file in (ROOT / "custom").rglob("*.py") for module in imported_by(file)}
    # The last three are installed for the MONAI Label server only.
    modules -= {*sys.stdlib_module_names, "custom", "monailabel", "fastapi", "starlette"}
    providers = metadata.packages_distributions()
    assert {m for m in modules if not REQUIRED.keys() & map(canonicalize_name, providers.get(m, []))} == set()


def test_every_dependency_has_a_tested_version_within_its_bounds():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line]
    tested = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}
    assert [name for name, wanted in REQUIRED.items() if tested[name] not in wanted.specifier] == []
    assert "torchvision" not in tested


def test_get_copies_the_bundles_again_but_never_over_a_change(tmp_path):
    for _ in range(2):
        main(["get", str(tmp_path)])
    assert {path.name for path in tmp_path.iterdir()} == set(TRAINED)
    assert (tmp_path / "cardiac_segmentation" / "models" / "model.pt").is_file()
    (config := tmp_path / "mae_pretraining" / "configs" / "train.json").write_text("mine")
    with pytest.raises(SystemExit, match=r"error: .*train\.json is there already"):
        main(["get", str(tmp_path)])
    assert config.read_text() == "mine"


def test_demo_ends_on_a_page_that_links_each_report_and_gives_its_score(tmp_path_factory):
    folder = demo_folder(tmp_path_factory)
    page = (folder / "index.html").read_text()
    assert "synthetic" in page
    for step, (_, score) in demo.STEPS.items():
        metrics = read_json(folder / step / "metrics.json")
        assert f'href="{step}/report.html"' in page and (folder / step / "report.html").is_file()
        assert f"<td>{metrics[score]:.3f}</td>" in page and metrics["about"]["synthetic"]
    assert read_json(folder / "predictions" / "metrics.json")["about"]["seen_in_training"] == []


def test_demo_keeps_what_was_put_in_its_folders_afterwards(tmp_path):
    (tmp_path / "movid").mkdir()
    for age, name in enumerate((".demo", "index.html", "movid/notes.txt")):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (age, age))
    with pytest.raises(SystemExit, match=r"notes\.txt was added or changed"):
        main(["demo", str(tmp_path)])


def test_demo_replaces_an_earlier_demo_and_nothing_else(tmp_path):
    demo._claim(tmp_path / "again")
    for file in ("again/movid/metrics.json", "again/notes/mine.txt", "other/data/mine.txt"):
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).touch()
    demo._claim(tmp_path / "again")
    with pytest.raises(SystemExit, match="is no demo's"):
        main(["demo", str(tmp_path / "other")])
    assert [file.name for file in tmp_path.glob("*/*/*")] == ["mine.txt", "mine.txt"]
