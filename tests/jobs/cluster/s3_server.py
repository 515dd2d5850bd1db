"""moto's S3 server on loopback."""

import os
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection

from converter import storage
from tests.jobs.cluster.support import is_listening, reserved_port, running, wait_until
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
    """The URL of a new bucket, with an environment that knows of no other S3 and no real key."""
    for name in [
        name for name in os.environ if name.startswith(("AWS_", "FSSPEC_")) or "proxy" in name.lower()
    ]:
        patch.delenv(name)
    (folder / "tmp").mkdir()
    settings = {
        "AWS_ENDPOINT_URL": server,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "FSSPEC_CONFIG_DIR": folder / "tmp",
        "TMPDIR": folder / "tmp",
    }
    for name, value in settings.items():
        patch.setenv(name, str(value))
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
