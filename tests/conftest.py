import os
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep the tests' cache and MLflow store apart from the user's, and tracking off unless a test asks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLINICAL_BUNDLES_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("MLFLOW_TRACKING_URI", "off")
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of real public scans."""
    folder = Path(os.environ.get("CLINICAL_BUNDLES_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real data: set CLINICAL_BUNDLES_DATA")
    return folder
