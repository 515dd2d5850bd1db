"""Tools for stopping real processes at known places."""

import functools
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

import converter
from tests.support import ROOT, missing

SAMPLES = 240
GATED = 150
"""The position of the sample at which a gate holds its reader: late in the second of three parts."""


def files_in(folder):
    """`{relative path: bytes}`, without what is hidden."""
    found = {str(path.relative_to(folder)): path for path in Path(folder).rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in found.items() if not name.startswith(".")}


def converted(source, folder, name, **options):
    """The files of an unbroken local run."""
    converter.convert(source, Path(folder) / name, quiet=True, **options)
    return files_in(folder)


def finish_job(job):
    for part in converter.status(job).unfinished:
        converter.work(job, part)
    return converter.assemble(job)


def wait_until(condition, what="a condition", seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


@contextmanager
def reserved_port():
    """A port that the system gives to nobody else, and on which a server with SO_REUSEADDR can listen."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(*command, **options):
    """A process in a group of its own, which ends with the block."""
    with subprocess.Popen(list(map(str, command)), start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def started_cli(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A shell's background job inherits an ignored SIGINT.
    hearing = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return running(sys.executable, "-m", "converter", *arguments, preexec_fn=hearing, **pipes, **options)


class Gate:
    """While it is shut, a process that was started with `environment` waits before it opens one image."""

    def __init__(self, folder, photos):
        self.folder = folder
        folder.mkdir()
        (folder / "shut").touch()
        self.environment = {
            "PYTHONPATH": str(Path(__file__).with_name("gate")),
            "GATE_FOLDER": str(folder),
            "GATE_FILE": str(sorted(photos.rglob("*.jpg"))[GATED]),
        }

    def waiting(self):
        """The id of a process that waits, once there is one."""
        mark = wait_until(lambda: next(self.folder.glob("waiting-*"), None), "a process at the gate")
        return int(mark.name.partition("-")[2])

    def open(self):
        (self.folder / "shut").unlink(missing_ok=True)


def isolated(test, prefix=()):
    """Run a test in a Python of its own.

    S3 and Dask clients leave threads behind, after which no later test's conversion would fork.
    """

    @functools.wraps(test)
    def run(**fixtures):
        if prefix and not _can_mount(*prefix):
            missing("a private tmpfs cannot be mounted here")
        call = pickle.dumps((test.__module__, test.__name__, fixtures))
        command = [*prefix, sys.executable, "-c", f"import {__name__} as support; support.run_isolated()"]
        done = subprocess.run(command, input=call, cwd=ROOT, capture_output=True, timeout=550)
        assert done.returncode == 0, done.stderr.decode()[-6000:]

    return run


@functools.cache
def _can_mount(*prefix):
    probe = [*prefix, "mount", "-t", "tmpfs", "tmpfs", tempfile.gettempdir()]
    return shutil.which("unshare") and not subprocess.run(probe, capture_output=True).returncode


def with_private_mounts(test):
    """Like `isolated`, in a mount namespace of its own, where `mount_tmpfs` gives a real small disk."""
    return isolated(test, ["unshare", "-m"] if os.geteuid() == 0 else ["unshare", "-rm"])


def mount_tmpfs(folder, size):
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={int(size)}", "tmpfs", folder], check=True)
    return folder


def _keep_to_loopback(event, arguments):
    address = arguments[1] if event in ("socket.connect", "socket.bind", "socket.sendto") else None
    if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "::1", "localhost"):
        raise OSError(f"tests stay on loopback, and {address} is not")


def run_isolated():
    sys.addaudithook(_keep_to_loopback)
    module, name, fixtures = pickle.load(sys.stdin.buffer)
    getattr(import_module(module), name).__wrapped__(**fixtures)
