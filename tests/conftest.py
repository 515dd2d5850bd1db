import importlib.util
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import SHARED, missing

os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    HF_DATASETS_DISABLE_PROGRESS_BARS="1",
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    NNCF_CI="1",
    ORT_DISABLE_TELEMETRY="1",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_MODULE_OF_MARKER = {"ffcv": "ffcv", "gluon": "mxnet"}
# These compile, load a model, start a browser or daemons, or kill one process after another.
_SLOW_MODULES = {
    "ffcv",
    "mxnet",
    "transformers",
    "nncf",
    "onnx",
    "playwright",
    "distributed",
    "moto",
    "mypy",
    "litdata",
}
_SLOW_FILES = (
    "tests/binary/test_mutations.py",
    "tests/dataset/download/test_servers.py",
    "tests/docs/test_clone.py",
    "tests/docs/test_dev_tasks.py",
    "tests/docs/test_examples.py",
    "tests/docs/test_installing.py",
    "tests/docs/test_recipes.py",
    "tests/jobs/appending/test_faults.py",
    "tests/jobs/cluster/",
    "tests/jobs/test_interrupts.py",
)


def _modules_needed(item):
    modules = [module for marker, module in _MODULE_OF_MARKER.items() if item.get_closest_marker(marker)]
    return modules + [module for marker in item.iter_markers("needs") for module in marker.args]


def pytest_itemcollected(item):
    if item.nodeid.startswith(_SLOW_FILES) or _SLOW_MODULES.intersection(_modules_needed(item)):
        item.add_marker("slow")


def pytest_runtest_setup(item):
    for module in _modules_needed(item):
        if importlib.util.find_spec(module) is None:
            missing(f"{module} is not installed")


@pytest.fixture(scope="session")
def shared_data():
    """Other people's files, which are read in place and are not part of the project."""
    if not SHARED.is_dir():
        missing("../shared/data is absent")
    return SHARED
