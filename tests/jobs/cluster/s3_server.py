"""moto's S3 server on loopback."""

import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection

from converter import storage
from tests.jobs.cluster.support import is_listening, reserved_port, running, wait_until
from tests.storage.servers import use_keys
from tests.support import missing

_HAS_MOTO = "from importlib.util import find_spec; exit(not (find_spec('moto') and find_spec('s3fs')))"


@contextmanager
def s3_server():
    if subprocess.run([sys.executable, "-c", _HAS_MOTO]).returncode:
        missing("moto and s3fs are not installed")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        reserved_port() as port,
        running(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port, **quiet),
    ):
        wait_until(lambda: is_listening(port), "moto")
        yield f"http://127.0.0.1:{port}"


def use_bucket(server, bucket, folder, patch):
    """The URL of a new bucket."""
    use_keys(server, folder, patch)
    connection = HTTPConnection(server.removeprefix("http://"))
    connection.request("PUT", f"/{bucket}")
    assert connection.getresponse().status == 200
    connection.close()
    return f"s3://{bucket}"


def objects_in(url, hidden=False):
    system, path = storage.filesystem(url)
    found = {key[len(path) + 1 :]: key for key in system.find(path)}
    return {name: system.cat_file(key) for name, key in found.items() if hidden or name[0] != "."}


def put(files, url):
    system, path = storage.filesystem(url)
    system.pipe({f"{path}/{name}": data for name, data in files.items()})


def open_uploads(bucket):
    system, name = storage.filesystem(bucket)
    return system.call_s3("list_multipart_uploads", Bucket=name).get("Uploads", [])
