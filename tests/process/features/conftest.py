import pytest

from tests.process.features.kit import folder


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return folder(tmp_path_factory.mktemp("photos"))


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "out" / "vectors.npy"
