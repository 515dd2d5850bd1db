"""Installing on a machine that has Python and git, and no compiler."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

PROJECT = ["converter", "samples", "scripts", "pyproject.toml", "README.md", "LICENSE", ".gitignore"]


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """A fresh clone on which the README's first command has run, and a way to run more commands."""
    home = tmp_path_factory.mktemp("machine")
    clone, tools = home / "clone", home / "bin"
    clone.mkdir()
    tools.mkdir()
    for name in PROJECT:
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, clone / name)
    for tool in ("git", "git-upload-pack", "sh"):
        (tools / tool).symlink_to(shutil.which(tool))
    (tools / "python").symlink_to(os.path.realpath(sys.executable))
    environment = os.environ | {"PATH": str(tools), "PIP_ONLY_BINARY": ":all:"}

    def run(*command, cwd=home):
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("git", "init", "-q", cwd=clone)
    run("git", "add", ".", cwd=clone)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-qm", "all", cwd=clone)
    return clone, run, run("python", "scripts/dev.py", "sample", cwd=clone)


def test_the_first_command_of_the_readme(machine):
    assert "python scripts/dev.py sample" in (ROOT / "README.md").read_text()
    clone, _, output = machine
    assert "Wrote 24 samples to out/shapes.beton" in output
    assert (clone / "out/shapes.beton").is_file()


@pytest.mark.parametrize("how", ["wheel", "git"])
def test_an_installed_copy_converts_outside_the_checkout(how, machine, tmp_path):
    clone, run, _ = machine
    scripts = clone / ".venv/bin"
    requirement = f"git+{clone.as_uri()}"
    if how == "wheel":
        run(scripts / "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, clone)
        (requirement,) = tmp_path.glob("*.whl")
    run(scripts / "pip", "uninstall", "-qy", "converter")
    run(scripts / "pip", "install", "-q", "--no-compile", requirement)

    marker = "import converter, pathlib; print(*pathlib.Path(converter.__file__).parent.glob('py.typed'))"
    assert "site-packages" in run(scripts / "python", "-c", marker)
    for source, dest in (("shapes", "a.beton"), ("captions", "b.rec")):
        command = ["convert", clone / "samples/data" / source, tmp_path / dest, "--max-side", "32", "--json"]
        result = json.loads(run(scripts / "converter", *command))
        assert result["counts"]["resized"] == result["samples"] > 0
