import os

import pytest

from tests.jobs.cluster.s3_server import s3_server, use_bucket
from tests.jobs.cluster.support import SAMPLES, Gate
from tests.support import encode, picture, write_files


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three classes of JPEGs, about 1.5 kB each. Tests that change it take a copy."""
    names = [f"{'abc'[n * 3 // SAMPLES]}/{n:03}.jpg" for n in range(SAMPLES)]
    files = {name: encode(picture(n, 36 + n % 9, 52 + n % 7)) for n, name in enumerate(names)}
    return write_files(tmp_path_factory.mktemp("photos"), files)


@pytest.fixture(scope="module")
def server():
    with s3_server() as address:
        yield address


@pytest.fixture
def bucket(server, tmp_path, monkeypatch):
    return use_bucket(server, f"b{os.urandom(6).hex()}", tmp_path, monkeypatch)


@pytest.fixture
def gate(tmp_path, photos):
    gate = Gate(tmp_path / "gate", photos)
    yield gate
    gate.open()
