"""The tasks of scripts/dev.py, made small, in a copy of the checkout that borrows the tests' environments."""

import os
import re
import sys
from functools import partial
from pathlib import Path

import pytest

from scripts.dev import GLUON, INSTALL_FILES, INSTALL_NEEDS, MAIN, TESTED_DIGEST, install_digest
from tests.docs.pages import BLOCKS, runs
from tests.docs.shell import copy_checkout, path_with, shell
from tests.support import ROOT, missing, write_files

_TABLE = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
_TRIAL = "--trial --workers 1 --tmpfs ."
# These spend over a minute on importing FFCV and compiling its pipelines, or start a dozen commands.
_SLOW_AT_ANY_SIZE = {
    "small_samples",
    "epochs",
    "our_loaders",
    "streaming",
    "bucket_job",
    "serial_stages",
    "download",
}


@pytest.fixture
def copy(tmp_path):
    return copy_checkout(tmp_path / "converter")


@pytest.fixture
def run(copy):
    if Path(sys.prefix).resolve() != MAIN.resolve():
        missing("this needs the environments that `python scripts/dev.py test` makes")
    for environment in filter(Path.exists, (MAIN, GLUON)):
        (copy / environment.name).symlink_to(environment)
    # This makes pip fail, which would otherwise tie an outdated environment to the copy.
    no_pip = "/the environments are outdated: run python scripts/dev.py test"
    return partial(shell, cwd=copy, PATH=path_with(MAIN / "bin"), PIP_PYTHON=no_pip)


@runs("clone")
def test_the_test_command(blocks, run):
    """test_clone.py runs the first command, which installs. `.ci/run` runs the second with every test."""
    assert blocks == BLOCKS[:1]
    _, command = blocks[0].commands
    for ci in {"", os.environ.get("CI", "")}:
        output = run(command, PYTEST_ADDOPTS="tests/writers/test_recordio.py", CI=ci)
        assert len(re.findall(r"^\d+ passed", output, re.MULTILINE)) == 1 + bool(ci and GLUON.exists()), (
            output
        )
        assert ("slow tests were left out" in output) == (not ci)
    assert command.split("#")[0].split(maxsplit=1)[1].strip() + "\n" in (ROOT / ".ci/run").read_text()


@pytest.mark.parametrize(
    ("file", "old", "new", "tests_installs"),
    [
        ("pyproject.toml", "click>=", "click>", True),
        ("pyproject.toml", "tokenizers>=", "tokenizers>", True),
        ("scripts/requirements-gluon.txt", "opencv-python", "opencv", True),
        ("docs/install.md", "micromamba activate", "conda activate", True),
        ("README.md", "dev.py sample", "dev.py example", True),
        ("pyproject.toml", "line-length = ", "line-length = 1", False),
        ("docs/install.md", "# Installing", "# Setting up", False),
    ],
)
def test_ci_tests_the_installs_when_what_decides_them_changes(copy, file, old, new, tests_installs):
    (copy / TESTED_DIGEST.relative_to(ROOT)).write_text(f"{install_digest(copy)}\n")
    text = (copy / file).read_text()
    assert old in text
    (copy / file).write_text(text.replace(old, new))
    # In place of the other tasks, their names are printed.
    python = f'python3() {{ if [ "$2" = digest ]; then {sys.executable} "$@"; else echo "$@"; fi; }}'
    write_files(copy, {".ci/run": (ROOT / ".ci/run").read_text()})
    output = shell(python, "dpkg() { :; }", "export -f python3 dpkg", "bash .ci/run", cwd=copy)
    test = "scripts/dev.py test --installs" if tests_installs else "scripts/dev.py test"
    assert output.splitlines() == [test, "scripts/dev.py lint"]


def test_the_digest_covers_every_test_that_installs():
    files = [
        file for file in ROOT.glob("tests/**/test_*.py") if re.search(r"mark\.installs", file.read_text())
    ]
    needs = {need for file in files for need in re.findall(r'@runs\("(.+)"\)', file.read_text())}
    assert files and {file.relative_to(ROOT).as_posix() for file in files} <= set(INSTALL_FILES)
    # That command is in the prose, and installs nothing.
    assert needs - {"activation"} <= set(INSTALL_NEEDS)


@runs("pytest")
def test_a_named_selection_of_tests_is_not_empty(blocks, run):
    """The suite runs those tests anyway."""
    output = run(*(block.code for block in blocks), PYTEST_ADDOPTS="--collect-only")
    assert len(re.findall(r"\d+ tests? collected", output)) == len(blocks)


@runs("linters")
def test_linting(blocks, run):
    output = run(*(block.code for block in blocks), MYPY_CACHE_DIR=ROOT / ".mypy_cache")
    assert "Success: no issues found" in output and "0 broken" in output


@pytest.mark.ffcv
@pytest.mark.needs("transformers", "matplotlib", "psutil")
@runs("benchmark")
def test_the_benchmark(blocks, run, copy):
    from benchmarks.sections import SECTIONS

    if not GLUON.exists():
        missing("the benchmark needs mxnet")
    for name in ("PHOTOS", "CAMERA_PHOTOS", "YOUR_CLASS_FOLDERS"):
        (copy / name).symlink_to(copy / "samples/data/shapes")
    page = copy / "docs/benchmarks.md"
    page.write_text(_TABLE.sub(r"<!-- \1 -->\nUNMEASURED\n<!-- end -->", page.read_text()))
    (copy / "docs/benchmarks.png").unlink()
    everything, one_section = (command for block in blocks for command in block.commands)
    sections = " ".join(name for name in SECTIONS if name not in {*_SLOW_AT_ANY_SIZE, *one_section.split()})
    # These sections only write, and each start of FFCV's writer would compile for seconds.
    run(f"{one_section} {_TRIAL}", f"{everything} {_TRIAL} {sections}", NUMBA_DISABLE_JIT=1)
    assert set(re.findall(r"<!-- (\w+) -->\nUNMEASURED", page.read_text())) <= _SLOW_AT_ANY_SIZE
    measured = {path.stem for path in copy.glob("out/bench/results/*.json")}
    assert measured == set(SECTIONS) - _SLOW_AT_ANY_SIZE
    assert (copy / "docs/benchmarks.png").is_file()
