"""The manual: its links lead somewhere, and its tutorials run as written."""

import re
import shlex
from pathlib import Path

import pytest

from custom.__main__ import main
from custom.files import read_csv
from tests.commands import metrics_of

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_resolves_in_the_checkout_and_after_get(tmp_path):
    main(["get", str(tmp_path)])
    own = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("bundles/*/docs/*.md")]
    for root, pages in ((ROOT, own), (tmp_path, tmp_path.rglob("*.md"))):
        links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))]
        assert len(links) > 30
        for page, link in links:
            name, _, anchor = link.partition("#")
            target = (page.parent / name if name else page).resolve()
            assert target.is_file() and target.is_relative_to(root.resolve()), f"{page}: {link}"
            assert not anchor or anchor in anchors(target), f"{page}: {link}"


def follow(tutorial):
    """Runs its code here, and checks that the files that it speaks of exist. Gives the verdicts that it promises."""
    page = ROOT / "docs" / f"tutorial-{tutorial}.md"
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            exec(code, {})
        else:
            for program, *words in map(shlex.split, code.splitlines()):
                assert program == "clinical-bundles"
                main(words)
    assert [name for name in re.findall(r"`(\S+/\S+)`", prose(page)) if not Path(name).is_file()] == []
    return re.findall(r"\*\*(.+?)\*\*", " ".join(prose(page).split()))


@pytest.mark.whole_system
def test_the_hearts_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow("hearts") == [metrics_of("classifier")["audit"]["verdict"]]
    assert metrics_of("classifier")["about"]["subjects"] == 4
    rows = read_csv(tmp_path / "diagnoses" / "predictions.csv").sort_values("p_hypertrophy")
    assert rows["label"].tolist() == ["control", "hypertrophy"]
    measured, truth = (read_csv(tmp_path / name) for name in ("outlines/measurements.csv", "new/truth.csv"))
    assert abs(measured["lv_ef"][0] - truth["lv_ef"][0]) < 10


@pytest.mark.whole_system
def test_the_brains_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    verdicts = follow("brains")
    plain, erased = metrics_of("plain"), metrics_of("erased")
    assert verdicts == [plain["audit"]["verdict"], erased["audit"]["verdict"]]
    assert plain["auroc"] < 0.5 < erased["intervals"]["auroc"][0] and "site" in erased["audit"]["flagged"]
    assert read_csv(tmp_path / "erased" / "regions.csv")["region"][:3].str.startswith("affected").all()
