"""`audit` and `verify` with several workers. Each case has a fresh process, as pytest's may not fork."""

import json
import subprocess
import sys

import pytest
from PIL import Image

from tests.readers.binary.files import convert, write_beton_images
from tests.support import ROOT, encode, picture, run_cli, write_files

linux = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux alone")
PRELUDE = """
import os, signal, sys, threading, time
import converter
from converter.reports.scanning import scan
source = converter.open("samples/data/shapes.beton").source
def scanned(work): return scan(source, [], work, 2, 1)
"""


def python(code):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", PRELUDE + code], cwd=ROOT, text=True, **pipes)


def test_the_results_do_not_depend_on_the_workers(tmp_path):
    files = {f"{n % 3}/{n:03}.jpg": encode(picture(n % 290, 24, 24 + n % 2)) for n in range(300)}
    folder = write_files(tmp_path / "in", files)
    path = convert(folder, tmp_path / "data.rec")
    write_files(folder, {"0/003.jpg": b"bad", "2/299.jpg": files["0/000.jpg"]})

    one, many = (json.loads(run_cli("audit", folder, "--json", "--workers", n).stdout) for n in (1, 3))
    assert one == many
    assert [bad["key"] for bad in many["datasets"][0]["unreadable"]] == ["0/003.jpg"]
    assert len(many["duplicates"]) == 8
    done = run_cli("verify", path, "--deep", "--source", folder, "--json", "--workers", 3, expect=1)
    assert [problem["key"] for problem in json.loads(done.stdout)["problems"]] == ["0/003.jpg", "2/299.jpg"]


def test_what_workers_note_reaches_the_report(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3
    images = [encode(picture(0, 16, 24), exif=exif), encode(picture(1, 16, 24))] * 70
    path = write_beton_images(tmp_path / "data.beton", images)
    assert "70 JPEGs have an EXIF orientation" in run_cli("verify", path, "--deep", "--workers", 3).stdout


@linux
def test_workers_are_processes_until_the_program_has_a_thread():
    code = """
def are_forked(): return os.getpid() not in scanned(lambda *_: os.getpid())
print(are_forked(), are_forked())
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
print(are_forked())
"""
    assert python(code).communicate()[0].split() == ["True", "True", "False"]


@linux
def test_a_worker_that_dies_is_an_error():
    errors = python("list(scanned(lambda *_: os.kill(os.getpid(), signal.SIGKILL)))").communicate()[1]
    assert "ConverterError: A worker died" in errors


@linux
@pytest.mark.timeout(120)
def test_workers_end_with_a_killed_program():
    run = python("for pid in scanned(lambda *_: os.getpid()): print(pid, flush=True); time.sleep(600)")
    assert int(run.stdout.readline()) != run.pid
    run.kill()
    # The pipes end only when no worker holds them any more.
    assert run.communicate() == ("", "")


@linux
@pytest.mark.timeout(120)
def test_so_does_a_worker_that_had_not_yet_started():
    code = """
parent = os.getpid()
def kill_the_program_first():
    if os.getppid() == parent: os.kill(parent, signal.SIGKILL)
    while os.getppid() == parent: time.sleep(0.01)
os.register_at_fork(after_in_child=kill_the_program_first)
list(scanned(lambda *_: None))
"""
    run = python(code)
    assert run.communicate() == ("", "") and run.returncode == -9
