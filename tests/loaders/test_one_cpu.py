"""A program that uses FFCV on one CPU, as a small cluster task does, still exits."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = [pytest.mark.ffcv, pytest.mark.skipif(sys.platform != "linux", reason="affinity is Linux's")]

OUR_IMPORT_AND_THEIR_FORK = """
import converter.loaders.ffcv, ffcv
os.fork() or os._exit(0)
"""
THEIR_IMPORT_AND_OUR_WORKERS = """
import ffcv, converter
converter.convert(sys.argv[1], "a.beton", workers=2)
converter.audit("a.beton", workers=2)
"""


@pytest.mark.parametrize(
    "code", [OUR_IMPORT_AND_THEIR_FORK, THEIR_IMPORT_AND_OUR_WORKERS], ids=["fork", "workers"]
)
def test_the_program_exits(code, tmp_path):
    start = "import os, sys; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    command = [sys.executable, "-c", start + code, ROOT / "samples/data/shapes"]
    assert subprocess.run(command, cwd=tmp_path, env=environment, timeout=180).returncode == 0
