import shutil

import pytest

from tests.reviewing import write_results


@pytest.fixture(scope="package")
def results(tmp_path_factory):
    return write_results(tmp_path_factory.mktemp("results"))


@pytest.fixture
def out(results, tmp_path):
    return shutil.copytree(results, tmp_path / "out")
