"""Object storage, on servers on loopback whose answers come 20 ms late."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from benchmarks.conversions import Results
from benchmarks.timing import Bench, output_of, self_timed, timed

_DELAY_SECONDS = 0.02
_ONE_AT_A_TIME = """
import s3fs, sys, time
system = s3fs.S3FileSystem()
files = system.find(sys.argv[1], detail=True)
some = list(files.items())[::10]
started = time.perf_counter()
for name, facts in some:
    system.cat_file(name, start=0, end=facts["size"] + 1)
print((time.perf_counter() - started) / len(some) * len(files))
"""


class Server:
    def __init__(self, port: int) -> None:
        self._port = port
        # It knows of no other S3, and of no real key.
        others = {
            name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_"))
        }
        self.environment = {name: value for name, value in others.items() if "proxy" not in name.lower()} | {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def ask(self, method: str, path: str) -> bytes:
        connection = HTTPConnection("127.0.0.1", self._port)
        connection.request(method, path)
        return connection.getresponse().read()


@contextmanager
def _listening(*command: Any) -> Iterator[int]:
    """`PORT` in the command stands for a free one."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    words = [str(port if word == "PORT" else word) for word in command]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield port
        finally:
            process.kill()


@contextmanager
def slow_server() -> Iterator[Server]:
    """moto's, with the bucket `dest`."""
    with ExitStack() as stack:
        moto = stack.enter_context(
            _listening(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "PORT")
        )
        proxy = Path(__file__).with_name("s3_proxy.py")
        server = Server(
            stack.enter_context(
                _listening(sys.executable, proxy, "PORT", f"http://127.0.0.1:{moto}", _DELAY_SECONDS)
            )
        )
        server.ask("PUT", "/dest")
        yield server


@contextmanager
def folder_server(root: Path) -> Iterator[Server]:
    """Read-only and quick. The folders in `root` are its buckets."""
    program = Path(__file__).with_name("s3_folder.py")
    with _listening(sys.executable, program, "PORT", root, _DELAY_SECONDS) as port:
        yield Server(port)


def bucket_reading(bench: Bench) -> Results:
    """The peer's time is scaled up from every tenth file."""
    count = bench.inputs.web_images // 5
    folder = bench.inputs.web_subset(count)
    with folder_server(folder.parent.parent) as server:
        environment, source = server.environment, f"s3://{folder.parent.name}/{folder.name}"
        runs = {
            "ours": timed(bench.convert(source, "a.beton"), env=environment),
            "peer": self_timed([sys.executable, "-c", _ONE_AT_A_TIME, source], env=environment),
        }
        return bench.alternate(runs) | {"files": count}


def bucket_job(bench: Bench) -> Results:
    """A job of 40 shards, whose TMPDIR is a real tmpfs of a tenth of their size. One run."""
    count, side = bench.inputs.web_images // 5, 256
    source, room = bench.inputs.web_subset(count), count * side * side * 3 // 10
    options = ["--size", str(side), "--image-format", "raw", "--shard-size", str(max(1, count // 40))]
    private = ["unshare", "-m" if os.geteuid() == 0 else "-rm"]
    mounting = f'mount -t tmpfs -o size={room} tmpfs "$TMPDIR" && exec "$@"'
    in_little_room = [*private, "sh", "-c", mounting, "sh"]
    with slow_server() as server:
        environment, job = server.environment | {"TMPDIR": str(bench.out)}, "s3://dest/job"

        def run(*arguments: Any) -> tuple[float, str]:
            started = time.perf_counter()
            output = output_of([*in_little_room, *bench.command(*arguments)], env=environment)
            return time.perf_counter() - started, output

        run("plan", source, "s3://dest/a.beton", "--job", job, "--parts", "2", *options)
        working = sum(run("work", job, "--part", part, "--workers", str(bench.workers))[0] for part in "01")
        before = int(server.ask("GET", "/received"))
        assembling, report = run("assemble", job, "--json")
        return {
            "bytes": json.loads(report)["bytes"],
            "room": room,
            "work": {"seconds": working},
            "assemble": {"seconds": assembling},
            "assembly_bytes": int(server.ask("GET", "/received")) - before,
        }
