"""Ctrl-C and SIGTERM are never swallowed."""

import signal
import subprocess
import sys

import pytest

from tests.support import ROOT

SHAPES = ROOT / "samples/data/shapes"
LIBRARY = """
try:
    converter.convert(*sys.argv[2:])
except KeyboardInterrupt:
    sys.exit(130)
"""
COMMAND = "from converter.cli import main; main()"


def run(setup, program, dest, *flags):
    script = "import os, signal, sys, time, converter\nsignal.signal(2, signal.default_int_handler)\n"
    command = [sys.executable, "-c", f"{script}{setup}\n{program}", "convert", SHAPES, dest, *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.skipif(sys.platform != "linux", reason="workers are threads")
@pytest.mark.parametrize("hook", ["before", "after_in_parent"])
@pytest.mark.parametrize(
    ("number", "program"), [(signal.SIGINT, LIBRARY), (signal.SIGTERM, COMMAND)], ids=["library", "command"]
)
def test_a_signal_during_a_fork_ends_the_run(tmp_path, hook, number, program):
    done = run(
        f"os.register_at_fork({hook}=lambda: signal.raise_signal({number:d}))", program, tmp_path / "d.rec"
    )
    assert done.returncode == 130 and "Traceback" not in done.stderr, done.stderr
    assert not (tmp_path / "d.rec").exists()


@pytest.mark.parametrize("flags", [[], ["--shard-size", "5"]])
def test_a_signal_while_a_thread_starts_ends_the_command(tmp_path, flags):
    setup = """
import threading
start = threading.Thread.start
threading.Thread.start = lambda thread: [thread.daemon and signal.raise_signal(15), start(thread)]
"""
    done = run(setup, COMMAND, tmp_path / "d.rec", *flags)
    assert done.returncode == 130, done.stderr


def test_a_signal_during_a_finalizer_ends_the_command(tmp_path):
    setup = """
from converter.jobs import assembly
class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
finish = assembly.finish
assembly.finish = lambda *given: [bool(Garbage()), time.sleep(5), finish(*given)][2]
"""
    done = run(setup, COMMAND, tmp_path / "d.rec")
    assert done.returncode == 130 and "Traceback" not in done.stderr, done.stderr
