import pytest

from tests.jobs.appending.support import photos
from tests.jobs.cluster.conftest import bucket, server  # noqa: F401


@pytest.fixture
def first(tmp_path):
    return photos(tmp_path / "first", ["cat", "dog"])


@pytest.fixture
def second(tmp_path):
    """Its `ant` is new and sorts first, and its `dog` has other pictures under the same keys."""
    return photos(tmp_path / "second", ["ant", "dog"], seed=1)
