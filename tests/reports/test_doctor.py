"""`converter doctor`, on the real frameworks and on stand-ins that fail as real installations do."""

import json

import pytest

import converter
from tests.support import run_cli, write_files


@pytest.mark.parametrize(
    ("name", "version"),
    [
        pytest.param("ffcv", "1.0.2", marks=pytest.mark.ffcv),
        pytest.param("gluon", "1.9.1", marks=pytest.mark.gluon),
    ],
)
def test_a_framework_that_works(name, version):
    found = json.loads(run_cli("doctor", name, "--json").stdout)["frameworks"][name]
    assert (found["works"], found["version"], found["command"]) == (True, version, None)


@pytest.fixture
def broken(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return lambda **modules: write_files(tmp_path, {f"{name}.py": code for name, code in modules.items()})


@pytest.mark.parametrize(
    ("code", "problem", "command"),
    [
        ("raise ModuleNotFoundError(\"No module named 'ffcv'\")", "not installed", 'pip install ".[ffcv]"'),
        ("raise ModuleNotFoundError(\"No module named 'torch'\")", "'torch'", 'pip install ".[ffcv]"'),
        ("raise ModuleNotFoundError(\"No module named 'distutils'\")", "distutils", "pip install setuptools"),
        (
            "raise ImportError('libGL.so.1: cannot open shared object file')",
            "libGL",
            "opencv-python-headless",
        ),
        (
            "raise ImportError('libopencv_core.so.406: cannot open')",
            "libopencv",
            "--no-cache-dir ffcv==1.0.2",
        ),
        ("raise ImportError('Numba needs NumPy 2.2 or less')", "Numba", "--upgrade numba"),
        ("import os; os.kill(os.getpid(), 9)", "crashes", "ffcv==1.0.2"),
    ],
)
def test_each_failure_gets_its_command(broken, code, problem, command):
    broken(ffcv=code)
    (found,) = converter.doctor("ffcv").frameworks
    assert not found.works
    assert problem in found.problem
    assert command in found.command


def test_missing_build_tools_are_named(broken, monkeypatch, tmp_path):
    broken(ffcv="raise ModuleNotFoundError(\"No module named 'ffcv'\")")
    monkeypatch.setenv("PATH", str(tmp_path))
    (found,) = converter.doctor("ffcv").frameworks
    assert "libturbojpeg0-dev" in found.command
    assert "conda-forge" in found.note


def test_only_a_framework_that_was_named_fails_the_command(broken):
    broken(
        **dict.fromkeys(
            ["ffcv", "mxnet", "torch", "tokenizers"], "raise ImportError('it is \\x1b[2J broken')"
        )
    )
    printed = run_cli("doctor").stdout
    assert printed.count("fix: ") == 4
    assert "[gluon]" in printed or "mxnet==1.9.1" in printed
    assert "\x1b" not in printed
    run_cli("doctor", "torch", expect=1)
    assert "Choose from" in run_cli("doctor", "jax", expect=2).stderr
