import runpy

import pytest

from tests.loaders.data import write_every_type
from tests.support import ROOT


@pytest.fixture(scope="session")
def every_beton(tmp_path_factory):
    return write_every_type(tmp_path_factory.mktemp("every") / "every.beton")


@pytest.fixture(scope="session")
def every_rec(tmp_path_factory):
    return write_every_type(tmp_path_factory.mktemp("every") / "every.rec")


@pytest.fixture
def run_sample(tmp_path, monkeypatch):
    """Run a script of samples/ in a scratch folder, and give its variables."""
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(ROOT / "samples" / name), run_name="__main__")
