"""The reads that go past s3fs: they are signed as its own are, and leave every failure to it."""

import os
import re
import subprocess
import sys

import pytest

from benchmarks.s3_folder import answer_from
from converter import storage
from converter.storage import remote
from tests.jobs.cluster.support import isolated
from tests.storage.servers import s3_error, serving, use_keys
from tests.support import write_files

pytestmark = pytest.mark.needs("s3fs")
NAMES = ["plain.jpg", "a b+c&d=e%20?.jpg", "猫/~(1)#.jpg", "x..y/'z'.jpg"]


def signature_of(request):
    """As S3 works it out, from what has arrived."""
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    region, signed = re.search(r"/([\w-]+)/s3/.*Headers=([^,]+)", request.headers["Authorization"]).groups()
    headers = {name: request.headers[name] for name in signed.split(";")}
    again = AWSRequest(request.command, f"http://{headers['host']}{request.path}", headers)
    again.context["timestamp"] = headers["x-amz-date"]
    signer = S3SigV4Auth(Credentials("test", "test"), "s3", region)
    return signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again)


def bucket_server(root, seen, refusals=None):
    def answer(request):
        seen.append(request)
        if refusals:
            return refusals.pop()
        return answer_from(root, request.command, request.path, request.headers.get("Range"))

    return serving(answer)


def is_direct(request):
    return "botocore" not in request.headers["User-Agent"].lower()


@pytest.mark.parametrize("settings", [{}, {"anon": True}, {"requester_pays": True}])
@isolated
def test_reads_are_made_as_s3fs_makes_them(tmp_path, monkeypatch, settings):
    import fsspec

    write_files(tmp_path / "b", {name: name for name in NAMES})
    with bucket_server(tmp_path, seen := []) as server:
        use_keys(server, tmp_path, monkeypatch)
        os.environ.update(AWS_SESSION_TOKEN="token", AWS_DEFAULT_REGION="eu-north-1")
        fsspec.config.conf["s3"] = settings
        assert [remote.read_start(f"s3://b/{name}", 99).decode() for name in NAMES] == NAMES
    assert list(map(is_direct, seen)) == [False, True, True, True]
    for name in ("X-Amz-Security-Token", "X-Amz-Request-Payer"):
        assert len({request.headers[name] for request in seen}) == 1
    for request in seen:
        if settings.get("anon"):
            assert "Authorization" not in request.headers
        else:
            assert re.search(f"/eu-north-1/.*{signature_of(request)}$", request.headers["Authorization"])


@isolated
def test_failures_and_changes_are_noticed(tmp_path, monkeypatch):
    write_files(tmp_path, {"b/a": "first", "other/b/a": "other"})
    remote.PAUSES = (0, 0)
    with bucket_server(tmp_path, [], refusals := []) as server:
        use_keys(server, tmp_path, monkeypatch)
        file = storage.RandomFile("s3://b/a")
        cut_short = 206, {"Content-Length": 3, "Content-Range": "bytes 1-3/5"}, b"i"
        for refusal in (s3_error(500, "InternalError"), (200, {}, b"first"), cut_short):
            refusals.append(refusal)
            assert file.read(1, 3) == b"irs"
        write_files(tmp_path, {"b/a": "later"})
        with pytest.raises(storage.StorageError, match="has changed"):
            file.read(1, 3)
        with bucket_server(tmp_path / "other", []) as os.environ["AWS_ENDPOINT_URL"]:
            type(storage.filesystem("s3://b")[0]).clear_instance_cache()
            assert remote.read_start("s3://b/a", 9) == b"other"


_FORKS = """
import os
from converter import storage
from converter.storage.cores import can_fork
assert storage.read_file("s3://b/a") == b"one" and can_fork()
if os.fork() == 0:
    os._exit(storage.read_file("s3://b/a") != b"one")
assert os.wait()[1] == 0 and storage.read_file("s3://b/a") == b"one"
"""


@pytest.mark.skipif(sys.platform != "linux", reason="workers are threads elsewhere")
def test_workers_are_forked_after_a_bucket_was_read(tmp_path, monkeypatch):
    with bucket_server(write_files(tmp_path, {"b/a": "one"}), []) as server:
        use_keys(server, tmp_path, monkeypatch)
        subprocess.run([sys.executable, "-c", _FORKS], check=True, timeout=120)
