"""A fresh clone on a machine that has Python and git, and no compiler."""

import json
import os
import platform
import re
import shutil
import sys
from functools import partial

import pytest

from tests.docs.pages import BLOCKS, runs
from tests.docs.shell import call, copy_checkout, shell
from tests.support import missing

pytestmark = pytest.mark.installs


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """A clone after the README's first command, the machine's variables, and that command's output."""
    home = tmp_path_factory.mktemp("machine")
    clone, tools = copy_checkout(home / "clone"), home / "bin"
    tools.mkdir()
    for tool in ("git", "git-upload-pack", "sh"):
        (tools / tool).symlink_to(shutil.which(tool))
    (tools / "python").symlink_to(os.path.realpath(sys.executable))
    variables = {"PATH": tools, "PIP_ONLY_BINARY": ":all:"}
    commit = "git -c user.name=test -c user.email=test@example.org commit -qm all"
    shell("git init -q", "git add .", commit, cwd=clone, **variables)
    return clone, variables, shell(BLOCKS[0].commands[0], cwd=clone, **variables)


def test_the_first_command_of_the_readme(machine):
    clone, _, output = machine
    assert "Wrote 24 samples to out/shapes.beton" in output
    assert (clone / "out/shapes.beton").is_file()


@runs("activation")
def test_activating_puts_converter_on_the_path(blocks, machine):
    clone, variables, _ = machine
    found = shell(*(block.code for block in blocks), "command -v converter", cwd=clone, **variables)
    assert found.strip() == str(clone / ".venv/bin/converter")


@runs("atheris")
def test_fuzzing(blocks, machine):
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        missing("atheris has wheels for x86-64 Linux alone")
    clone, variables, _ = machine
    # The shell would exec a last command, which libFuzzer then charges with pytest's peak memory.
    lines = ["source .venv/bin/activate", *(block.code for block in blocks), "true"]
    output = shell(*lines, cwd=clone, **variables)
    # libFuzzer's last line of progress. It has a coverage only if the parsers were instrumented.
    assert re.search(r"DONE +cov: \d{3,}", output), output[-3000:]


@pytest.mark.parametrize("how", ["wheel", "git"])
def test_an_installed_copy_converts_outside_the_checkout(how, machine, tmp_path):
    clone, variables, _ = machine
    run, scripts = partial(call, cwd=tmp_path, **variables), clone / ".venv/bin"
    requirement = f"git+{clone.as_uri()}"
    if how == "wheel":
        run(scripts / "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, clone)
        (requirement,) = tmp_path.glob("*.whl")
    run(scripts / "pip", "uninstall", "-qy", "converter")
    run(scripts / "pip", "install", "-q", "--no-compile", requirement)

    marker = "import converter, pathlib; print(*pathlib.Path(converter.__file__).parent.glob('py.typed'))"
    assert "site-packages" in run(scripts / "python", "-c", marker)
    for source, dest in (("shapes", "a.beton"), ("captions", "b.rec")):
        command = ["convert", clone / "samples/data" / source, dest, "--max-side", "32", "--json", "--quiet"]
        result = json.loads(run(scripts / "converter", *command))
        assert result["counts"]["resized"] == result["samples"] > 0
