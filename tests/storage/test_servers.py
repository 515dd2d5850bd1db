"""Web servers that give no ranges or no sizes, and how many requests S3 gets at once."""

import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import converter
from converter import storage
from converter.storage import remote
from tests.jobs.cluster.support import converted, isolated
from tests.storage.servers import serving
from tests.support import ROOT

DATA = ROOT / "samples" / "data"


def web_server(kind):
    def answer(request):
        file = DATA / request.path.lstrip("/")
        if kind == "failing":
            return 502, {}, b""
        if not file.is_file():
            return 404, {}, b""
        data, wanted = file.read_bytes(), re.findall(r"\d+", request.headers.get("Range", ""))
        if wanted and kind in ("ranges", "wrong ranges"):
            first, last = map(int, wanted)
            if kind == "wrong ranges":
                first, last = 0, last - first
            return 206, {"Content-Range": f"bytes {first}-{last}/{len(data)}"}, data[first : last + 1]
        return 200, {"Content-Length": None} if kind == "no sizes" else {}, data

    return serving(answer)


@isolated
def test_a_server_that_ignores_ranges_gives_the_right_bytes(tmp_path):
    for name in ("shapes.beton", "shapes.rec", "captions.parquet"):
        local = converted(DATA / name, tmp_path / name, "d.beton")
        for kind in ("ranges", "no ranges", "wrong ranges", "no sizes"):
            with web_server(kind) as address:
                assert storage.RandomFile(f"{address}/{name}").read(9, 9) == (DATA / name).read_bytes()[9:18]
                assert converted(f"{address}/{name}", tmp_path / kind / name, "d.beton") == local, kind


@isolated
def test_a_large_file_without_ranges_and_a_failing_server_are_named_as_such():
    remote.PAUSES = (0,)
    with web_server("failing") as address, pytest.raises(converter.DataError, match="502"):
        converter.open(f"{address}/shapes.beton")
    storage.random_file._MOST_BYTES_WITHOUT_RANGES = 1000
    for kind in ("no ranges", "no sizes"):
        with web_server(kind) as address, pytest.raises(converter.DataError, match="Download it first"):
            converter.open(f"{address}/shapes.beton")


@isolated
def test_s3_gets_64_requests_at_once_from_each_worker(bucket):
    together = threading.Barrier(2 * 64)

    def answer(request):
        # The first two of each worker show that the storage is slow.
        time.sleep(0.01) if request.path.endswith("first") else together.wait(30)
        return 206, {}, b"one"

    def read(_):
        return storage.read_files([f"{bucket}/first"] * 2 + [f"{bucket}/rest"] * 64, [3] * 66)

    with serving(answer) as os.environ["AWS_ENDPOINT_URL"], ThreadPoolExecutor(2) as workers:
        assert list(workers.map(read, range(2))) == [[b"one"] * 66] * 2
