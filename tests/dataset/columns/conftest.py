import pytest

from tests.dataset.columns.containers import CONTAINERS


@pytest.fixture(scope="session", params=CONTAINERS)
def container(request, tmp_path_factory):
    """Its name, and the one table in it."""
    return request.param, CONTAINERS[request.param](tmp_path_factory.mktemp("container"))
