"""Object storage as source, job folder and DEST, on moto's S3 server."""

import os
import shutil
import signal
import threading
from functools import partial

import pytest

import converter
from converter import storage
from converter.jobs.cluster import cuts
from converter.storage import remote, uploads
from tests.jobs.cluster.kills import dying_after
from tests.jobs.cluster.s3_server import objects_in, open_uploads, put
from tests.jobs.cluster.support import (
    converted,
    files_in,
    finish_job,
    isolated,
    started_cli,
)
from tests.support import ROOT

DATA = ROOT / "samples" / "data"


@isolated
def test_each_kind_of_source_is_read(bucket, tmp_path):
    kinds = ("shapes", "captions", "xrays")
    put({name: data for name, data in files_in(DATA).items() if name.startswith(kinds)}, bucket)
    for source in ("shapes", "shapes.rec", "shapes.beton", "captions", "captions.parquet"):
        local = converted(DATA / source, tmp_path / "local" / source, "d.rec")
        assert converted(f"{bucket}/{source}", tmp_path / "remote" / source, "d.rec") == local, source
    local = converted(DATA / "xrays", tmp_path / "xl", "d.beton", labels=DATA / "xrays.csv")
    assert converted(f"{bucket}/xrays", tmp_path / "xr", "d.beton", labels=f"{bucket}/xrays.csv") == local
    with pytest.raises(converter.DataError, match="does not exist"):
        converter.open(f"{bucket}/nothing")


@isolated
def test_dest_and_the_rules_of_overwriting(bucket, tmp_path):
    source, uploads.PART_BYTES = DATA / "shapes", 5 << 20
    cases = [
        ("d.beton", {"size": 300, "image_format": "raw"}),
        ("d.rec", {}),
        ("d.rec", {"shard_size": 10}),
        ("d [1]*.beton", {"shard_size": 20}),
    ]
    for number, (name, options) in enumerate(cases):
        top = f"{bucket}/{number}"
        convert = partial(converter.convert, source, f"{top}/{name}", **options)
        convert(shuffle=1, **({"shard_size": 9} if "shard_size" in options else {}))
        with pytest.raises(converter.OutputError, match="--overwrite"):
            convert()
        report = convert(overwrite=True)
        local = converted(source, tmp_path / str(number), name, **options)
        assert objects_in(top, hidden=True) == local, name
        assert report.bytes == sum(len(data) for file, data in local.items() if file.startswith(name))
        assert len(converter.open(f"{top}/{name}")) == 24
    assert not open_uploads(bucket) and not list(tmp_path.glob("tmp/converter-*/*"))

    for dest, name in (("mine.rec", "mine-00000-of-00002.rec"), ("2/d.rec", ".env"), ("2/d.rec", "a/b")):
        put({f"{dest}/{name}": b"mine"}, bucket)
        with pytest.raises(converter.OutputError, match=f"folder that converter did not write.*{name}"):
            converter.convert(source, f"{bucket}/{dest}", shard_size=9, overwrite=True)
    with pytest.raises(converter.UsageError, match="would overwrite the source"):
        converter.convert(f"{bucket}/1/d.rec", f"{bucket}/1/d.rec", overwrite=True)
    with pytest.raises(converter.OutputError, match="bucket does not exist"):
        converter.convert("never opened", f"{bucket}-not/d.beton")


@isolated
def test_a_killed_upload_shows_nothing_half_written_or_mixed(bucket, tmp_path):
    source = DATA / "shapes"
    new = converted(source, tmp_path / "new", "d.rec")
    old = converted(source, tmp_path / "old", "d.rec", shuffle=1)
    convert = partial(converter.convert, source, f"{bucket}/d.rec", overwrite=True, quiet=True)

    for step, count, shown in (
        ("send", 4, old),
        ("commit", 1, None),
        ("commit", 3, None),
        ("commit", 4, new),
    ):
        put(old, bucket)
        dying_after(step, count, convert)
        left = objects_in(bucket)
        assert left == shown if shown else "d.rec" not in left, (step, count, list(left))
        assert all(data in (old[name], new[name]) for name, data in left.items())
        assert convert().resumed == 24
        assert objects_in(bucket, hidden=True) == new
    assert not open_uploads(bucket)


@isolated
def test_a_job_in_a_bucket_survives_the_loss_of_a_machine(bucket, photos, tmp_path, gate):
    job, cuts.PIECE_WEIGHT = f"{bucket}/job", 150_000
    converter.plan(photos, f"{bucket}/out/d.rec", job=job, parts=3)
    with started_cli("work", job, "--part", 1, env=os.environ | gate.environment) as process:
        gate.waiting()
        os.killpg(process.pid, signal.SIGKILL)
    shutil.rmtree(next(tmp_path.glob("tmp/converter-*")))
    done = converter.status(job).samples_done
    assert converter.work(job, 1).resumed == done > 0
    with pytest.raises(converter.DataError, match="parts 0, 2 are missing"):
        converter.assemble(job)

    name, data = next(each for each in objects_in(job).items() if each[0].endswith("/data"))
    put({name: data[::-1]}, job)
    with pytest.raises(converter.DataError, match="part 1 is damaged"):
        finish_job(job)
    assert objects_in(f"{bucket}/out") == {}
    assert finish_job(job) == converter.assemble(job)
    assert objects_in(f"{bucket}/out") == converted(photos, tmp_path / "local", "d.rec")
    assert sorted(objects_in(job)) == ["assembled.json", "job.json", "listing-0"]


@isolated
def test_publishers_take_turns_and_a_dead_one_is_outwaited(bucket):
    lock, order = f"{bucket}/lock", []

    def publish():
        with uploads.lease(lock, "second"):
            order.append("second")

    second, waits, sleep = threading.Thread(target=publish), threading.Event(), uploads.time.sleep
    uploads.time.sleep = lambda seconds: waits.set() or sleep(0.01)
    with uploads.lease(lock, "first"):
        second.start()
        assert waits.wait(200)
        order.append("first")
    second.join()
    assert order == ["first", "second"]

    put({"lock": b"dead 0"}, bucket)
    uploads.LEASE_SECONDS = 0.05
    publish()
    assert len(order) == 3 and objects_in(bucket) == {}


@pytest.fixture
def memory(monkeypatch):
    """A file system that is no object store, and has no retries of its own."""
    monkeypatch.setattr(remote, "PAUSES", (0, 0, 0))
    url = f"memory://{os.urandom(6).hex()}"
    yield url
    system, path = storage.filesystem(url)
    system.rm(path, recursive=True)


def test_reads_are_tried_again_and_failing_storage_is_no_bad_sample(memory, tmp_path, monkeypatch):
    put(files_in(DATA / "shapes"), memory)
    kind, failures = type(storage.filesystem(memory)[0]), {}
    cat_file = kind.cat_file

    def flaky(self, path, **span):
        failures[path] = failures.get(path, 0) + 1
        if failures[path] <= most:
            raise RuntimeError("connection reset")
        return cat_file(self, path, **span)

    monkeypatch.setattr(kind, "cat_file", flaky)
    most = 3
    assert converted(memory, tmp_path / "a", "d.rec") == converted(DATA / "shapes", tmp_path / "b", "d.rec")
    most = 10**9
    with pytest.raises(converter.DataError, match="connection reset"):
        converter.convert(memory, tmp_path / "c.rec", on_error="skip")


def test_other_file_systems_take_a_dest_too(memory, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    local = converted(DATA / "shapes", tmp_path / "local", "d.rec")
    converter.convert(DATA / "shapes", f"{memory}/d.rec", limit=3)
    converter.convert(DATA / "shapes", f"{memory}/d.rec", overwrite=True)
    converter.convert(DATA / "shapes", f"file://{tmp_path}/file/d.rec")
    assert objects_in(memory, hidden=True) == files_in(tmp_path / "file") == local
