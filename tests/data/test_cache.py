import errno
import importlib
import os
import pickle

import numpy as np
import pytest
import torch
from monai.transforms import Compose, Lambdad, OneOf, ScaleIntensityd

from custom.data import SubjectDataset, default_connectomes, prepare_subjects, read_cohort
from custom.data.cache import SampleCache
from custom.data.recipe import recipe_digest
from tests.toy import LoadVectord, write_cohort


@pytest.fixture
def cohort(tmp_path):
    return read_cohort(write_cohort(tmp_path / "data", 4))


def test_the_cache_is_shared_but_never_stale(cohort, tmp_path, monkeypatch):
    def image(top):
        steps = Compose([LoadVectord(), ScaleIntensityd("image", maxv=top)])
        return SubjectDataset(cohort, steps, cache_dir=tmp_path / "cache")[0]["image"]

    first = image(1.0)
    with monkeypatch.context() as patch:
        patch.delattr(np, "load")
        assert torch.equal(image(1.0), first)
    assert image(2.0).max() == 2
    path = cohort[0]["scans"][0]["source"]
    before = os.stat(path)  # noqa: PTH116
    np.save(path, np.arange(4, dtype="float32"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert image(3.0).tolist() == pytest.approx([0, 1, 2, 3])
    assert image(1.0).tolist() == pytest.approx([0, 1 / 3, 2 / 3, 1])


def fetch(cache, number=0):
    """Whether the sample of 100 kB had to be made."""
    made, sample = [], {"image": torch.full((25_000,), float(number))}
    found = cache.fetch({"subject": str(number), "scans": []}, lambda: made.append(1) or sample)
    assert torch.equal(found["image"], sample["image"])
    return bool(made)


def test_key_follows_nested_transforms_and_the_readers_that_they_import(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (package := tmp_path / "users_scripts").mkdir()
    (package / "steps.py").write_text("class Load:\n  def __call__(self, data):\n    from . import reader\n")

    def digest(**files):
        for name, text in files.items():
            (package / f"{name}.py").write_text(text)
        return recipe_digest(Compose([OneOf([Compose([importlib.import_module("users_scripts.steps").Load()])])]))

    first = digest(reader="import users_scripts.units", units="MM = 1")
    assert digest(units="MM = 2") != first
    assert digest(units="MM = 1") == first
    assert digest(steps="class Load:\n  def __call__(self, data):\n    from . import reader as other\n") != first


def test_a_configs_lambda_is_never_served_from_the_cache(tmp_path):
    assert [fetch(SampleCache(tmp_path, Lambdad("image", eval("lambda x: x")))) for _ in range(2)] == [True, True]


def test_key_follows_a_nested_file(tmp_path):
    (atlas := tmp_path / "atlas.txt").write_text("1")
    first = recipe_digest({"inner": [{"atlas": str(atlas)}]})
    atlas.write_text("22")
    assert recipe_digest({"inner": [{"atlas": str(atlas)}]}) != first


@pytest.mark.parametrize("damage", ["empty", "cut", "one byte", "another's"])
def test_damaged_entry_is_made_again(tmp_path, damage):
    fetch(SampleCache(tmp_path, dict), 1)
    [other] = tmp_path.rglob("*.pt")
    fetch(SampleCache(tmp_path, dict))
    [entry] = set(tmp_path.rglob("*.pt")) - {other}
    content = entry.read_bytes()
    damaged = {"empty": b"", "cut": content[:-90], "one byte": content[:50_000] + b"A" + content[50_001:]}
    entry.write_bytes(damaged.get(damage, other.read_bytes()))
    assert [fetch(SampleCache(tmp_path, dict)) for _ in range(2)] == [True, False]


def test_cache_that_cannot_be_written_only_costs_time(cohort, tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "file").touch()
    monkeypatch.setattr(os, "utime", full)
    for folder in (tmp_path / "file" / "cache", tmp_path / "full"):
        prepare_subjects(dataset := SubjectDataset(cohort, LoadVectord(), cache_dir=folder))
        assert torch.equal(dataset[1]["image"], SubjectDataset(cohort, LoadVectord())[1]["image"])
    assert not list(tmp_path.rglob("*.pt*"))


def test_cache_is_private_also_where_an_earlier_one_was_not(tmp_path):
    (old := tmp_path / "cache" / ("0" * 32)).mkdir(parents=True)
    (old / f"{'1' * 32}.pt").touch()
    for path in tmp_path.rglob("*"):
        path.chmod(0o755)
    fetch(SampleCache(tmp_path / "cache", dict))
    assert [path.stat().st_mode & 0o077 for path in tmp_path.rglob("*") if path.is_dir()] == [0] * 3


def test_cache_keeps_to_its_limit_and_deletes_only_its_own_oldest(tmp_path, monkeypatch):
    monkeypatch.setenv("CLINICAL_BUNDLES_CACHE_GB", "0.00035")
    tmp_path.chmod(0o755)
    (tmp_path / "notes.txt").write_text("mine")
    cache = SampleCache(tmp_path, dict)
    assert [fetch(cache, number) for number in range(5)] == [True] * 5
    theirs = [tmp_path / "notes.txt", cache.folder / "model.pt", tmp_path / f"{'2' * 32}.pt"]
    for file in theirs:
        file.write_bytes(bytes(200_000))
        os.utime(file, (0, 0))
    assert not fetch(SampleCache(tmp_path, dict), 0)
    assert fetch(SampleCache(tmp_path, dict), 9)
    cache = SampleCache(tmp_path, dict)
    assert [fetch(cache, number) for number in (0, 2, 9, 1)] == [False, False, False, True]
    assert len(list(cache.folder.iterdir())) == 3 + 1 and all(file.exists() for file in theirs)
    assert tmp_path.stat().st_mode & 0o777 == 0o755


def test_workers_are_not_sent_the_samples_in_memory(tmp_path):
    fetch(cache := SampleCache(tmp_path, dict))
    assert len(sent := pickle.dumps(cache)) < 5000 and not fetch(pickle.loads(sent))


def test_generated_cohort_is_mended_or_made_elsewhere(tmp_path, monkeypatch):
    def content(folder):
        return {path.name: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}

    monkeypatch.setenv("CLINICAL_BUNDLES_HOME", str(tmp_path / "home"))
    whole = content(folder := default_connectomes())
    (folder / "subjects.csv").write_text("subject")
    next(folder.rglob("*.npy")).unlink()
    (folder / "notes.txt").write_bytes(b"mine")
    assert content(default_connectomes()) == whole | {"notes.txt": b"mine"}
    monkeypatch.setenv("CLINICAL_BUNDLES_HOME", str(folder / "notes.txt" / "home"))
    assert content(default_connectomes()) == whole
