import gc
import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # Imports make millions of objects that stay, and the collector would search them again and again.
    gc.set_threshold(20_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep the tests' cache and MLflow store apart from the user's, and tracking off unless a test asks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLINICAL_BUNDLES_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("MLFLOW_TRACKING_URI", "off")
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        yield


@pytest.fixture(scope="module", autouse=True)
def empty_cache(private_home, tmp_path_factory):
    """Every run looks through the whole cache, so each test file starts a new one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLINICAL_BUNDLES_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """The tests write tens of thousands of files, and none has to outlast a power cut."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session")
def chromium():
    from tests.browser import browser

    with browser() as opened:
        yield opened


@pytest.fixture
def faults_of(chromium):
    """Takes HTML files, and lists what is wrong with them in the browser."""
    from tests import browser

    return partial(browser.faults_of, chromium)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real public scans."""
    folder = Path(os.environ.get("CLINICAL_BUNDLES_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real data: set CLINICAL_BUNDLES_DATA")
    return folder


@pytest.fixture(scope="session")
def starter(tmp_path_factory):
    """The shipped segmenter in one pose, which is four times as quick. Tests only read it."""
    from custom.files import read_json, write_json
    from custom.shipped import SEGMENTATION, copy_bundle

    copy_bundle(SEGMENTATION, bundle := tmp_path_factory.mktemp("starter") / SEGMENTATION.name)
    for config in (bundle / "configs" / name for name in ("train.json", "inference.json")):
        write_json(config, read_json(config) | {"poses": 1})
    return bundle


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """An MLflow database to copy, since making its tables takes ten seconds. All workers share it."""
    from custom.runs.store import connect

    base = tmp_path_factory.getbasetemp()
    database = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "empty.db"
    connect(f"sqlite:///{database}")
    return database
