"""Set up what a task needs and run it. This needs only Python.

python scripts/dev.py sample        install converter in .venv and convert a sample dataset
python scripts/dev.py test [ARGS]   run the tests; ARGS go to pytest
python scripts/dev.py lint          run ruff, mypy and the import check
python scripts/dev.py bench [ARGS]  run the benchmark; --help lists its ARGS
"""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MAIN, GLUON = ROOT / ".venv", ROOT / ".venv-gluon"
TEST_TOOLS = ["-r", "scripts/requirements-test.txt"]
TORCH = "torch==2.13.0"
NO_TESTS_SELECTED = 5


def run(environment: Path, *arguments: str) -> None:
    if status := subprocess.call([environment / "bin" / arguments[0], *arguments[1:]], cwd=ROOT):
        sys.exit(status)


def install(environment: Path, *steps: list[str]) -> None:
    """Run each `pip install` that has not run since the requirements last changed."""
    if not (environment / "bin" / "pip").exists():
        subprocess.check_call([sys.executable, "-m", "venv", environment])
    sources = [ROOT / "pyproject.toml", *sorted(ROOT.glob("scripts/requirements-*.txt"))]
    requirements = b"".join(source.read_bytes() for source in sources)
    for step in (["--upgrade", "pip"], *steps):
        done = (
            environment / f"installed-{hashlib.sha256(repr(step).encode() + requirements).hexdigest()[:16]}"
        )
        if not done.exists():
            print(f"{environment.name}: pip install {' '.join(step)}", flush=True)
            # Compiling every file of torch and transformers takes longer than importing the few in use.
            run(environment, "python", "-m", "pip", "install", "--quiet", "--no-compile", *step)
            done.touch()


def can_build_ffcv() -> bool:
    libraries = ["pkg-config", "--exists", "opencv4", "libturbojpeg"]
    return bool(shutil.which("g++") and shutil.which("pkg-config")) and subprocess.call(libraries) == 0


def set_up_main() -> None:
    extras = "tokenizers,heic,transformers,onnx,dask,s3"
    if can_build_ffcv():
        extras += ",ffcv"
    else:
        print("ffcv cannot be built here, so its tests are skipped. docs/install.md has what it needs.")
    install(MAIN, [TORCH], ["-e", f".[{extras}]", *TEST_TOOLS])
    # s3fs pins botocore, and pip would search for minutes for the boto3 that moto can use beside it.
    asking = "from importlib.metadata import version; print(version('botocore'))"
    botocore = subprocess.check_output([MAIN / "bin" / "python", "-c", asking], text=True).strip()
    install(MAIN, ["-r", "scripts/requirements-main.txt", f"botocore=={botocore}", f"boto3<={botocore}"])


def set_up_gluon() -> bool:
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or sys.version_info >= (3, 13):
        print("mxnet needs x86-64 Linux and Python 3.12 or earlier, so its tests are skipped.")
        return False
    install(GLUON, ["-e", ".[gluon,tokenizers,heic]", *TEST_TOOLS, "-r", "scripts/requirements-gluon.txt"])
    return True


def set_up_both() -> bool:
    """Returns whether there is an environment for mxnet."""
    with ThreadPoolExecutor() as pool:
        gluon = pool.submit(set_up_gluon)
        set_up_main()
        return gluon.result()


def sample() -> None:
    install(MAIN, ["-e", "."])
    run(MAIN, "converter", "convert", "samples/data/shapes", "out/shapes.beton", "--overwrite")


def test(*arguments: str) -> None:
    """mxnet needs NumPy 1, so its tests have an environment of their own."""
    has_gluon = set_up_both()
    # Without that environment the main one takes the gluon tests too, and reports them as missing.
    suites = [(MAIN, ["-m", "not gluon"]), (GLUON, ["-m", "gluon"])] if has_gluon else [(MAIN, [])]
    jobs = [] if arguments else ["-n", str(min(4, os.cpu_count() or 1)), "--dist", "loadfile"]
    statuses = set()
    for environment, selection in suites:
        with tempfile.TemporaryDirectory() as scratch:
            pytest = [environment / "bin" / "python", "-m", "pytest", "-q", f"--basetemp={scratch}/t"]
            statuses.add(subprocess.call([*pytest, *selection, *jobs, *arguments], cwd=ROOT))
    # A choice of tests may well leave one environment with none.
    allowed = {0, NO_TESTS_SELECTED} if arguments and 0 in statuses else {0}
    sys.exit(0 if statuses <= allowed else 1)


def lint() -> None:
    set_up_main()
    run(MAIN, "ruff", "check", ".")
    run(MAIN, "ruff", "format", "--check", ".")
    run(MAIN, "mypy")
    run(MAIN, "lint-imports")


def bench(*arguments: str) -> None:
    set_up_both()
    run(MAIN, "python", "-m", "benchmarks", *arguments)


if __name__ == "__main__":
    # Packages are installed uncompiled, so their first import has to leave its bytecode behind.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    tasks = {task.__name__: task for task in (sample, test, lint, bench)}
    if len(sys.argv) < 2 or sys.argv[1] not in tasks:
        sys.exit(__doc__)
    tasks[sys.argv[1]](*sys.argv[2:])
