import pytest

from converter.storage.web import client, network
from tests.dataset.download.web import Web


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr(client, "FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(network, "PATIENCE_SECONDS", 0.2)
    with Web() as server:
        yield server
