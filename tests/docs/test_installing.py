"""The commands of docs/install.md, in new environments. `converter doctor` judges each."""

import ast
import os
import platform
import re
import shlex
import shutil
import sys
from functools import partial

import pytest
from packaging.requirements import Requirement

import converter
from scripts.dev import TORCH
from tests.docs.pages import runs
from tests.docs.shell import call, copy_checkout, path_with, shell
from tests.storage.test_servers import web_server
from tests.support import ROOT, missing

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


@pytest.mark.parametrize(
    ("system", "machine", "tags"),
    [
        ("linux", "x86_64", ["manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux2014_x86_64"]),
        ("linux", "aarch64", ["manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux2014_aarch64"]),
        ("darwin", "arm64", ["macosx_14_0_arm64"]),
    ],
)
def test_the_core_needs_wheels_alone(run, home, system, machine, tags):
    # pip would judge the markers by this machine.
    there = {"sys_platform": system, "platform_machine": machine, "extra": ""}
    declared = re.search(r"^dependencies = (\[.*?^\])", (ROOT / "pyproject.toml").read_text(), re.M | re.S)
    wanted = [
        text.partition(";")[0]
        for text in ast.literal_eval(declared[1])
        if (marker := Requirement(text).marker) is None or marker.evaluate(there)
    ]
    flags = [
        "--dry-run",
        "--only-binary=:all:",
        f"--target={home}/none",
        *(f"--platform={tag}" for tag in tags),
    ]
    assert "pyarrow-" in run(shlex.join(["pip", "install", *flags, *wanted])).partition("Would install")[2]


def test_a_plain_install_reads_from_a_web_server(run):
    """It comes before the tests that add extras to the environment."""
    with web_server("ranges") as address:
        output = run("pip install .", f"converter convert {address}/shapes.rec out/web.beton --json")
    assert f'"samples": {len(converter.open(ROOT / "samples/data/shapes.rec"))}' in output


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
