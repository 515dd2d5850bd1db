"""Which frameworks work here, and the command that fixes each that does not."""

from __future__ import annotations

import json
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

from converter.errors import UsageError, install_command, printable

# Each does a little real work, as a broken native library may still import.
_PROBES = {
    "ffcv": "import ffcv, ffcv.libffcv; ffcv.libffcv.lib.tjGetErrorStr2",
    "gluon": "import numpy; vars(numpy).setdefault('bool', bool); "
    "import mxnet; mxnet.nd.ones(2).asnumpy(); import pyarrow",
    "torch": "import torch; torch.ones(2).numpy()",
    "tokenizers": "import tokenizers; tokenizers.Tokenizer(tokenizers.models.BPE())",
}
_PACKAGES = {"gluon": "mxnet"}
_SCRIPT = """
import importlib.metadata, json, sys
def version(package):
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
print(json.dumps([version(sys.argv[1]), version("numpy")]), flush=True)
try:
    exec(sys.argv[2])
except Exception as error:
    sys.exit(f"\\0{type(error).__name__}: {error}")
"""
_PATIENCE_SECONDS = 300

_APT = "sudo apt-get install --no-install-recommends"
_FFCV_LIBRARIES = f"{_APT} g++ pkg-config libopencv-dev libturbojpeg0-dev"
_FFCV_LIBRARIES_WITHOUT_ROOT = (
    "micromamba install -c conda-forge cxx-compiler pkg-config libjpeg-turbo 'libopencv=4.*=headless*'"
)
_REBUILD_FFCV = "pip install --force-reinstall --no-deps --no-cache-dir ffcv==1.0.2"
_HEADLESS_OPENCV = (
    "pip uninstall -y opencv-python && pip install --force-reinstall --no-deps opencv-python-headless"
)


@dataclass(frozen=True)
class Framework:
    name: str
    works: bool
    version: str | None = None
    problem: str | None = None
    command: str | None = None
    """The command that fixes it, to be run in converter's source folder."""
    note: str | None = None


@dataclass(frozen=True)
class Diagnosis:
    python: str
    executable: str
    frameworks: tuple[Framework, ...]

    @property
    def ok(self) -> bool:
        return all(framework.works for framework in self.frameworks)

    def to_json(self) -> dict[str, Any]:
        frameworks = {framework.name: asdict(framework) for framework in self.frameworks}
        return {"python": self.python, "executable": self.executable, "frameworks": frameworks}

    def __str__(self) -> str:
        lines = [f"Python {self.python} ({self.executable})"]
        for each in self.frameworks:
            version = f" ({_PACKAGES.get(each.name, each.name)} {each.version})" if each.version else ""
            lines.append(f"  {each.name:<12}{each.problem or 'works'}{version}")
            lines += [
                f"{'':14}{text}" for text in (each.command and f"fix: {each.command}", each.note) if text
            ]
        if any('".[' in (each.command or "") for each in self.frameworks):
            lines.append("Run the commands in converter's source folder.")
        return "\n".join(map(printable, lines))


def doctor(frameworks: Sequence[str] | str = ()) -> Diagnosis:
    """Try ffcv, gluon, torch and tokenizers, or those named. Each gets a process of its own to crash in."""
    names = list(dict.fromkeys([frameworks] if isinstance(frameworks, str) else frameworks or _PROBES))
    for name in names:
        if name not in _PROBES:
            raise UsageError(f"There is no framework {name!r}. Choose from: {', '.join(_PROBES)}.")
    with ThreadPoolExecutor(len(names)) as pool:
        return Diagnosis(platform.python_version(), sys.executable, tuple(pool.map(_examine, names)))


def _examine(name: str) -> Framework:
    package = _PACKAGES.get(name, name)
    command = [sys.executable, "-c", _SCRIPT, package, _PROBES[name]]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return Framework(
            name, False, None, f"did not import in {_PATIENCE_SECONDS} seconds", _reinstall(package)
        )
    versions = re.search(r"^\[.*\]$", done.stdout, re.MULTILINE)
    version, numpy = json.loads(versions[0]) if versions else (None, None)
    if done.returncode == 0:
        return Framework(name, True, version)
    _, caught, error = done.stderr.rpartition("\0")
    problem = error.strip().partition("\n")[0] if caught else f"crashes on import (status {done.returncode})"
    if f"No module named '{package}'" in problem:
        version, problem = None, "not installed"
    return Framework(name, False, version, problem, *_mend(name, problem, numpy or ""))


def _mend(name: str, problem: str, numpy: str) -> tuple[str, str | None]:
    """A command, and what else to know."""
    install, is_absent = install_command(name), problem == "not installed" or "No module named" in problem
    if "'distutils'" in problem:
        return "pip install setuptools", None
    if name == "gluon":
        if not numpy.startswith("1.") or sys.version_info >= (3, 13):
            python = f"python3.{min(sys.version_info.minor, 12)}"
            command = f"{python} -m venv .venv-gluon && .venv-gluon/bin/{install}"
            return command, "mxnet needs NumPy 1 and Python up to 3.12, so it gets an environment of its own."
        if library := re.search(r"lib(quadmath|gomp)\.so\.(\d)", problem):
            return f"{_APT} lib{library[1]}{library[2]}", None
        return install if is_absent or "numpy" in problem.lower() else _reinstall("mxnet==1.9.1"), None
    if name == "ffcv":
        if re.search("'cv2'|libGL|libglib|libgthread|libxcb", problem):
            return _HEADLESS_OPENCV, None
        if problem == "not installed" or re.search("_libffcv|libopencv|libturbojpeg|tjGet|crashes", problem):
            build = install if problem == "not installed" else _REBUILD_FFCV
            if _can_build_ffcv():
                return build, None
            return (
                f"{_FFCV_LIBRARIES} && {build}",
                f"Without root, in a conda environment: {_FFCV_LIBRARIES_WITHOUT_ROOT} && {build}",
            )
        if "numba" in problem.lower() and not is_absent:
            return "pip install --upgrade numba", None
        return install, None
    return install if is_absent else f"pip install --upgrade --force-reinstall {name}", None


def _reinstall(package: str) -> str:
    return f"pip install --force-reinstall --no-deps {package}"


def _can_build_ffcv() -> bool:
    if not (shutil.which("g++") and shutil.which("pkg-config")):
        return False
    return (
        subprocess.run(["pkg-config", "--exists", "opencv4", "libturbojpeg"], capture_output=True).returncode
        == 0
    )
