"""A copy of the checkout, and a shell in it."""

import os
import shutil
import subprocess

from tests.support import ROOT

_BASH = shutil.which("bash")


def copy_checkout(dest):
    """Without environments and outputs, as a clone is."""

    def left_out(folder, names):
        if folder != str(ROOT):
            return ["__pycache__"]
        hidden = [name for name in names if name.startswith(".") and name != ".gitignore"]
        return [*hidden, "build", "dist", "out"]

    return shutil.copytree(str(ROOT), dest, ignore=left_out)


def call(*command, cwd, typed="", **variables):
    """The output of a command that must succeed."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    # Packages are installed uncompiled, so their first import has to leave its bytecode behind.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    done = subprocess.run(
        command,
        cwd=cwd,
        env=environment,
        input=typed,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout


def shell(*lines, **options):
    """Run the lines in one shell, which stops at the first failure."""
    return call(_BASH, "-eo", "pipefail", "-c", "\n".join(lines), **options)


def path_with(*folders):
    return os.pathsep.join([*map(str, folders), os.environ["PATH"]])
