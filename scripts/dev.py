"""Set up what a task needs and run it. This needs only Python.

python scripts/dev.py sample           install converter in .venv and convert a sample dataset
python scripts/dev.py test             run the quick tests; with CI set, or with --all, the slow ones too
python scripts/dev.py test ARGS        run the tests that ARGS choose; they go to pytest
python scripts/dev.py test --installs  also run the tests that install into new environments
python scripts/dev.py digest           print the digest of all that decides an installation
python scripts/dev.py lint             run ruff, mypy and the import check
python scripts/dev.py bench [ARGS]     run the benchmark; --help lists its ARGS
"""

import hashlib
import os
import platform
import re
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
# By default xdist starts with the files that have the most tests, and ends with the slowest.
IN_PARALLEL = ["-n", str(min(4, os.cpu_count() or 1)), "--dist", "loadfile", "--no-loadscope-reorder"]

TESTED_DIGEST = ROOT / "scripts/installs.sha256"
"""What `digest` printed when the tests that install last passed."""
INSTALL_FILES = ("scripts/dev.py", "tests/docs/test_clone.py", "tests/docs/test_installing.py")
INSTALL_NEEDS = ("clone", "atheris", "venv", "apt", "micromamba", "mxnet-venv")
"""The marks of the docs' blocks that those tests run."""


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
    # It asks for torchvision, and works without. obstore is its fastest client of S3.
    install(MAIN, ["--no-deps", "litdata==0.2.76", "obstore"])
    # It asks for torchvision and for the client of every cloud.
    install(MAIN, ["--no-deps", "mosaicml-streaming==0.13.0"])


def set_up_gluon() -> bool:
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or sys.version_info >= (3, 13):
        print("mxnet needs x86-64 Linux and Python 3.12 or earlier, so its tests are skipped.")
        return False
    install(GLUON, ["-e", ".[gluon,tokenizers,heic]", *TEST_TOOLS, "-r", "scripts/requirements-gluon.txt"])
    # It asks for opencv-python, which clashes with the headless build.
    install(GLUON, ["--no-deps", "gluoncv"])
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


def install_digest(root: Path = ROOT) -> str:
    """Of the requirements, the docs' install commands, and the code that runs them."""
    tables = re.split(r"^(?=\[)", (root / "pyproject.toml").read_text("utf-8"), flags=re.MULTILINE)
    texts = [table for table in tables if table.startswith(("[build-system", "[project", "[tool.hatch"))]
    files = [*(root / name for name in INSTALL_FILES), *sorted(root.glob("scripts/requirements-*.txt"))]
    texts += [file.read_text("utf-8") for file in files]
    block = re.compile(
        rf"<!-- needs: (?:{'|'.join(INSTALL_NEEDS)}) -->\n+```.*?^```", re.MULTILINE | re.DOTALL
    )
    for page in [root / "README.md", *sorted(root.glob("docs/*.md"))]:
        texts += block.findall(page.read_text("utf-8"))
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


def digest() -> None:
    print(install_digest())


def pytest(environment: Path, marks: str, *arguments: str, hold_output: bool = False) -> int:
    """With `hold_output`, it is printed at the end, so that it does not mix with another run's."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [environment / "bin" / "python", "-m", "pytest", "-q", f"--basetemp={scratch}/t"]
        done = subprocess.run(
            [*command, "-m", marks, *arguments],
            cwd=ROOT,
            # PyTorch's idle threads would spin on the cores that other tests need.
            env={"OMP_WAIT_POLICY": "PASSIVE"} | os.environ,
            stdout=subprocess.PIPE if hold_output else None,
            text=True,
        )
    if hold_output:
        print(f"\nThe tests marked {marks}:\n{done.stdout}", flush=True)
    return done.returncode


def main_marks(has_gluon: bool) -> str:
    # Without mxnet's environment the main one takes its tests too, and reports them as missing.
    return "not installs and not gluon" if has_gluon else "not installs"


def test_chosen(arguments: list[str], installs: bool) -> bool:
    has_gluon = set_up_both()
    statuses = {pytest(MAIN, main_marks(has_gluon), *arguments)}
    if has_gluon:
        statuses.add(pytest(GLUON, "gluon", *arguments))
    if installs:
        statuses.add(pytest(MAIN, "installs", *arguments))
    # A choice of tests may well leave one environment with none.
    return statuses - {NO_TESTS_SELECTED} == {0}


def test_installs() -> int:
    tested, status = install_digest(), pytest(MAIN, "installs", hold_output=True)
    # Otherwise some may have been skipped or left out.
    if status == 0 and os.environ.get("CI") and not os.environ.get("PYTEST_ADDOPTS"):
        TESTED_DIGEST.write_text(f"{tested}\n")
        print(f"The installs work. Commit {TESTED_DIGEST.relative_to(ROOT)}, and CI will leave them out.")
    return status


def test_all(installs: bool) -> bool:
    """mxnet's tests run while the main environment is being installed, which leaves a core free."""
    with ThreadPoolExecutor(1) as beside:
        gluon = beside.submit(set_up_gluon)
        runs = [beside.submit(lambda: pytest(GLUON, "gluon", hold_output=True) if gluon.result() else 0)]
        set_up_main()
        if installs:
            runs.append(beside.submit(test_installs))
        status = pytest(MAIN, main_marks(gluon.result()), *IN_PARALLEL, "--durations", "10")
        return {status, *(each.result() for each in runs)} == {0}


def test_quick() -> bool:
    set_up_main()
    status = pytest(MAIN, "not slow", *IN_PARALLEL)
    print("The slow tests were left out. To run them too: python scripts/dev.py test --all")
    return status == 0


def test(*arguments: str) -> None:
    """mxnet needs NumPy 1, so its tests have an environment of their own."""
    installs = "--installs" in arguments
    if chosen := [each for each in arguments if each not in ("--all", "--installs")]:
        passed = test_chosen(chosen, installs)
    else:
        passed = test_all(installs) if arguments or os.environ.get("CI") else test_quick()
    sys.exit(0 if passed else 1)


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
    tasks = {task.__name__: task for task in (sample, test, digest, lint, bench)}
    if len(sys.argv) < 2 or sys.argv[1] not in tasks:
        sys.exit(__doc__)
    tasks[sys.argv[1]](*sys.argv[2:])
