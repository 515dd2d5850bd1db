"""The commands of docs/install.md, in new environments. `converter doctor` judges each."""

import os
import platform
import shutil
import sys
from functools import partial

import pytest

from scripts.dev import TORCH
from tests.docs.pages import runs
from tests.docs.shell import call, copy_checkout, path_with, shell
from tests.support import missing

pytestmark = pytest.mark.installs

_OPENCV_IS_HEADLESS = "python -c 'import cv2; print(cv2.getBuildInformation())' | grep 'GUI: *NONE'"
_WHERE_FFCV_FINDS_OPENCV = (
    "ldd $CONDA_PREFIX/lib/python3.11/site-packages/ffcv/_libffcv*.so | grep opencv_core"
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """It holds a checkout and an empty environment, and is removed because it grows to gigabytes."""
    home = tmp_path_factory.mktemp("home")
    copy_checkout(home / "converter")
    call(sys.executable, "-m", "venv", "venv", cwd=home)
    # The release that the other tests use, which pip has at hand.
    (home / "constraints.txt").write_text(f"{TORCH}\n")
    yield home
    shutil.rmtree(home)


@pytest.fixture
def run(home):
    """A shell in the checkout, with the environment first on the path."""
    return partial(
        shell,
        cwd=home / "converter",
        PATH=path_with(home / "venv/bin"),
        PIP_CONSTRAINT=f"{os.environ.get('PIP_CONSTRAINT', '')} {home / 'constraints.txt'}",
        # pip reads this as the value of `compile`.
        PIP_NO_COMPILE="0",
    )


@runs("venv")
def test_pip(blocks, run, home):
    output = run(*(block.code for block in blocks), "converter doctor torch tokenizers")
    assert f"({home}/venv/bin/python" in output


@runs("apt")
def test_ffcv_with_root_and_then_without_a_display(blocks, run, home):
    if not os.environ.get("CI"):
        pytest.skip("this runs apt-get, and so only with CI set")
    as_root = ['sudo() { "$@"; }'] if os.geteuid() == 0 else []
    checked = [f"{block.code}converter doctor ffcv" for block in blocks]
    output = run(*as_root, *checked, _OPENCV_IS_HEADLESS, typed="y\n")
    assert f"({home}/venv/bin/python" in output


@runs("micromamba")
def test_ffcv_without_root(blocks, run, home):
    if sys.platform != "linux" or not shutil.which("micromamba"):
        missing("this needs Linux and micromamba")
    output = run(
        'eval "$(micromamba shell hook --shell bash)"',
        *(block.code for block in blocks),
        "converter doctor ffcv",
        _WHERE_FFCV_FINDS_OPENCV,
        _OPENCV_IS_HEADLESS,
        MAMBA_ROOT_PREFIX=home / "mamba",
        MAMBA_ALWAYS_YES="true",
        MAMBA_REGISTER_ENVS="false",
        # An FFCV wheel is tied to the OpenCV that it was built against, so no cached one may come or go.
        PIP_CACHE_DIR=home / "cache",
    )
    assert f"=> {home}/mamba/" in output


@runs("mxnet-venv")
def test_gluon(blocks, run, home):
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or sys.version_info >= (3, 13):
        missing("mxnet needs x86-64 Linux and Python 3.12 or earlier")
    output = run(*(block.code for block in blocks), ".venv-gluon/bin/converter doctor gluon")
    assert f"({home}/converter/.venv-gluon/bin/python" in output
